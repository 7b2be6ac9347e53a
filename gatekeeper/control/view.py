"""A lane as it is now, put together from its journal, its router and its worker."""

from collections.abc import Iterator

from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.router_client import RouterState
from gatekeeper.control.spares.spares import Spares
from gatekeeper.control.worker import Worker
from gatekeeper.records.lanes import LaneState, LaneView, RouterView


async def view_lane(worker: Worker) -> LaneView:
    lane, monitor = worker.lane, worker.monitor
    router = await lane.router.state()
    record, baseline = lane.journal.state, lane.journal.baseline
    active = job.current.run if (job := worker.queue.running) else None
    previous = record.history[-1] if record.history else None
    problem = monitor.health.problem if router else "The router does not answer."
    state: LaneState = "serving"
    is_offline = record.intent and not await _serves_beside_job(lane, router)
    if is_offline:
        state = "offline"
    elif record.intent:
        problem = None
    elif record.degraded:
        state, problem = "degraded", record.degraded.reason
    elif problem:
        state = "down"
    elif router and router.paused:
        state = "paused"
    return LaneView(
        name=lane.name,
        state=state,
        problem=problem,
        url=lane.router.url,
        baseline=lane.describe(baseline.name, baseline.recipe),
        since=baseline.since,
        promoted_by=baseline.run,
        override=baseline.override,
        replicas=len(monitor.health.engine.replicas) if monitor.health.engine else 0,
        previous=lane.describe(previous.name, previous.recipe) if previous else None,
        router=RouterView(**dict(router)) if router else None,
        run=active.id if active else None,
        phase=active.phase if active else None,
        queue=[run.id for run in worker.queue.waiting_runs],
        verification=record.verification,
        offline_since=record.intent.offline_since if record.intent and is_offline else None,
        changed_at=record.changed_at,
        watched_until=watched.until if (watched := lane.journal.watched) else None,
        rolled_back_at=record.rolled_back_at,
        bypassing_requests=lane.bypass.recent,
        probes=lane.bypass.own_chats.begun,
        pulse=monitor.health.pulse,
        warnings=[
            *(each.summary for each in monitor.incidents if each.kind not in ("down", "hung")),
            *monitor.health.warnings,
            *_warnings(lane, router, worker.queue.spares),
        ],
        health=monitor.history.health,
        incidents=monitor.incidents,
        recovery=monitor.recovery,
    )


async def _serves_beside_job(lane: Lane, router: RouterState | None) -> bool:
    if not (router and lane.journal.is_rolling):
        return bool(router and router.on_spare)
    if router.replicas:
        return True
    async with lane.direct(lane.journal.baseline.recipe) as service:
        return await service.healthy()


def _warnings(lane: Lane, router: RouterState | None, spares: Spares) -> Iterator[str]:
    if router and lane.router.is_outdated(router):
        yield _outdated(lane, router)
    if lane.engine_url != lane.config.engine_url:
        fix = lane.runtime.capabilities.how_to_move
        yield (
            f"The baseline does not answer at the engine_url {lane.config.engine_url}, "
            f"so the lane keeps its engine at {lane.engine_url}. {fix}."
        )
    if warning := lane.bypass.warning(lane.router.url):
        yield warning
    if lane.journal.watched and not lane.config.router.sample:
        yield "With router.sample at 0, the watch sees only crashes and hangs."
    if router and router.on_spare:
        yield "The spare answers in the lane's stead."
    for spare in [] if router and router.on_spare else spares.left_over:
        name = f"the spare {spare.host}" if spare.host else "the spare"
        yield f"An engine may still run on {name}, which could not be cleared yet."
    if lane.journal.unsaved:
        yield "The journal cannot be written. Free some disk space."


def _outdated(lane: Lane, router: RouterState) -> str:
    fact = "The router is not from this installation and config"
    if router.listen != lane.config.router.listen:
        fact = f"The router still listens on {router.listen}"
    if router.owner == "systemd":
        return f"{fact}. Replace it: systemctl reload gatekeeper-router@{lane.name}"
    if router.owner == "foreground":
        return f"{fact}. Restart it."
    return f"{fact}. Replace it: gatekeeper router --replace -l {lane.name}"

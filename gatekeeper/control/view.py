"""A lane as it is now, put together from its journal, its router and its worker."""

from gatekeeper.control.worker import Worker
from gatekeeper.runs import LaneState, LaneView, RouterView


async def view_lane(worker: Worker) -> LaneView:
    lane = worker.lane
    router = await lane.router.state()
    record, baseline = lane.journal.state, lane.journal.baseline
    previous = record.history[-1] if record.history else None
    problem = worker.health.problem if router else "The router does not answer."
    state: LaneState = "serving"
    if record.intent:
        state = "offline"
    elif record.degraded:
        state, problem = "degraded", record.degraded.reason
    elif problem:
        state = "down"
    elif router and router.paused:
        state = "paused"
    warnings = list(worker.health.warnings)
    if router and router.listen != lane.config.router.listen:
        warnings.append(
            f"The router still listens on {router.listen}. To move it to "
            f"{lane.config.router.listen}, stop it (process {router.pid}) and let it start again."
        )
    if lane.journal.watched and not lane.config.router.sample:
        warnings.append("With router.sample at 0, the watch sees only crashes and hangs.")
    if lane.journal.unsaved:
        warnings.append("The journal cannot be written. Free some disk space.")
    return LaneView(
        name=lane.name,
        state=state,
        problem=problem,
        url=lane.router.url,
        baseline=lane.describe(baseline.name, baseline.recipe),
        since=baseline.since,
        previous=lane.describe(previous.name, previous.recipe) if previous else None,
        router=RouterView(**dict(router)) if router else None,
        run=worker.active.run.id if worker.active else None,
        phase=worker.active.run.phase if worker.active else None,
        queue=[each.run.id for each in worker.queue],
        verification=record.verification,
        offline_since=record.intent.offline_since if record.intent else None,
        changed_at=record.changed_at,
        watched_until=watched.until if (watched := lane.journal.watched) else None,
        rolled_back_at=record.rolled_back_at,
        pulse=worker.health.pulse,
        warnings=warnings,
    )

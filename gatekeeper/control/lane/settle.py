"""Makes what is running match the journal, proves it, and opens the lane.

Every way out of a run ends here, as do `recover` and start-up, so all of it can be repeated.
"""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import replace

from gatekeeper.control.errors import RouterFailure, Stop
from gatekeeper.control.lane.boot import await_boot, first_token
from gatekeeper.control.lane.converge import converge
from gatekeeper.control.lane.drain import close_router
from gatekeeper.control.lane.journal_format import Degraded, EngineRecord, Intent, Traffic
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.port import has_lost_its_port
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.lane.revision import cached_revision, other_weights
from gatekeeper.control.lane.shortage import outwait_shortage
from gatekeeper.control.lane.spare import clear_spare
from gatekeeper.control.lane.verify import (
    ROUTED_STEPS,
    first_failure,
    never_ready,
    verify,
    verify_gateway,
)
from gatekeeper.records.runs import Outcome, VerificationStep, now
from gatekeeper.runtimes.base import Instance, RuntimeFailure, RuntimeUnreachable
from gates.client.endpoint import EndpointError

log = logging.getLogger(__name__)

BOOTS = 3
PAUSE_SECONDS = 1.0


async def arm(lane: Lane, record: Reporter) -> None:
    """Arms the run, which from here on can only end in a verified lane or a degraded one."""
    baseline = lane.journal.baseline
    lane.journal.arm(cached_revision(lane))
    try:
        await lane.runtime.guard(baseline.recipe)
    except RuntimeFailure as failure:
        record.note(f"The baseline's image is not guarded against a prune. {failure}")
    lane.journal.begin_stop()


async def take_over(
    lane: Lane, record: Reporter, incoming: EngineRecord, rollback: bool = False
) -> None:
    """Starts `incoming` in the baseline's place, and makes it the baseline if it verifies."""
    record.phase("promoting")
    incoming, steps = await _prove(lane, record, incoming)
    failure, engine = first_failure(steps), await lane.find(incoming.id)
    # A `compose up` stops it while the old container is still there, and it may answer meanwhile.
    is_stopped = not failure and await lane.runtime.is_being_stopped(incoming.id or "")
    if not engine or (failure and engine.stopped_by_request) or is_stopped:
        raise Stop("aborted", f"Someone else stopped {incoming.name} while it was being promoted.")
    if failure:
        if lane.runtime.capabilities.local:
            await lane.runtime.park(engine.id)  # so that whatever answers now is not ours
        if await has_lost_its_port(lane, replace(engine, running=False)):
            raise Stop("error", f"{incoming.name} could not start, as the lane's port is taken.")
        if all(step.status == "passed" or step.step in ROUTED_STEPS for step in steps):
            raise Stop("error", f"{incoming.name} works, but not through the router ({failure}).")
        reason = f"{incoming.name} failed verification in the lane's place ({failure})."
        raise Stop("rejected", reason)
    if rollback:
        lane.journal.commit_rollback(incoming)
    else:
        watch, router = lane.config.watch, await lane.router.state()
        before = Traffic(**router.model_dump(include={*Traffic.model_fields})) if router else None
        lane.journal.commit_promotion(incoming, watch.period if watch else None, before)


async def bring_back(lane: Lane, record: Reporter) -> Instance:
    """Restores the baseline and leaves the lane closed. `settle` finishes what this cannot."""
    known = lane.journal.baseline.recipe.sha256
    record.phase("restoring")
    served, steps = await _prove(lane, record, None)
    lane.journal.update_baseline(served)
    if first_failure(steps) or not (instance := await lane.find(served.id)):
        raise Stop("error", "The baseline did not come back to be measured again.")
    if served.recipe.sha256 != known:
        raise Stop("aborted", "Someone else put another engine in the lane's place.")
    return instance


async def reopen(lane: Lane, record: Reporter) -> Instance:
    """Restores the baseline and opens the lane, for a run that has more to ask of it."""
    known = lane.journal.baseline.recipe.sha256
    outcome = await settle(lane, record)
    if outcome == "degraded" or not (instance := await lane.find(lane.journal.baseline.id)):
        raise Stop("error", "The baseline did not come back to be asked again.")
    if lane.journal.baseline.recipe.sha256 != known:
        raise Stop("aborted", "Someone else put another engine in the lane's place.")
    return instance


async def settle(lane: Lane, record: Reporter) -> Outcome:
    """Restores the baseline if the journal calls for that, opens the lane and clears its spare."""
    intent = lane.journal.state.intent
    outcome = await _end_intent(lane, record, intent) if intent else "untouched"
    await clear_spare(lane, record)
    return outcome


async def _end_intent(lane: Lane, record: Reporter, intent: Intent) -> Outcome:
    journal = lane.journal
    if journal.needs_restore:
        journal.record_restore(await _restore(lane, record))
    degraded = journal.state.degraded
    if degraded and not degraded.served:
        with suppress(RouterFailure):  # no run will open it, so nothing is held for one
            await lane.router.command(outage={})
    elif failure := await _open(lane, record):
        degraded = degraded or Degraded(reason=failure, served=True)
    offline = await _seconds_offline(lane, intent)
    if intent.armed and not degraded and (steps := await verify_gateway(lane, record)):
        record.verified([*journal.state.verification, *steps])
        if failure := first_failure(steps):
            reason = f"The lane works, but not through its gateway ({failure})."
            degraded = Degraded(reason=lane.redactor.text(reason), served=True)
    outcome = _outcome(intent, degraded)
    # Recorded before the intent goes, since nothing else would tell a restart how it ended.
    record.settled(outcome, offline)
    if intent.armed and (not degraded or degraded.served):
        await _tidy(lane)
    journal.end(degraded)
    return outcome


async def _seconds_offline(lane: Lane, intent: Intent) -> float:
    """Returns how long the lane was closed with no spare to answer."""
    since = intent.offline_since.timestamp()
    router = await lane.router.state() if lane.journal.state.on_spare else None
    if router and router.spare_answers and not router.spare_lost_at:
        return 0
    if router and router.spare_lost_at:
        since = max(since, router.spare_lost_at)
    return now().timestamp() - since


def _outcome(intent: Intent, degraded: Degraded | None) -> Outcome:
    if degraded:
        return "degraded"
    if intent.promoted:
        return "promoted"
    return "restored" if intent.armed else "untouched"


async def _restore(lane: Lane, record: Reporter) -> Degraded | None:
    with suppress(RouterFailure):
        await close_router(lane, lane.journal.baseline.boot_seconds)
    # A start that keeps logging may use all of this, and must not be given as much again.
    deadline = time.monotonic() + max(lane.config.max_offline, BOOTS * lane.config.startup_timeout)
    for boots_left in reversed(range(BOOTS)):
        record.phase("restoring")
        steps = await _restore_once(lane, record)
        if not (failure := first_failure(steps)):
            moved = other_weights(lane, lane.journal.intent.revision)
            return Degraded(reason=moved, served=True) if moved else None
        ready = steps[0].status == steps[-1].status == "passed" or await _partly_up(lane)
        if ready or not boots_left or time.monotonic() > deadline:
            break
        record.note(f"The baseline failed verification ({failure}); starting it again.")
        lane.journal.begin_restart()
        await asyncio.sleep(PAUSE_SECONDS)
    reason = f"The baseline failed verification ({failure})."
    return Degraded(reason=lane.redactor.text(reason), served=ready)


async def _restore_once(lane: Lane, record: Reporter) -> list[VerificationStep]:
    """Starts and verifies the baseline. It tries again while the trouble is one that passes."""
    deadline = time.monotonic() + lane.config.startup_timeout
    while True:
        raised: Exception | None = None
        try:
            served, steps = await _prove(lane, record, None)
            lane.journal.update_baseline(served)
        except Exception as failure:  # even a bug of ours must end in `degraded`, not in silence
            if not isinstance(failure, RuntimeFailure | Stop):
                log.exception("restoring %s broke", lane.name)
            raised, steps = failure, never_ready(str(failure))
        if not first_failure(steps):
            return steps
        is_away = isinstance(raised, RuntimeUnreachable) and time.monotonic() < deadline
        if await outwait_shortage(lane, record):
            continue
        if not is_away or await _partly_up(lane):
            if raised:
                record.verified(steps)
            return steps
        await asyncio.sleep(PAUSE_SECONDS)  # a daemon that is restarting comes back


async def _partly_up(lane: Lane) -> bool:
    """Tells whether some replicas work. Those are not restarted for the sake of the others."""
    if not lane.runtime.capabilities.replicates:
        return False
    baseline = lane.journal.baseline
    with suppress(RuntimeFailure, EndpointError):
        now = await lane.find(baseline.id)
        if now and now.role == "lane" and not now.running and not lane.journal.intent.stopping:
            async with lane.direct(baseline.recipe) as service:
                return bool(await first_token(lane, service, baseline.recipe))
    return False


async def _prove(
    lane: Lane, record: Reporter, incoming: EngineRecord | None
) -> tuple[EngineRecord, list[VerificationStep]]:
    instance, started = await converge(lane, record, incoming)
    served = (incoming or lane.journal.baseline).running_as(instance)
    boot = await await_boot(lane, instance)
    record.phase("verifying")
    if boot.problem:
        record.keep_log(boot.log)
        cause = instance.recipe.profile.explain(boot.log)
        steps = never_ready(": ".join(filter(None, [f"it {boot.problem}", cause])))
    else:
        served.boot_seconds = boot.seconds if started else served.boot_seconds
        with suppress(RouterFailure):  # the routed steps will say so
            await lane.router.ensure()
        steps = await verify(lane, instance, record)
    record.verified(steps)
    return served, steps


async def _open(lane: Lane, record: Reporter) -> str | None:
    for _ in range(2):  # a router that dies under the first command is started for the second
        await outwait_shortage(lane, record)
        try:
            await lane.router.command(closed=False, outage={}, recount=lane.journal.intent.promoted)
            return None
        except RouterFailure as error:
            failure = f"The lane could not be opened. {error}"
    state = await lane.router.state()
    return failure if state is None or state.closed else None


async def _tidy(lane: Lane) -> None:
    """Removes the guard and old retired engines. The lane is open by now."""
    kept = {served.id for served in lane.journal.state.history[-lane.config.keep_retired :]}
    with suppress(RuntimeFailure):
        await lane.runtime.guard(None)
        if await lane.runtime.is_being_stopped(lane.journal.baseline.id or ""):
            return  # a retired engine may soon be the only one
        for instance in await lane.runtime.observe():
            if instance.role == "retired" and not (instance.may_be_kept and instance.id in kept):
                await lane.runtime.discard(instance.id)

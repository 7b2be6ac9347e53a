"""Makes what is running match the journal, proves it, and opens the lane.

Every way out of a run ends here, as do `recover` and start-up, so all of it can be repeated.
"""

import asyncio
import logging
import time
from contextlib import suppress

from gatekeeper.control.errors import RouterFailure, Stop
from gatekeeper.control.lane.adapters import missing_adapter
from gatekeeper.control.lane.boot import first_token
from gatekeeper.control.lane.drain import close_router
from gatekeeper.control.lane.journal_format import Degraded, Intent
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.replace import start_and_verify
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.lane.revision import other_weights
from gatekeeper.control.lane.roll import any_replica_generates
from gatekeeper.control.lane.shortage import outwait_shortage
from gatekeeper.control.lane.verify import (
    first_failure,
    never_ready,
    verify_gateway,
)
from gatekeeper.records.runs import Outcome, VerificationStep, now
from gatekeeper.runtimes.base import Instance, RuntimeFailure, RuntimeUnreachable
from gates.client.endpoint import EndpointError

log = logging.getLogger(__name__)

BOOTS = 3
PAUSE_SECONDS = 1.0


async def bring_back(lane: Lane, reporter: Reporter) -> Instance:
    """Restores the baseline and leaves the lane closed. `settle` finishes what this cannot."""
    known = lane.journal.baseline.recipe.sha256
    reporter.phase("restoring")
    engine, steps = await start_and_verify(lane, reporter, None)
    lane.journal.update_baseline(engine)
    if first_failure(steps) or not (instance := await lane.find(engine.id)):
        raise Stop("error", "The baseline did not come back to be measured again.")
    if engine.recipe.sha256 != known:
        raise Stop("aborted", "Someone else put another engine in the lane's place.")
    return instance


async def reopen(lane: Lane, reporter: Reporter) -> Instance:
    """Restores the baseline and opens the lane, for a run that has more to ask of it."""
    known = lane.journal.baseline.recipe.sha256
    outcome = await settle(lane, reporter)
    if outcome == "degraded" or not (instance := await lane.find(lane.journal.baseline.id)):
        raise Stop("error", "The baseline did not come back to be asked again.")
    if lane.journal.baseline.recipe.sha256 != known:
        raise Stop("aborted", "Someone else put another engine in the lane's place.")
    return instance


async def settle(lane: Lane, reporter: Reporter) -> Outcome:
    """Restores the baseline if the journal calls for that, and opens the lane."""
    journal = lane.journal
    if not (intent := journal.state.intent):
        return "untouched"
    if journal.needs_restore:
        journal.record_restore(await _restore(lane, reporter))
    degraded = journal.state.degraded
    if degraded and not degraded.served:
        with suppress(RouterFailure):  # no run will open it, so nothing is held for one
            await lane.router.command(outage={})
    elif failure := await _open(lane, reporter):
        degraded = degraded or Degraded(reason=failure, served=True)
    offline = await _seconds_offline(lane, journal.intent)
    if intent.armed and not degraded and (steps := await verify_gateway(lane, reporter)):
        reporter.verified([*journal.state.verification, *steps])
        if failure := first_failure(steps):
            reason = f"The lane works, but not through its gateway ({failure})."
            degraded = Degraded(reason=lane.redactor.text(reason), served=True)
    outcome = _outcome(intent, degraded)
    # Recorded before the intent goes, since nothing else would tell a restart how it ended.
    reporter.settled(outcome, offline)
    if intent.armed and (not degraded or degraded.served):
        await tidy(lane, reporter)
    journal.end(degraded)
    return outcome


async def _seconds_offline(lane: Lane, intent: Intent) -> float:
    """Returns how long the lane was closed with no spare to answer."""
    if intent.rolls:
        return 0
    since = intent.offline_since.timestamp()
    router = await lane.router.state() if lane.journal.state.has_serving_spare else None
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


async def _restore(lane: Lane, reporter: Reporter) -> Degraded | None:
    if lane.journal.is_rolling:
        reporter.phase("restoring")
        if not (failure := first_failure(await _restore_once(lane, reporter))):
            return await _changed_by_restore(lane)
        if await any_replica_generates(lane):
            return _failed(lane, failure, served=True)
        lane.journal.give_up_roll()
    with suppress(RouterFailure):
        await close_router(lane, lane.journal.baseline.boot_seconds)
    # A start that keeps logging may use all of this, and must not be given as much again.
    deadline = time.monotonic() + max(lane.config.max_offline, BOOTS * lane.config.startup_timeout)
    for boots_left in reversed(range(BOOTS)):
        reporter.phase("restoring")
        steps = await _restore_once(lane, reporter)
        if not (failure := first_failure(steps)):
            return await _changed_by_restore(lane)
        ready = steps[0].status == steps[-1].status == "passed" or await _partly_up(lane)
        if ready or not boots_left or time.monotonic() > deadline:
            break
        reporter.note(f"The baseline failed verification ({failure}); starting it again.")
        lane.journal.begin_restart()
        await asyncio.sleep(PAUSE_SECONDS)
    return _failed(lane, failure, served=ready)


async def _changed_by_restore(lane: Lane) -> Degraded | None:
    """Says so if a baseline that works is not the one that clients had."""
    reason = other_weights(lane, lane.journal.intent.revision)
    if not reason and (adapter := await missing_adapter(lane, lane.journal.baseline)):
        fix = "Load it again, or run `gatekeeper recover` to go on without it"
        reason = f"The baseline came back without the adapter {adapter!r}. {fix}."
    return Degraded(reason=reason, served=True) if reason else None


def _failed(lane: Lane, failure: str | None, served: bool) -> Degraded:
    reason = f"The baseline failed verification ({failure})."
    return Degraded(reason=lane.redactor.text(reason), served=served)


async def _restore_once(lane: Lane, reporter: Reporter) -> list[VerificationStep]:
    """Starts and verifies the baseline. It tries again while the trouble is one that passes."""
    deadline = time.monotonic() + lane.config.startup_timeout
    while True:
        raised: Exception | None = None
        try:
            engine, steps = await start_and_verify(lane, reporter, None)
            lane.journal.update_baseline(engine)
        except Exception as failure:  # even a bug of ours must end in `degraded`, not in silence
            if not isinstance(failure, RuntimeFailure | RouterFailure | Stop):
                log.exception("restoring %s broke", lane.name)
            raised, steps = failure, never_ready(str(failure))
        if not first_failure(steps):
            return steps
        is_away = isinstance(raised, RuntimeUnreachable) and time.monotonic() < deadline
        if await outwait_shortage(lane, reporter):
            continue
        if not is_away or await _partly_up(lane):
            if raised:
                reporter.verified(steps)
            return steps
        await asyncio.sleep(PAUSE_SECONDS)  # a daemon that is restarting comes back


async def _partly_up(lane: Lane) -> bool:
    """Tells whether some replicas work. Those are not restarted for the sake of the others."""
    if not lane.runtime.replicas:
        return False
    baseline = lane.journal.baseline
    with suppress(RuntimeFailure, EndpointError):
        now = await lane.find(baseline.id)
        if now and now.role == "lane" and not now.running and not lane.journal.intent.stopping:
            async with lane.direct(baseline.recipe) as service:
                return bool(await first_token(lane, service, baseline.recipe))
    return False


async def _open(lane: Lane, reporter: Reporter) -> str | None:
    # After a roll that could not be undone, the Service has replicas that nobody has verified.
    is_stuck = lane.journal.is_rolling and lane.journal.state.degraded
    replicas, recount = {} if is_stuck else {"replicas": list[str]()}, lane.journal.intent.promoted
    for _ in range(2):  # a router that dies under the first command is started for the second
        await outwait_shortage(lane, reporter)
        try:
            await lane.router.command(closed=False, outage={}, recount=recount, **replicas)
            return None
        except RouterFailure as error:
            failure = f"The lane could not be opened. {error}"
    state = await lane.router.state()
    return failure if state is None or state.closed else None


async def tidy(lane: Lane, reporter: Reporter) -> None:
    """Removes the guard and old retired engines. The lane is open by now."""
    history = lane.journal.state.history[-lane.config.keep_retired :]
    kept = {engine.id or "": engine.recipe for engine in history}
    try:
        await lane.runtime.save_retired(kept)
    except RuntimeFailure as failure:
        reporter.note(f"A rollback may lack the files that the old engine wrote. {failure}")
    with suppress(RuntimeFailure):
        await lane.runtime.guard(None)
        if await lane.runtime.is_being_stopped(lane.journal.baseline.id or ""):
            return  # a retired engine may soon be the only one
        for instance in await lane.runtime.observe():
            if instance.role == "retired" and not (instance.may_be_kept and instance.id in kept):
                await lane.runtime.discard(instance.id)

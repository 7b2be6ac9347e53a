"""Promotions and rollbacks: another engine takes the lane, if it verifies there."""

import asyncio

from gatekeeper.control.candidates.fetching import require_as_tested
from gatekeeper.control.candidates.models import preload_weights, require_restorable_weights
from gatekeeper.control.errors import EXPECTED, Stop, ending_for
from gatekeeper.control.flows.preflight import find_baseline, restorable_baseline
from gatekeeper.control.flows.stand_in import start_stand_in
from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.restorable import require_restorable
from gatekeeper.control.lane.settle import arm, take_over
from gatekeeper.control.lane.spare import SpareUnusable, clear_spare
from gatekeeper.control.run.context import RunContext


async def promotion(context: RunContext) -> None:
    lane, record = context.lane, context.record
    approved, judged_against = context.files.tested(record.run.parent or ""), record.run.baseline
    assert approved and judged_against
    baseline = await restorable_baseline(context)
    if lane.journal.baseline.recipe.sha256 != judged_against.sha256:
        reason = "The baseline has changed since the verdict; submit the candidate again."
        raise Stop("aborted", reason)
    await require_as_tested(lane, approved)
    for canary in await lane.store.find_runs(record.run.parent or ""):
        if canary.voided:
            raise Stop("aborted", f"{canary.voided.actor} has voided the run that it rests on.")
    approved.recipe.placement = baseline.recipe.placement
    approved.run, approved.override = record.run.id, record.run.override
    await lane.runtime.prepare(approved.recipe)
    if record.run.spare:
        await start_stand_in(context, approved)
    await preload_weights(lane, approved.recipe)
    await context.drain()
    await require_as_tested(lane, approved)  # the drain may have taken minutes
    await require_restorable(lane, baseline)
    await arm(lane, record)
    await take_over(lane, record, approved)
    record.conclude("passed", f"{approved.name} passed all six steps and now serves the lane.")


async def rollback(context: RunContext) -> None:
    """Brings back the previous baseline, and asks nothing of the present one."""
    lane, record, request = context.lane, context.record, context.request
    await find_baseline(context)
    history, asked = lane.journal.state.history, record.run.candidate
    if not (history and asked and history[-1].recipe.sha256 == asked.sha256):
        raise Stop("aborted", "The lane has changed since this rollback was asked for; ask again.")
    previous = history[-1]
    if not await lane.find(previous.id):
        await lane.runtime.prepare(previous.recipe)
    if not request.force:
        await _warn_of_other_weights(context, previous)
    if record.run.spare:
        await _cover_rollback(context, previous)
    await context.drain(wait=not request.force)
    # The watch asks only once, or one that cannot start would close the lane again and again.
    lane.journal.aim_at_previous(end_watch=bool(request.cause))
    await arm(lane, record)
    await take_over(lane, record, previous, rollback=True)
    record.conclude("passed", f"{previous.name} passed all six steps and serves the lane again.")


async def _warn_of_other_weights(context: RunContext, previous: EngineRecord) -> None:
    """Says so if the hub has moved on since it served. A rollback is not held up for that."""
    try:
        await require_restorable_weights(context.lane, previous.recipe)
    except (Stop, *EXPECTED) as doubt:
        context.record.plan(str(doubt))


async def _cover_rollback(context: RunContext, previous: EngineRecord) -> None:
    """Starts it on the spare, unless the lane is down anyway. The watch goes on without one."""
    lane, record = context.lane, context.record
    async with lane.direct(lane.journal.baseline.recipe) as engine:
        if lane.journal.state.degraded or not await engine.healthy():
            record.run.spare = False
            return
    if not context.request.cause:
        await start_stand_in(context, previous)
        return
    try:
        async with asyncio.timeout(lane.config.startup_timeout):
            await start_stand_in(context, previous)
    except (Stop, *EXPECTED) as trouble:
        cause = trouble.cause if isinstance(trouble, SpareUnusable) else ending_for(trouble)[1]
        if isinstance(trouble, TimeoutError):
            cause = "The spare was not ready within startup_timeout."
        record.run.spare = False
        record.plan(f"{cause} The lane goes offline for the rollback.")
        await clear_spare(lane, record)

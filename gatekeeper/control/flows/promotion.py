"""Promotions and rollbacks: another engine takes the lane, if it verifies there."""

from gatekeeper.control.candidates.fetching import changed_file
from gatekeeper.control.flows.preflight import find_baseline, restorable_baseline
from gatekeeper.control.lane.drain import drain
from gatekeeper.control.lane.lane import Lane, Stop
from gatekeeper.control.lane.settle import arm, take_over
from gatekeeper.control.run.recorder import Recorder


async def promotion(lane: Lane, record: Recorder) -> None:
    run, judged_against = record.run, record.run.baseline
    approved = record.orders.passed(run.parent or "")
    assert approved and judged_against
    incumbent = await restorable_baseline(lane, record)
    if lane.journal.baseline.recipe.sha256 != judged_against.sha256:
        raise Stop(
            "aborted", "The baseline has changed since the verdict; submit the candidate again."
        )
    if change := await changed_file(lane, approved):
        raise Stop("aborted", change)
    approved.recipe.placement = incumbent.recipe.placement
    await lane.runtime.prepare(approved.recipe)
    await drain(lane, record)
    await arm(lane, record)
    await take_over(lane, record, approved)
    record.conclude("passed", f"{approved.name} passed all six steps and now serves the lane.")


async def rollback(lane: Lane, record: Recorder) -> None:
    """Asks nothing of the baseline, which may be the very trouble."""
    await find_baseline(lane, record)
    history, asked = lane.journal.state.history, record.run.candidate
    if not (history and asked and history[-1].recipe.sha256 == asked.sha256):
        raise Stop("aborted", "The lane has changed since this rollback was asked for; ask again.")
    previous = history[-1]
    if not await lane.find(previous.id):
        await lane.runtime.prepare(previous.recipe)
    await drain(lane, record, wait=not record.order.force)
    # The watch asks only once, or one that cannot start would close the lane again and again.
    watched = None if record.order.cause else lane.journal.state.watched
    lane.journal.write(intent=lane.journal.intending(returning=previous.id), watched=watched)
    await arm(lane, record)
    await take_over(lane, record, previous, rollback=True)
    record.conclude("passed", f"{previous.name} passed all six steps and serves the lane again.")

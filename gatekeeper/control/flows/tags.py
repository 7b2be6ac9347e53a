"""Keeps the lane's tag on the image that serves, since `compose up` deploys what the tag means."""

from contextlib import suppress

from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.run.recorder import Recorder
from gatekeeper.records.runs import Outcome
from gatekeeper.runtimes.base import RuntimeFailure


async def point_tag(lane: Lane, record: Recorder, outcome: Outcome) -> None:
    """Moves the tag after a promotion or a rollback, or off an image that was rejected."""
    run, serving = record.run, lane.journal.baseline.recipe
    side = run.baseline if outcome == "promoted" else run.candidate
    loser = side.recipe if side else None
    if not (loser and loser.pinned and serving.pinned) or loser.pinned.id == serving.pinned.id:
        return
    if outcome == "promoted" or (run.verdict == "rejected" and loser.image == serving.image):
        with suppress(RuntimeFailure):  # the lane's warnings then say how it stands
            if await lane.runtime.point_tag(serving, loser):
                record.plan(f"The tag {serving.image} was moved to the image that serves.")

"""Picks up what the last controller left of a lane."""

from contextlib import suppress

from gatekeeper.control.errors import RouterFailure
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.narrator import Narrator
from gatekeeper.control.lane.settle import settle
from gatekeeper.control.run.recorder import Recorder
from gatekeeper.control.run.request import RequestFiles, RunRequest
from gatekeeper.runs import Outcome
from gatekeeper.runtimes.base import RuntimeFailure


async def unfinished_requests(lane: Lane, files: RequestFiles) -> list[RunRequest]:
    """Returns the runs that were queued or under way. One whose file is lost cannot start."""
    requests = {request.run.id: request for request in files.load()}
    for run in await lane.store.unfinished(lane.name):
        if run.id not in requests:
            if run.phase == "queued":
                run.phase = "preflight"
            requests[run.id] = RunRequest(run=run)
    return list(requests.values())


def conclude_interrupted(record: Recorder, outcome: Outcome) -> None:
    """Gives a verdict to a run that the last controller left without one."""
    if record.run.verdict:
        return
    if outcome == "promoted":
        reason = f"{record.run.title} passed all six steps and now serves the lane."
        record.conclude("passed", reason)
    else:
        record.conclude("aborted", "The controller stopped during the run.")


async def adopt(lane: Lane) -> None:
    """Takes what runs as the baseline, and brings the router up to date with the config."""
    try:
        lane.accept(await lane.runtime.adopt())
    except RuntimeFailure:
        if not lane.journal.state.baseline:
            raise
    lane.redactor.learn(lane.journal.baseline.recipe)
    await lane.router.command()


async def rescue(lane: Lane, revive: bool) -> None:
    """Settles the lane for a controller that cannot start. The next one closes the record."""
    if intent := lane.journal.state.intent:
        files, narrator = RequestFiles(lane.folder), Narrator(lane)
        for request in files.load():
            if request.run.id == intent.run:
                narrator = Recorder(lane, files, request)
        await settle(lane, narrator)
    if revive and lane.journal.state.baseline:
        with suppress(RouterFailure, OSError):  # after a reboot, nothing else may start them
            await adopt(lane)

"""Picks up what the last controller left of a lane."""

import asyncio
from contextlib import suppress

from gatekeeper.control.errors import RouterFailure
from gatekeeper.control.lane.engine_url import follow_engine_url, move_to_engine_url
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.lane.settle import settle
from gatekeeper.control.monitor.router import renew_router
from gatekeeper.control.run.company import Company
from gatekeeper.control.run.recorder import Recorder
from gatekeeper.control.run.request import RequestFiles, RunRequest
from gatekeeper.records.runs import Outcome
from gatekeeper.runtimes.base import RuntimeFailure

ANSWER_SECONDS = 3


async def unfinished_requests(lane: Lane, files: RequestFiles) -> list[RunRequest]:
    """Returns the runs that were queued or under way. One whose file is lost cannot start."""
    requests = {request.run.id: request for request in files.load()}
    for request in requests.values():
        request.run.lane = lane.name  # it may have been renamed
    for run in await lane.store.unfinished(lane.name):
        if run.id not in requests:
            if run.phase == "queued":
                run.phase = "preflight"
            requests[run.id] = RunRequest(run=run)
    return list(requests.values())


def holding_the_lane(lane: Lane, requests: list[RunRequest]) -> set[str]:
    """Returns the ids of the run that had closed the lane, and of those that shared its outage."""
    intent = lane.journal.state.intent
    runs = [each.run for each in requests]
    if not (first := next((run for run in runs if intent and run.id == intent.run), None)):
        return set()
    if not (first.tuning and first.tuning.together):
        return {first.id}
    return {run.id for run in runs if run.tuning == first.tuning and run.phase != "done"}


def conclude_interrupted(record: Recorder, outcome: Outcome) -> None:
    """Gives a verdict to a run that the last controller left without one."""
    if record.run.verdict:
        return
    if outcome == "promoted":
        reason = f"{record.run.title} passed all six steps and now serves the lane."
        record.conclude("passed", reason)
    else:
        record.conclude("aborted", "The controller stopped during the run.")


async def runtime_answers(lane: Lane) -> bool:
    """Tells whether it answers soon, if only with an error."""
    asking = asyncio.create_task(lane.runtime.observe())
    asking.add_done_callback(lambda task: task.cancelled() or task.exception())
    await asyncio.wait([asking], timeout=ANSWER_SECONDS)
    return asking.done()


async def adopt(lane: Lane) -> None:
    """Takes what runs as the baseline, and brings the router up to date with the config."""
    try:
        if lane.accept(await lane.runtime.adopt()):
            await move_to_engine_url(lane)  # it is a new engine, and may still be starting
    except RuntimeFailure:
        if not lane.journal.state.baseline:
            raise
    lane.redactor.learn(lane.journal.baseline.recipe)
    await follow_engine_url(lane)
    await renew_router(lane)
    await lane.router.command()


async def rescue(lane: Lane, revive: bool) -> None:
    """Settles the lane for a controller that cannot start. The next one closes the record."""
    files = RequestFiles(lane.folder)
    requests = files.load()
    held = holding_the_lane(lane, requests)
    records = [Recorder(lane, files, each) for each in requests if each.run.id in held]
    await settle(lane, Company(lane, records) if records else Reporter(lane))
    if revive and lane.journal.state.baseline:
        with suppress(RouterFailure, OSError):  # after a reboot, nothing else may start them
            await adopt(lane)

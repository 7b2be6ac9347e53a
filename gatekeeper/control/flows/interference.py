"""Notices when someone else changes the lane during a run, so that no candidate is blamed."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from gatekeeper.control.lane.boot import exit_reason, raise_if_cluster_fault
from gatekeeper.control.lane.lane import Lane, Stop
from gatekeeper.runtimes.base import Instance, RuntimeFailure, RuntimeUnreachable

T = TypeVar("T")

POLL_SECONDS = 1.0


async def undisturbed(
    lane: Lane, baseline: Instance, trial: Instance | None, work: Coroutine[Any, Any, T]
) -> T:
    """With a trial the baseline must stay parked; without one it must keep running."""
    task = asyncio.create_task(work)
    try:
        while True:
            await asyncio.wait([task], timeout=POLL_SECONDS)
            finished = task.done()  # so that the last look comes after the work
            if change := await _change(lane, baseline, trial):
                raise Stop("aborted", change)
            lost = finished and not task.cancelled() and task.exception()
            if isinstance(lost, RuntimeUnreachable) and not baseline.recipe.on_cluster:
                raise Stop("aborted", f"The runtime failed during the run. {lost}")
            if finished:
                return task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def _change(lane: Lane, baseline: Instance, trial: Instance | None) -> str | None:
    try:
        instances = {each.id: each for each in await lane.runtime.observe()}
    except RuntimeFailure as failure:
        return f"The runtime failed during the run. {failure}"
    now = instances.get(baseline.id)
    if now is None or now.role != "lane":
        changed = "edited or removed" if baseline.recipe.on_cluster else "removed or replaced"
        return f"Someone else {changed} the baseline during the run."
    if trial is None:
        return (change := exit_reason(baseline, now)) and f"The baseline {change} during the run."
    if now.running or now.obstacle or now.boot not in (baseline.boot, 0):  # 0 while it has no pod
        return "Someone else started the baseline during the trial."
    candidate = instances.get(trial.id)
    if candidate is None or candidate.stopped_by_request or candidate.boot != trial.boot:
        how = "evicted it" if baseline.recipe.on_cluster else "restarted Docker"
        return f"Someone else stopped the candidate, or {how}, during the trial."
    raise_if_cluster_fault(trial, candidate)
    return None

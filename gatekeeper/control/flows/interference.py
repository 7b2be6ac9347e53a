"""Notices when someone else changes the lane during a run, so that no candidate is blamed."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.boot import raise_if_cluster_fault
from gatekeeper.control.lane.slot import Slot
from gatekeeper.runtimes.base import (
    ClusterFault,
    Instance,
    RuntimeFailure,
    RuntimeUnreachable,
    exit_reason,
)

T = TypeVar("T")

POLL_SECONDS = 1.0


async def undisturbed(
    slot: Slot, baseline: Instance | None, trial: Instance | None, work: Coroutine[Any, Any, T]
) -> T:
    """Awaits `work`, and aborts the run if someone else changes an engine meanwhile.

    With a trial the baseline must stay parked. Without one it must keep running, as must the
    replicas beside a trial. A spare has no baseline.
    """
    task = asyncio.create_task(work)
    try:
        while True:
            await asyncio.wait([task], timeout=POLL_SECONDS)
            finished = task.done()  # so that the last look comes after the work
            if change := await _change(slot, baseline, trial):
                raise Stop("aborted", change)
            lost = finished and not task.cancelled() and task.exception()
            if isinstance(lost, RuntimeUnreachable) and not isinstance(lost, ClusterFault):
                raise Stop("aborted", f"The runtime failed during the run. {lost}")
            if finished:
                return task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def _change(slot: Slot, baseline: Instance | None, trial: Instance | None) -> str | None:
    try:
        instances = {each.id: each for each in await slot.runtime.observe()}
    except RuntimeFailure as failure:
        return f"The runtime failed during the run. {failure}"
    if baseline and (change := _of_baseline(slot, baseline, instances.get(baseline.id), trial)):
        return change
    if trial is None:
        return None
    candidate = instances.get(trial.id)
    if candidate is None or candidate.stopped_by_request or candidate.boot != trial.boot:
        return f"Someone else {slot.runtime.capabilities.stopped} during the trial."
    raise_if_cluster_fault(trial, candidate)
    return None


def _of_baseline(
    slot: Slot, baseline: Instance, now: Instance | None, trial: Instance | None
) -> str | None:
    if now is None or now.role != "lane":
        return f"Someone else {slot.runtime.capabilities.replaced} during the run."
    if trial is None or slot.lane.journal.is_rolling:
        change = exit_reason(baseline, now)
        return f"The baseline {change} during the run." if change else None
    if now.running or now.obstacle or now.boot not in (baseline.boot, 0):  # 0 while it has no pod
        return "Someone else started the baseline during the trial."
    return None

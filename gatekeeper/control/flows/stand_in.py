"""Starts the engine that answers from the spare while the lane's own is replaced."""

import asyncio
import time

from gatekeeper.control.candidates.spare import prepare_spare
from gatekeeper.control.lane.boot import await_boot
from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.lane.spare import (
    SpareUnusable,
    launch_on_spare,
    require_key,
    serve_from_spare,
)
from gatekeeper.control.run.context import RunContext
from gatekeeper.runtimes.base import Instance, RuntimeFailure

POLL_SECONDS = 0.2
LEAVE_SECONDS = 120  # enough for an interrupted trial to stop and free its cards


async def start_stand_in(context: RunContext, incoming: EngineRecord) -> None:
    lane, record = context.lane, context.record
    await _await_other_lanes(lane, record)
    recipe = await prepare_spare(lane, record, incoming.recipe)
    record.note(f"Starting {incoming.name} on the spare.")
    try:
        instance = await launch_on_spare(lane, record, recipe, record.run.id)
        await await_start(lane.on_spare(), record, instance, incoming.name)
    except RuntimeFailure as failure:
        raise SpareUnusable(f"The spare failed. {failure}") from None
    await serve_from_spare(lane, record, instance)


async def _await_other_lanes(lane: Lane, record: Reporter) -> None:
    deadline = time.monotonic() + LEAVE_SECONDS
    if other := lane.gpu_locks.still_used_by(lane.name):
        record.note(f"Waiting for the lane {other} to leave the spare.")
    while other := lane.gpu_locks.still_used_by(lane.name):
        if time.monotonic() > deadline:
            raise SpareUnusable(f"The lane {other} is using the spare.")
        await asyncio.sleep(POLL_SECONDS)


async def await_start(spare: Lane, record: Reporter, instance: Instance, name: str) -> float | None:
    """Returns the seconds that it took. It is known to work, so a failure is the spare's."""
    boot = await await_boot(spare, instance)
    if boot.problem:
        record.keep_log(boot.log)
        cause = ": ".join(
            filter(None, [f"it {boot.problem}", instance.recipe.profile.explain(boot.log)])
        )
        raise SpareUnusable(f"{name} does not start on the spare ({cause}).")
    await require_key(spare, instance)
    return boot.seconds

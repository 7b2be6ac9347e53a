"""A rollback: the previous baseline takes the lane, and nothing is asked of the present one."""

import asyncio
import time

from gatekeeper.control.candidates.models import require_restorable_weights
from gatekeeper.control.errors import EXPECTED, SpareUnusable, Stop, ending_for
from gatekeeper.control.flows.preflight import find_baseline
from gatekeeper.control.jobs.job import Job
from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.lane_slot import LaneSlot
from gatekeeper.control.lane.replace import take_over
from gatekeeper.control.lane.settle import PAUSE_SECONDS, settle
from gatekeeper.runtimes.base import Instance, RuntimeUnreachable


async def rollback(job: Job) -> None:
    lane = job.lane
    engine = await find_baseline(job)
    previous = lane.journal.state.history[-1]
    if not await lane.find(previous.id):
        # What a cluster refuses concerns trials, and must not keep a rollback from the lane.
        fetch = lane.runtime.prepare if lane.runtime.capabilities.local else lane.runtime.pin
        await fetch(previous.recipe)
    if not job.order.force:
        await _warn_of_other_weights(job, previous)
    rolls = await _begin_roll(job, engine)
    if rolls or job.slot.closes_lane or not await _serve_clients_meanwhile(job, previous):
        await job.slot.release(job)
        job.slot, job.current.run.spare = LaneSlot(lane), False
    if not rolls:
        await job.drain()
    lane.journal.aim_at_previous()
    await job.arm()
    await bring_back_previous(job)


async def bring_back_previous(job: Job) -> None:
    """Does the part of a rollback that follows its arming. It can be repeated after a crash."""
    journal = job.lane.journal
    try:
        verified = await _take_over_once_reachable(job)
    except RuntimeUnreachable:
        raise
    except Exception:
        if job.order.cause:  # or the watch would close the lane for it again and again
            journal.end_watch()
        raise
    job.raise_if_interrupted()
    journal.commit_rollback(verified)
    job.current.conclude(
        "passed", f"{verified.name} passed all six steps and serves the lane again."
    )


async def _take_over_once_reachable(job: Job) -> EngineRecord:
    """Waits for a runtime that is away, as Docker is for a while after a reboot."""
    lane, deadline = job.lane, time.monotonic() + job.lane.config.startup_timeout
    while True:
        try:
            return await take_over(lane, job, lane.journal.state.history[-1])
        except RuntimeUnreachable:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(PAUSE_SECONDS)


async def _warn_of_other_weights(job: Job, previous: EngineRecord) -> None:
    """Says so if the hub has moved on since it served. A rollback is not held up for that."""
    try:
        await require_restorable_weights(job.lane, previous.recipe)
    except (Stop, *EXPECTED) as doubt:
        job.plan(str(doubt))


async def _begin_roll(job: Job, engine: Instance | None) -> bool:
    """Tells whether it goes one replica at a time. The watch goes on without that, if it must."""
    try:
        await job.roll_if_possible(engine)
        if job.rolls:
            await job.drain()
    except (Stop, *EXPECTED) as trouble:
        if not job.order.cause:
            raise
        job.plan(f"{ending_for(trouble)[1]} The watch does not roll the replicas.")
        job.decide_roll(False)
        await settle(job.lane, job)
    return job.rolls


async def _serve_clients_meanwhile(job: Job, previous: EngineRecord) -> bool:
    """Tells whether the spare does. The watch goes on without it, as does a lane that is down."""
    lane = job.lane
    async with lane.direct(lane.journal.baseline.recipe) as engine:
        if lane.journal.state.degraded or not await engine.healthy():
            return False
    if not job.order.cause:
        await job.slot.serve_clients(job, previous, job.id)
        return True
    try:
        if lane.journal.state.has_serving_spare and (await lane.router.ensure()).at_spare:
            raise SpareUnusable("The spare still has replies to finish.")
        async with asyncio.timeout(lane.config.startup_timeout):
            await job.slot.serve_clients(job, previous, job.id)
    except (Stop, *EXPECTED) as trouble:
        cause = trouble.cause if isinstance(trouble, SpareUnusable) else ending_for(trouble)[1]
        if isinstance(trouble, TimeoutError):
            cause = "The spare was not ready within startup_timeout."
        job.plan(f"{cause} The lane goes offline for the rollback.")
        return False
    return True

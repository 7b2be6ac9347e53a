"""The one way to put an engine in the lane's place: converge, wait for its start, and verify it.

A promotion, a rollback, a restore and a move to another port all go this way.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from gatekeeper.control.errors import RouterFailure, Stop
from gatekeeper.control.lane.boot import await_boot, describe_failure
from gatekeeper.control.lane.converge import converge
from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.lane_slot import LaneSlot
from gatekeeper.control.lane.port import has_lost_its_port
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.lane.revision import cached_revision
from gatekeeper.control.lane.roll import Roll
from gatekeeper.control.lane.verify import (
    ROUTED_STEPS,
    first_failure,
    never_ready,
    verify,
    verify_directly,
)
from gatekeeper.records.runs import VerificationStep
from gatekeeper.runtimes.base import Instance, RuntimeFailure


async def arm(lane: Lane, reporter: Reporter, adapters: Sequence[str] = ()) -> None:
    """From here on, the lane can only end verified, with those adapters, or degraded."""
    baseline = lane.journal.baseline
    lane.journal.arm(cached_revision(lane), adapters)
    try:
        await lane.runtime.guard(baseline.recipe)
    except RuntimeFailure as failure:
        reporter.note(f"The baseline's image is not guarded against a prune. {failure}")
    lane.journal.begin_stop()


async def take_over(
    lane: Lane, reporter: Reporter, incoming: EngineRecord, url: str | None = None
) -> EngineRecord:
    """Starts `incoming` in the baseline's place, and returns it verified, for the caller to commit.

    With `url` it moves to that address, and is verified without the router.
    """
    reporter.phase("promoting")
    incoming, steps = await start_and_verify(lane, reporter, incoming, url)
    failure, engine = first_failure(steps), await lane.find(incoming.id)
    # A `compose up` stops it while the old container is still there, and it may answer meanwhile.
    is_stopped = not failure and await lane.runtime.is_being_stopped(incoming.id or "")
    if not engine or (failure and engine.stopped_by_request) or is_stopped:
        raise Stop("aborted", f"Someone else stopped {incoming.name} while it was being promoted.")
    if not failure:
        return incoming
    if lane.runtime.capabilities.local:
        await lane.runtime.park(engine.id)  # so that whatever answers now is not ours
    if await has_lost_its_port(lane, replace(engine, running=False)):
        fix = "Free the port, and try again."
        raise Stop("error", f"{incoming.name} could not start, as the lane's port is taken. {fix}")
    if all(step.status == "passed" or step.step in ROUTED_STEPS for step in steps):
        fix = "Run `gatekeeper doctor`."
        raise Stop("error", f"{incoming.name} works, but not through the router ({failure}). {fix}")
    raise Stop("rejected", f"{incoming.name} failed verification in the lane's place ({failure}).")


async def start_and_verify(
    lane: Lane, reporter: Reporter, incoming: EngineRecord | None, url: str | None = None
) -> tuple[EngineRecord, list[VerificationStep]]:
    """Runs `incoming`, or else the baseline, and returns it with the steps of its verification."""
    if lane.journal.is_rolling:
        roll = Roll(lane, reporter, incoming)
        (instance, steps), started = await roll.run(), False
        engine = (incoming or lane.journal.baseline).running_as(instance)
        engine.boot_seconds = roll.boot_seconds or engine.boot_seconds
    else:
        lane.runtime.engine_url, steps = url or lane.engine_url, []
        try:
            instance, started = await converge(lane, reporter, incoming, rebuild=bool(url))
        finally:
            lane.point_at_engine()
        engine = (incoming or lane.journal.baseline).running_as(instance)
    if not steps:
        steps, seconds = await _await_and_verify(lane, reporter, instance, is_routed=not url)
        if started and seconds is not None:
            engine.boot_seconds = seconds
    reporter.verified(steps)
    return engine, steps


async def _await_and_verify(
    lane: Lane, reporter: Reporter, instance: Instance, is_routed: bool
) -> tuple[list[VerificationStep], float | None]:
    """Also returns the seconds of its start, if it did start."""
    boot = await await_boot(LaneSlot(lane), instance)
    reporter.phase("verifying")
    if boot.problem:
        reporter.keep_log(boot.log)
        return never_ready(describe_failure(boot, instance.recipe)), None
    if not is_routed:
        return await verify_directly(lane, instance, reporter, "direct"), boot.seconds
    with suppress(RouterFailure):  # the routed steps will say so
        await lane.router.ensure()
    return await verify(lane, instance, reporter), boot.seconds

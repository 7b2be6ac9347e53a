"""Restarts the engine on another port: behind the router, or in the router's place.

All the while the journal describes the lane with its router, so a controller that starts after a
crash settles it that way. The old engine is kept until the new one is verified.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from gatekeeper.control.candidates.models import require_restorable_weights
from gatekeeper.control.errors import EXPECTED, Stop, ending_for
from gatekeeper.control.flows.preflight import require_verified
from gatekeeper.control.lane.converge import vacate
from gatekeeper.control.lane.drain import close_router, drain
from gatekeeper.control.lane.journal_format import EngineRecord, LaneRecord
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.replace import arm, start_and_verify, take_over
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.lane.restorable import require_restorable
from gatekeeper.control.lane.settle import PAUSE_SECONDS, settle, tidy
from gatekeeper.control.lane.verify import first_failure, verify_directly
from gatekeeper.control.spares.spares import Spares
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import Instance, RuntimeFailure, RuntimeUnreachable
from gates.common.units import duration

MOVE, LEAVE = "move", "leave"  # in the place of a run's id
IDLE_POLL_SECONDS = 0.1

_TROUBLE = (Stop, asyncio.CancelledError, *EXPECTED)


class NotMoved(Exception):
    """The message says why, and what became of the lane."""

    def __init__(
        self,
        trouble: BaseException,
        result: str,
        is_degraded: bool = False,
        is_unfinished: bool = False,
    ) -> None:
        cause = ending_for(trouble)[1] if isinstance(trouble, Exception) else "It was interrupted."
        super().__init__(f"{cause} {result}")
        self.is_degraded = is_degraded
        self.is_unfinished = is_unfinished  # a controller has yet to settle it


async def put_router_in_front(lane: Lane, reporter: Reporter, found_on: str) -> None:
    """Moves the engine from the router's address, where it is, to the config's `engine_url`."""
    try:
        old = await _movable(lane, reporter, lane.router.url)
        await _await_idle(lane, reporter, old)
    except _TROUBLE as trouble:
        raise NotMoved(trouble, "Nothing has changed.") from None
    before, behind = lane.journal.state, urlsplit(lane.config.engine_url)
    move = partial(_moved, lane, behind.hostname or "", behind.port or 80, urlsplit(old.url).port)
    try:
        lane.journal.begin_move(MOVE, move, lane.config.engine_url, found_on)
        lane.point_at_engine()
        await _stop_engine(lane, reporter)
        await close_router(lane, None)
        reporter.note("The router has the port, and holds requests until the engine is back.")
        reporter.note(f"Starting the engine at {lane.engine_url}.")
        verified = await take_over(lane, reporter, lane.journal.baseline)
        await lane.router.command(closed=False, paused=False, outage={})
    except _TROUBLE as trouble:
        reporter.note("Undoing the move.")
        raise await _undo_move(lane, reporter, before, trouble) from None
    lane.journal.update_baseline(verified)
    lane.journal.end(None)
    await _tidy(lane, reporter)


async def leave(lane: Lane, reporter: Reporter) -> None:
    """Stops the router, and moves the engine to its address."""
    await settle(lane, reporter)  # after a crash
    await Spares(lane).tidy(reporter, lane.config.max_offline)
    found_on, (host, _, port) = (
        lane.journal.state.found_on,
        lane.config.router.listen.rpartition(":"),
    )
    if found_on == "" and host == "0.0.0.0":  # Docker then takes IPv6 as well
        host = found_on
    private_port = None if found_on is None else urlsplit(lane.engine_url).port
    move = partial(_moved, lane, host, int(port), private_port)
    try:
        await _movable(lane, reporter, lane.engine_url)
        reporter.note("Waiting for the requests in flight.")
        await drain(lane, reporter, LEAVE)
        await arm(lane, reporter)
        await _stop_engine(lane, reporter)
        await lane.router.stop()
        reporter.note(f"Starting the engine at {lane.router.url}.")
        baseline = lane.journal.baseline
        moved = baseline.model_copy(update={"id": None, "recipe": move(baseline.recipe)})
        verified = await take_over(lane, reporter, moved, lane.router.url)
        lane.journal.commit_leaving(move, verified.id)
    except _TROUBLE as trouble:
        with suppress(RuntimeFailure):
            await _free_clients_port(lane)
        await settle(lane, reporter)
        if degraded := lane.journal.state.degraded:
            raise NotMoved(trouble, degraded.reason, is_degraded=True) from None
        raise NotMoved(trouble, "The lane stays as it was, behind its router.") from None
    await _tidy(lane, reporter)


def _moved(lane: Lane, host: str, port: int, in_place_of: int | None, recipe: Recipe) -> Recipe:
    return lane.runtime.moved(recipe, host, port, in_place_of)


async def _movable(lane: Lane, reporter: Reporter, url: str) -> Instance:
    """Returns the engine, if it could be made again and then be proved to work."""
    old = await lane.occupant()
    if not (old and old.running):
        raise Stop("error", "The engine is not running. Start it first.")
    lane.accept(old)
    lane.redactor.learn(old.recipe)
    old = replace(old, url=url, recipe=lane.journal.baseline.recipe)
    await require_restorable(lane, old)
    await lane.runtime.require_copyable(old.id)
    await lane.runtime.prepare(old.recipe)
    require_verified(await verify_directly(lane, old, reporter, "direct"))
    await require_restorable_weights(lane, old.recipe)
    return old


async def _await_idle(lane: Lane, reporter: Reporter, engine: Instance) -> None:
    """Waits for a moment with no request, since there is no router yet to hold any."""
    reporter.note("Waiting for a moment when the engine is idle.")
    timeout = lane.config.drain.timeout
    deadline = time.monotonic() + timeout
    async with lane.direct(engine.recipe, engine.url) as endpoint:
        while (metrics := await endpoint.metrics()).busy or metrics.failure:
            if time.monotonic() > deadline:
                fix = "Try again at a quieter time."
                raise Stop("aborted", f"The engine was never idle in {duration(timeout)}. {fix}")
            await asyncio.sleep(IDLE_POLL_SECONDS)


async def _stop_engine(lane: Lane, reporter: Reporter) -> None:
    reporter.note("Stopping the engine.")
    await vacate(lane, reporter)


async def _free_clients_port(lane: Lane) -> None:
    """Stops the engine that `leave` has started, so that the router can hold requests again."""
    new = await lane.occupant()
    if new and new.made_by == LEAVE and new.id != lane.journal.baseline.id:
        await lane.runtime.park(new.id)


async def _undo_move(
    lane: Lane, reporter: Reporter, before: LaneRecord, trouble: BaseException
) -> NotMoved:
    """Starts the very engine that was stopped, and returns what to tell the operator."""
    try:
        problem = await _give_port_back(lane, reporter, before.baseline)
    except (Stop, *EXPECTED) as failure:
        result = f"It could not be undone ({failure}). `gatekeeper serve` will finish the move."
        return NotMoved(trouble, result, is_degraded=True, is_unfinished=True)
    lane.journal.undo_move(before)
    if problem:
        result = f"The old engine was started again, and does not work either ({problem})."
        return NotMoved(trouble, result, is_degraded=True)
    return NotMoved(trouble, "The move is undone, and the engine serves as before.")


async def _give_port_back(lane: Lane, reporter: Reporter, old: EngineRecord | None) -> str | None:
    """Returns the first step of its verification that the old engine then fails."""
    deadline = time.monotonic() + lane.config.startup_timeout
    while True:
        try:
            await lane.router.stop()
            return first_failure((await start_and_verify(lane, reporter, old, lane.router.url))[1])
        except RuntimeUnreachable:  # a daemon that is restarting comes back
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(PAUSE_SECONDS)


async def _tidy(lane: Lane, reporter: Reporter) -> None:
    with suppress(asyncio.CancelledError):  # the move itself is done
        await tidy(lane, reporter)

"""Restarts the engine on another port: behind the router, or in the router's place.

All the while the journal describes the lane with its router, so a controller that starts after a
crash settles it that way. The old engine is kept until the new one is verified.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from gatekeeper.control.candidates.models import require_restorable_weights
from gatekeeper.control.errors import EXPECTED, Stop, ending_for
from gatekeeper.control.flows.preflight import require_verified
from gatekeeper.control.lane.boot import await_boot
from gatekeeper.control.lane.converge import FREE_SECONDS
from gatekeeper.control.lane.drain import close_router, drain
from gatekeeper.control.lane.journal_format import LaneRecord
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.lane.restorable import require_restorable
from gatekeeper.control.lane.settle import PAUSE_SECONDS, settle
from gatekeeper.control.lane.verify import first_failure, verify, verify_directly
from gatekeeper.host.gpus import wait_until_freed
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


async def put_router_in_front(lane: Lane, record: Reporter, found_on: str) -> None:
    """Moves the engine from the router's address, where it is, to the config's `engine_url`."""
    try:
        old = await _movable(lane, record, lane.router.url)
        await _await_idle(lane, record, old)
    except _TROUBLE as trouble:
        raise NotMoved(trouble, "Nothing has changed.") from None
    before, behind = lane.journal.state, urlsplit(lane.config.engine_url)
    clients_port = urlsplit(old.url).port
    move = partial(_moved, lane, behind.hostname or "", behind.port or 80, clients_port)
    try:
        lane.journal.begin_move(MOVE, move, lane.config.engine_url, found_on)
        lane.point_at_engine()
        await _stop(lane, record, old, lambda: close_router(lane, None))
        record.note("The router has the port, and holds requests until the engine is back.")
        recipe = lane.journal.baseline.recipe
        new, seconds = await _start(lane, record, recipe, MOVE, lane.engine_url)
        record.verified(steps := await verify(lane, new, record))
        if failure := first_failure(steps):
            raise Stop("error", f"On its new port the engine fails verification ({failure}).")
        await lane.router.command(closed=False, paused=False, outage={})
    except _TROUBLE as trouble:
        record.note("Undoing the move.")
        raise await _undo_move(lane, record, old, before, trouble) from None
    served = lane.journal.baseline.running_as(new)
    served.boot_seconds = seconds
    lane.journal.update_baseline(served)
    lane.journal.end(None)
    await _remove_retired(lane)


async def leave(lane: Lane, record: Reporter) -> None:
    """Stops the router, and moves the engine to its address."""
    await settle(lane, record)  # after a crash
    found_on, (host, _, port) = (
        lane.journal.state.found_on,
        lane.config.router.listen.rpartition(":"),
    )
    if found_on == "" and host == "0.0.0.0":  # Docker then takes IPv6 as well
        host = found_on
    private_port = None if found_on is None else urlsplit(lane.engine_url).port
    move = partial(_moved, lane, host, int(port), private_port)
    try:
        old = await _movable(lane, record, lane.engine_url)
        record.note("Waiting for the requests in flight.")
        await drain(lane, record, LEAVE)
        lane.journal.arm()
        lane.journal.begin_stop()
        await _stop(lane, record, old, lane.router.stop)
        recipe = move(lane.journal.baseline.recipe)
        new, _ = await _start(lane, record, recipe, LEAVE, lane.router.url)
        if failure := first_failure(await verify_directly(lane, new, record, "direct")):
            raise Stop("error", f"On the clients' port the engine fails verification ({failure}).")
        lane.journal.commit_leaving(move, new.id)
    except _TROUBLE as trouble:
        with suppress(RuntimeFailure):
            await _discard_new(lane, LEAVE)  # so that the router can hold requests meanwhile
        await settle(lane, record)
        if degraded := lane.journal.state.degraded:
            raise NotMoved(trouble, degraded.reason, is_degraded=True) from None
        raise NotMoved(trouble, "The lane stays as it was, behind its router.") from None
    await _remove_retired(lane)


def _moved(lane: Lane, host: str, port: int, in_place_of: int | None, recipe: Recipe) -> Recipe:
    return lane.runtime.moved(recipe, host, port, in_place_of)


async def _movable(lane: Lane, record: Reporter, url: str) -> Instance:
    """Returns the engine, if it could be made again and then be proved to work."""
    old = await lane.occupant()
    if not (old and old.running):
        raise Stop("error", "The engine is not running. Start it first.")
    lane.accept(old)
    lane.redactor.learn(old.recipe)
    old = replace(old, url=url, recipe=lane.journal.baseline.recipe)
    await require_restorable(lane, old)
    await lane.runtime.prepare(old.recipe)
    require_verified(await verify_directly(lane, old, record, "direct"))
    await require_restorable_weights(lane, old.recipe)
    return old


async def _await_idle(lane: Lane, record: Reporter, engine: Instance) -> None:
    """Waits for a moment with no request, since there is no router yet to hold any."""
    record.note("Waiting for a moment when the engine is idle.")
    timeout = lane.config.drain.timeout
    deadline = time.monotonic() + timeout
    async with lane.direct(engine.recipe, engine.url) as endpoint:
        while (metrics := await endpoint.metrics()).busy or metrics.failure:
            if time.monotonic() > deadline:
                raise Stop("aborted", f"The engine was never idle in {duration(timeout)}.")
            await asyncio.sleep(IDLE_POLL_SECONDS)


async def _stop(
    lane: Lane, record: Reporter, old: Instance, switch_router: Callable[[], Awaitable[object]]
) -> None:
    record.note("Stopping the engine.")
    gpus = await asyncio.to_thread(lane.claimed_gpus)
    await lane.runtime.park(old.id)
    await switch_router()
    await lane.runtime.retire(old.id)
    lane.journal.end_stop()
    await wait_until_freed(lane.claimed_gpus, gpus, FREE_SECONDS)


async def _start(
    lane: Lane, record: Reporter, recipe: Recipe, run_id: str, url: str
) -> tuple[Instance, float | None]:
    """Starts it at that address, and returns it with the seconds that it took."""
    record.note(f"Starting the engine at {url}.")
    lane.runtime.engine_url = url
    try:
        new = await lane.runtime.install(recipe, run_id, rebuild=True)
    finally:
        lane.point_at_engine()
    if (boot := await await_boot(lane, new)).problem:
        cause = ": ".join(filter(None, [boot.problem, recipe.profile.explain(boot.log)]))
        raise Stop("error", f"At {url} the engine {cause.rstrip('.')}.")
    return new, boot.seconds


async def _undo_move(
    lane: Lane, record: Reporter, old: Instance, before: LaneRecord, trouble: BaseException
) -> NotMoved:
    """Starts the very engine that was stopped, and returns what to tell the operator."""
    try:
        back = await _give_port_back(lane, old)
    except EXPECTED as failure:
        result = f"It could not be undone ({failure}). `gatekeeper serve` will finish the move."
        return NotMoved(trouble, result, is_degraded=True, is_unfinished=True)
    lane.journal.undo_move(before)
    try:
        problem = (await await_boot(lane, back)).problem
        problem = problem or first_failure(await verify_directly(lane, back, record, "direct"))
    except (Stop, *EXPECTED) as failure:
        problem = str(failure)
    if problem:
        result = f"The old engine was started again, and does not work either ({problem})."
        return NotMoved(trouble, result, is_degraded=True)
    return NotMoved(trouble, "The move is undone, and the engine serves as before.")


async def _give_port_back(lane: Lane, old: Instance) -> Instance:
    deadline = time.monotonic() + lane.config.startup_timeout
    while True:
        try:
            await _discard_new(lane, MOVE)
            await lane.router.stop()
            return replace(await lane.runtime.resume(old.id, old.recipe), url=old.url)
        except RuntimeUnreachable:  # a daemon that is restarting comes back
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(PAUSE_SECONDS)


async def _discard_new(lane: Lane, run_id: str) -> None:
    intent, new = lane.journal.state.intent, await lane.occupant()
    is_old = intent and new and new.id in (intent.returning, lane.journal.baseline.id)
    if intent and new and new.made_by == run_id and not is_old:
        gpus = await asyncio.to_thread(lane.claimed_gpus)
        await lane.runtime.discard(new.id)
        if new.running:
            await wait_until_freed(lane.claimed_gpus, gpus, FREE_SECONDS)


async def _remove_retired(lane: Lane) -> None:
    with suppress(RuntimeFailure, asyncio.CancelledError):  # the move itself is done
        for instance in await lane.runtime.observe():
            if instance.role == "retired":
                await lane.runtime.discard(instance.id)

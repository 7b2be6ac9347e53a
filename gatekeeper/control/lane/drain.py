"""Closes a lane and waits until it is idle, without cutting anyone's generation."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.boot import first_token
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.lane.router_client import RouterState
from gates.client.endpoint import Endpoint, EndpointError
from gates.common.units import count, duration

IDLE_POLLS = 2
STUCK_POLLS = 5
UNREAD_SECONDS = 60  # the lane is not kept closed for longer while its metrics fail


async def close_router(lane: Lane, seconds: float | None) -> None:
    """Closes it, or tells it anew, for how long that is expected to be. A roll leaves it open."""
    if lane.journal.is_rolling:
        return
    ends = time.time() + seconds if seconds else 0
    outage = {"holds": lane.config.router.hold == "run", "ends": ends}
    spare = {} if lane.journal.state.has_serving_spare else {"spare": dict[str, str]()}
    await lane.router.command(closed=True, outage=outage, replicas=[], **spare)


async def drain(
    lane: Lane, reporter: Reporter, run_id: str, wait: bool = True, seconds: float | None = None
) -> None:
    """Closes the lane for a run. With `wait`, returns only once nothing is in flight."""
    urls = await _engine_urls(lane)
    if warning := await lane.look_for_bypass():
        reporter.plan(warning)
    reporter.phase("draining")
    lane.journal.begin(run_id)
    await close_router(lane, seconds or lane.journal.baseline.boot_seconds)
    if wait:
        await await_idle(lane, urls, lambda router: router.in_flight)


async def await_idle(lane: Lane, urls: list[str], in_flight: Callable[[RouterState], int]) -> None:
    """Waits until those engines run nothing, and the router counts none of their requests."""
    recipe = lane.journal.baseline.recipe
    async with AsyncExitStack() as stack:
        engines = [await stack.enter_async_context(lane.direct(recipe, url)) for url in urls if url]
        await _await_idle(lane, engines, in_flight)


async def _await_idle(
    lane: Lane, engines: list[Endpoint], in_flight: Callable[[RouterState], int]
) -> None:
    settings, last_read = lane.config.drain, time.monotonic()
    deadline, idle, unexplained = last_read + settings.timeout, 0, 0
    while True:
        at_router = in_flight(await lane.router.ensure())
        at_engine, failure = await _running_at(engines)
        idle = 0 if at_router or at_engine or failure else idle + 1
        if idle == IDLE_POLLS:
            return
        if not failure:
            last_read = time.monotonic()
        elif not at_router and time.monotonic() > min(deadline, last_read + UNREAD_SECONDS):
            cause = f"The engine is not known to be idle, since its {failure}."
            raise Stop("aborted", cause, advice="Try again once /metrics answers.")
        if (at_router or at_engine) and time.monotonic() > deadline:
            raise _still_busy(at_router, at_engine, settings.timeout)
        if at_engine and not at_router:
            unexplained += 1
            if unexplained == STUCK_POLLS:
                await _refresh_gauges(lane, engines, deadline)
        await asyncio.sleep(settings.poll)


async def _refresh_gauges(lane: Lane, engines: list[Endpoint], deadline: float) -> None:
    """Sends each a request, since vLLM's gauges can stick after aborted ones until the next."""
    for engine in engines:
        with suppress(EndpointError, TimeoutError):
            async with asyncio.timeout(deadline - time.monotonic()):
                await first_token(lane, engine, lane.journal.baseline.recipe)


async def _running_at(engines: list[Endpoint]) -> tuple[int, str | None]:
    """Counts the engines' requests, and says why if one that may have some could not be read."""
    running, failure = 0, None
    for engine in engines:
        metrics = await engine.metrics()
        running += int(metrics.busy or 0)
        if metrics.failure and not await engine.is_down():
            failure = metrics.failure
    return running, failure


async def _engine_urls(lane: Lane) -> list[str]:
    """Returns each replica's URL, since each counts only its own requests."""
    occupant = await lane.occupant()
    pods = [url for url in occupant.replicas.values() if url] if occupant else []
    return pods or [lane.engine_url]


def _still_busy(at_router: int, at_engine: int, timeout: float) -> Stop:
    if at_router:
        what = f"{count(at_router, 'request')} still in flight"
        fix = "Raise drain.timeout, or try a quieter hour."
    else:
        what = f"the engine still runs {count(at_engine, 'request')} that bypassed the router"
        fix = "Point that client at the router."
    return Stop("aborted", f"The lane did not drain in {duration(timeout)}: {what}.", advice=fix)

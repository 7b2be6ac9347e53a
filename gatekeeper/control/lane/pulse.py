"""Tells an engine that hangs from one that is only busy."""

import asyncio
import time

from gatekeeper.control.lane.boot import Hung, first_token
from gatekeeper.control.lane.lane import Lane
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import Instance
from gates.client.endpoint import Endpoint, EndpointError
from gates.engine.metrics import EngineMetrics

# With a probe waiting and every counter still. Even in a long prefill vLLM's KV usage moves.
STALL_SECONDS = 45
POLL_SECONDS = 5


async def require_progress(
    lane: Lane, engine: Endpoint, recipe: Recipe, before: EngineMetrics
) -> None:
    """Raises unless a probe is answered, or the engine works on what that is queued behind."""
    probe = asyncio.create_task(first_token(lane, engine, recipe))
    started, pause = time.monotonic(), min(lane.config.heartbeat, POLL_SECONDS)
    try:
        while not (await asyncio.wait([probe], timeout=pause))[0]:
            if (now := await engine.metrics()).advanced_since(before):
                return
            shows_work = now.kv_usage is not None and before.kv_usage is not None
            if shows_work and time.monotonic() - started >= STALL_SECONDS:
                raise Hung("hung: its counters stand still")
        probe.result()
    finally:
        probe.cancel()
        await asyncio.gather(probe, return_exceptions=True)


async def hung_among(lane: Lane, replicas: list[Instance]) -> list[Instance]:
    """Returns those that surely hang. One that answers with an error does not."""

    async def hangs(replica: Instance) -> bool:
        async with lane.direct(replica.recipe, replica.url) as engine:
            counters = await engine.metrics()
            if None in (counters.kv_usage, counters.steps):  # it could be busy, and look the same
                return False
            try:
                await require_progress(lane, engine, replica.recipe, counters)
            except EndpointError as error:
                return isinstance(error, Hung)
        return False

    found = await asyncio.gather(*map(hangs, replicas))
    return [replica for replica, is_hung in zip(replicas, found, strict=True) if is_hung]

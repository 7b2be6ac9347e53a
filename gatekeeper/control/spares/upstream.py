"""Puts an engine on a spare before the router, and takes it away without cutting a reply."""

import asyncio
import time

from gatekeeper.config.lane import SpareConfig
from gatekeeper.control.errors import SpareUnusable
from gatekeeper.control.lane.lane import Lane
from gatekeeper.runtimes.base import Instance, Runtime

ANSWER_SECONDS = 10
POLL_SECONDS = 0.05


class SpareUpstream:
    def __init__(self, lane: Lane, config: SpareConfig, runtime: Runtime) -> None:
        self._lane, self._config, self._runtime = lane, config, runtime
        self._withdrawn_at: float | None = None

    async def offer(self, engine: Instance) -> None:
        """Has the router use a verified engine for as long as the lane is closed."""
        self._lane.journal.use_spare(self._config, serves=True)
        await self._tell_router(engine)
        deadline = time.monotonic() + ANSWER_SECONDS
        while not (await self._lane.router.ensure()).spare_answers:
            if time.monotonic() > deadline:
                raise SpareUnusable(f"The router cannot reach the spare at {engine.url}.")
            await asyncio.sleep(POLL_SECONDS)

    async def keep_serving(self) -> bool:
        """Tells whether the engine is all that serves a degraded lane, and keeps it in use."""
        degraded = self._lane.journal.state.degraded
        if not (self._was_offered and degraded) or degraded.served:
            return False
        if (router := await self._lane.router.ensure()).spare_answers is None:
            return False
        running = [each for each in await self._runtime.observe() if each.running]
        if running and router.spare_lost_at:
            await self._lane.router.command(spare={})
            await self._tell_router(running[0])
        return bool(running)

    async def withdraw(self, seconds: float = 0) -> bool:
        """Takes the router off the spare. True if its replies end within those seconds.

        A reply that outlasts `max_offline` is no longer waited for.
        """
        router, deadline = self._lane.router, time.monotonic() + seconds
        if not self._was_offered:
            return True
        if (await router.ensure()).spare_answers is not None:
            await router.command(spare={})
        self._withdrawn_at = self._withdrawn_at or time.monotonic()
        limit = self._withdrawn_at + self._lane.config.max_offline
        while (await router.ensure()).at_spare and time.monotonic() < limit:
            if time.monotonic() >= deadline:
                return False
            await asyncio.sleep(self._lane.config.drain.poll / 4)
        return True

    @property
    def _was_offered(self) -> bool:
        use = self._lane.journal.state.use_of(self._config)
        return bool(use and use.serves)

    async def _tell_router(self, engine: Instance) -> None:
        lane, self._withdrawn_at = self._lane, None
        key = None if lane.key(lane.journal.baseline.recipe) else engine.recipe.api_key
        await lane.router.command(spare={"url": engine.url, "key": key})

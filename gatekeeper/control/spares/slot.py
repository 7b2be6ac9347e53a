"""A spare as a slot: it runs trials, and answers clients while the lane's engine is replaced."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from gatekeeper.config.lane import SpareConfig
from gatekeeper.control.candidates.models import fetch_to
from gatekeeper.control.errors import RouterFailure, SpareUnusable
from gatekeeper.control.lane.boot import await_boot, describe_failure
from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.lane.slot import Cards, Slot
from gatekeeper.control.lane.verify import first_failure, verify_directly
from gatekeeper.control.spares.cards import caveat, placement_problem, read_cards
from gatekeeper.control.spares.upstream import SpareUpstream
from gatekeeper.host.fingerprint import listing
from gatekeeper.host.gpus import Gpu, visible_gpus, wait_until_freed
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import Instance, Runtime, RuntimeFailure, RuntimeUnreachable
from gates.client.endpoint import Endpoint, KeyRefused
from gates.common.units import duration

log = logging.getLogger(__name__)

FREE_SECONDS = 60
LEAVE_SECONDS = 120  # enough for another lane's trial to stop and free its cards
REPLY_SECONDS = 2  # for which a job's end waits for the last replies here
POLL_SECONDS = 1


class SpareSlot(Slot):
    closes_lane = False

    def __init__(
        self, lane: Lane, config: SpareConfig, runtime: Runtime, clearing: asyncio.Lock
    ) -> None:
        super().__init__(lane, runtime)
        self.config = config
        self.is_reserved = False  # by a job
        self.is_busy = self.is_listed  # with what an earlier job left, which the next waits for
        self._clearing = clearing
        self._upstream = SpareUpstream(lane, config, runtime)

    @property
    def is_listed(self) -> bool:
        """Tells whether the journal says that an engine may run here."""
        return self.lane.journal.state.use_of(self.config) is not None

    async def prepare(self, reporter: Reporter, recipe: Recipe) -> Recipe:
        lane = self.lane
        if problem := await placement_problem(lane, recipe):
            raise SpareUnusable(problem)
        try:
            await self.runtime.observe()
            if not self.runtime.capabilities.exposed:
                return recipe
            await self._reserve(reporter)
            reporter.note(f"Checking the spare's image and files for {recipe.args.model or 'it'}.")
            await self.runtime.prepare(recipe)
            if files := lane.files_of(recipe):
                await self.runtime.require_files(recipe, await asyncio.to_thread(listing, files))
            return await fetch_to(self.runtime, lane, reporter, recipe)
        except RuntimeUnreachable as failure:
            raise SpareUnusable(f"The spare is away. {failure}") from None
        except RuntimeFailure as failure:
            raise SpareUnusable(str(failure)) from None

    async def read_cards(self, reporter: Reporter) -> Cards:
        cards = await read_cards(self.lane)
        reporter.plan(" ".join(filter(None, ["It is tried on the spare.", caveat(cards)])))
        return cards

    async def start(self, reporter: Reporter, recipe: Recipe, run_id: str) -> Instance:
        lane = self.lane
        await _await_turn(reporter, self._other_lane, LEAVE_SECONDS)
        await _await_turn(reporter, self.runtime.other_user, lane.config.max_offline)
        await self._reserve(reporter)
        await self.clear(Reporter(lane))
        if self.runtime.capabilities.exposed and not lane.key(recipe):
            key = lane.key(lane.journal.baseline.recipe) or secrets.token_hex(24)
            lane.redactor.learn(recipe := recipe.with_key(key))
        return await self.runtime.launch(recipe, run_id)

    async def await_known_good(
        self, reporter: Reporter, engine: Instance, name: str
    ) -> float | None:
        """Returns the seconds of a start. The recipe works, so a failure is the spare's."""
        if (boot := await await_boot(self, engine)).problem:
            reporter.keep_log(boot.log)
            cause = describe_failure(boot, engine.recipe)
            raise SpareUnusable(f"{name} does not start on the spare ({cause}).")
        await self.require_private(engine)
        return boot.seconds

    async def require_private(self, engine: Instance) -> None:
        if not self.runtime.capabilities.exposed:
            return
        async with Endpoint(engine.url) as stranger:
            with suppress(KeyRefused):
                await stranger.models()
                cause = "The engine on the spare ignores its API key, so it was stopped."
                raise SpareUnusable(cause)

    async def serve_clients(
        self, reporter: Reporter, incoming: EngineRecord, run_id: str, trial: Instance | None = None
    ) -> None:
        if not (engine := trial):
            recipe = await self.prepare(reporter, incoming.recipe)
            reporter.note(f"Starting {incoming.name} on the spare.")
            try:
                engine = await self.start(reporter, recipe, run_id)
                await self.await_known_good(reporter, engine, incoming.name)
            except RuntimeFailure as failure:
                raise SpareUnusable(f"The spare failed. {failure}") from None
        if step := first_failure(await verify_directly(self.lane, engine, reporter)):
            raise SpareUnusable(f"It failed verification on the spare ({step}).")
        await self._upstream.offer(engine)
        reporter.note(
            "It is verified on the spare, which answers while the lane's engine is replaced."
        )

    async def clear(self, reporter: Reporter) -> None:
        for engine in await self.runtime.observe():
            self.lane.redactor.learn(engine.recipe)  # a restart has forgotten its key
            reporter.keep_log(await self.runtime.logs(engine.id))
            await self._discard(engine)

    async def release(self, reporter: Reporter) -> None:
        if self.is_reserved:
            self.is_reserved = False
            await self.tidy(reporter, REPLY_SECONDS)

    async def tidy(self, reporter: Reporter, seconds: float = 0) -> bool:
        """Clears the spare, unless clients still need it after those seconds. False on failure."""
        try:
            async with self._clearing:
                if self.is_listed and not (self.is_reserved or self.lane.journal.state.intent):
                    await self._clear_unless_needed(reporter, seconds)
        except Exception as failure:
            if not isinstance(failure, RouterFailure | RuntimeFailure):
                log.exception("clearing a spare of %s broke", self.lane.name)
            self.is_busy = False
            reporter.note(f"The spare could not be cleared, which will be tried again. {failure}")
            return False
        return True

    async def leave_router(self) -> None:
        """Takes the router off an engine that no job and no degraded lane needs any more."""
        state = self.lane.journal.state
        if not (self.is_reserved or state.intent or state.degraded):
            await self._upstream.withdraw()

    async def _clear_unless_needed(self, reporter: Reporter, seconds: float) -> None:
        self.is_busy = True
        if await self._upstream.keep_serving() or not await self._upstream.withdraw(seconds):
            return
        await self.clear(reporter)
        await self.runtime.remove_harnesses()
        self.lane.journal.free_spare(self.config)
        self.is_busy = False

    async def _reserve(self, reporter: Reporter) -> None:
        """Takes the spare for a job, once the replies that an earlier one left here have ended."""
        self.is_reserved, timeout = True, self.lane.config.drain.timeout
        async with self._clearing:
            if not await self._upstream.withdraw():
                reporter.note("Waiting for the spare's last replies to end.")
            if not await self._upstream.withdraw(timeout):
                raise SpareUnusable(f"The spare's replies did not end in {duration(timeout)}.")
            self.lane.journal.use_spare(self.config)

    async def _other_lane(self) -> str | None:
        other = self.lane.gpu_locks.still_used_by(self.lane.name)
        return other and f"an engine of the lane {other}"

    async def _discard(self, engine: Instance) -> None:
        def read_its_gpus() -> list[Gpu]:
            return visible_gpus(engine.recipe, self.read_gpus())

        before = await asyncio.to_thread(read_its_gpus)
        await self.runtime.discard(engine.id)
        if engine.running:
            await wait_until_freed(read_its_gpus, before, FREE_SECONDS)


async def _await_turn(
    reporter: Reporter, other_user: Callable[[], Awaitable[str | None]], seconds: float
) -> None:
    deadline, told = time.monotonic() + seconds, None
    while other := await other_user():
        if time.monotonic() > deadline:
            raise SpareUnusable(f"The spare has been taken for {duration(seconds)}, by {other}.")
        if other != told:
            reporter.note(f"Waiting for the spare, which runs {other}.")
        told = other
        await asyncio.sleep(POLL_SECONDS)

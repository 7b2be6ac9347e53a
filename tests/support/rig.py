"""A controller inside the test's process, in a `World`. It can be killed and started again."""

import asyncio
import time
from contextlib import AsyncExitStack, closing, contextmanager, suppress

from gatekeeper.config.lane import LaneConfig
from gatekeeper.control.lane.gpu_locks import GpuLocks
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.service import Service
from gatekeeper.recipes.redaction import Redactor
from gatekeeper.store.database import Database
from gatekeeper.store.store import Store
from tests.support.simulated import serving
from tests.support.world import (
    Killed,
    World,
    WorldDatabase,
    WorldJournal,
    WorldRouter,
    WorldSpare,
    recipe,
)

POLICY = "gates: [{gate: fit, full_context: false}, {gate: duplicate_calls, repeats: 1}]"


class HurriedLoop(asyncio.SelectorEventLoop):
    def call_later(self, delay, *arguments, **options):
        return super().call_later(delay / 20, *arguments, **options)


class Rig:
    def __init__(self, folder, world=None, **settings):
        self.folder, self.settings, self.world = folder, settings, world or World()
        self.ended = {}  # the runs whose end was announced
        self.incidents = []  # as often as they were announced
        self._parts = AsyncExitStack()

    async def __aenter__(self):
        (self.folder / "state").mkdir()
        (self.folder / "policy.yaml").write_text(POLICY)
        database = Database(f"sqlite:///{self.folder}/runs.db").open()
        self.store = Store(self._parts.enter_context(closing(database)))
        self.world.url = await self._parts.enter_async_context(serving(self.world))
        self.world.create("lane", recipe("simulated/base"))
        await self._start()
        return self

    async def __aexit__(self, *_):
        self.world.slow_trials = False
        await self._bury()
        await self._parts.aclose()

    def kill(self):
        self.world.generation += 1
        # A link to nowhere, since a thread that lives on would make a missing folder again.
        (dead_end := self.folder / "dead end").symlink_to("nowhere")
        dead_end.replace(self.lane.folder)

    @contextmanager
    def mortal(self):
        """A controller that dies within this finds its state folder gone."""
        generation = self._generation
        try:
            yield
        except (FileNotFoundError, FileExistsError):
            if generation != self.world.generation:
                raise Killed from None
            raise

    async def revive(self):
        """Starts another controller, if this one is dead or has stopped."""
        while self._generation != self.world.generation or self._working.done():
            if self._working.done() and not self._working.cancelled():
                with suppress(Killed):
                    self._working.result()
            await self._bury()
            with suppress(Killed):
                await self._start()

    async def until(self, condition, what, seconds=30):
        deadline = time.monotonic() + seconds
        while True:
            await self.revive()
            with suppress(Killed):
                value = condition()
                if value := await value if asyncio.iscoroutine(value) else value:
                    return value
            assert time.monotonic() < deadline, f"gave up waiting for {what}"
            await asyncio.sleep(0.1)

    async def _start(self):
        world = self.world
        usual = {"drain": {"poll": 0.01}, "fetch_weights": False, "rehearse": False}
        usual |= {"runtime": {"kind": "docker", "container": "vllm"}, "policy": "policy.yaml"}
        config = LaneConfig(engine_url=world.url, **usual | self.settings)
        # Each controller has its own way to the state folder, which its death takes away.
        (state := self.folder / f"state{world.generation}").symlink_to("state")
        journal = WorldJournal(state / "journal.json", world)
        seams = world.new_runtime(), WorldRouter(world), journal
        store = Store(WorldDatabase(world, self.store.database))
        named = config.spare and config.spare.host
        former = [each.config for each in journal.state.spares if each.config.host != named]
        spares = {
            "spare": named and WorldSpare(world, named),
            "former_spares": [(each, WorldSpare(world, each.host)) for each in former],
        }
        self.lane = Lane(
            "a", config, self.folder, state, *seams, store, Redactor(), list, GpuLocks(), **spares
        )
        self.service = Service([self.lane], store, self._note_end, self.incidents.append)
        self.worker, self._generation = self.service.workers["a"], world.generation
        await self.worker.start()
        self._working = asyncio.create_task(self.worker.work())
        await asyncio.sleep(0)

    async def _bury(self):
        self.kill()
        self.worker.stop()
        self._working.cancel()
        await asyncio.gather(self._working, return_exceptions=True)

    def _note_end(self, lane, run, degraded):
        if run and self._generation == self.world.generation:
            first = self.ended.setdefault(run.id, run.model_copy(deep=True))
            if (first.verdict, first.reason) != (run.verdict, run.reason):
                self.world.violations.append(f"the verdict of {run.id} was rewritten")

"""A lane's surroundings in memory, which can go wrong wherever the controller acts or asks.

The controller, its files and its database are real, and so is the HTTP to the simulated engines.
"""

import asyncio
import itertools
import re
import time
from dataclasses import replace

from starlette.responses import Response

from gatekeeper.control.errors import RouterFailure
from gatekeeper.control.lane.journal import Journal
from gatekeeper.control.lane.router_client import RouterState
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import Instance, Runtime, RuntimeFailure, RuntimeUnreachable
from tests.support.simulated import engine_app


class Killed(BaseException):
    """What a dead controller gets from everything that it touches."""


def recipe(model):
    """It answers to a name that is not among its flags, as behind a script that appends one."""
    return Recipe(command=["vllm", "serve", model, "--port", "1"])


class World:
    def __init__(self):
        self.url = None
        self.engines = {}
        self.on_spares = {}  # engines by their names, each with its spare's host
        self.away = set()  # spares' hosts
        self.closed = self.paused = self.sick = self.disk_full = False
        self.offered = None  # the URL of the spare that the router knows
        self.listed = []  # the URLs of the replicas that it knows
        self.is_draining = lambda: False  # a replica that is off that list still has a reply
        self.slow_trials = self.long_replies = self.dies_at_writes = False
        self.replying = None  # the URL of the engine on a spare that has a long reply under way
        self.canaries = set()  # the runs whose trials can be slow
        self.failing = set()  # models that fail their trials
        self.on_commit = lambda: None
        self.outages = {"runtime": 0, "router": 0}  # calls that will find it away
        self.changes = []  # what the controller did to engines
        self.violations = []
        self.generation, self.fuse, self.trouble = 0, None, None
        self._ids, self._apps = itertools.count(), {}

    def new_runtime(self):
        return WorldRuntime(self)

    def tick(self):
        if self.fuse is not None:
            self.fuse = self.fuse - 1 if self.fuse else None
            if self.fuse is None:
                self.trouble()

    def point(self, generation):
        if generation == self.generation:
            self.tick()
        if generation != self.generation:
            raise Killed

    def create(self, role, recipe, made_by=None, spare=None):
        name = f"engine{next(self._ids)}"
        url = f"{self.url}/{name}" if role == "trial" else self.url
        engine = Instance(name, role, url, recipe, True, time.time(), made_by)
        if spare:
            self.on_spares[name] = engine, spare
        else:
            self.engines[name] = engine
        return engine

    def change(self, name, **facts):
        if name in self.engines:
            self.engines[name] = replace(self.engines[name], **facts)

    def stop(self, name):
        self.change(name, running=False, stopped_by_request=True)

    @property
    def occupant(self):
        return next((each for each in self.engines.values() if each.role == "lane"), None)

    @property
    def running(self):
        return [each for each in self.engines.values() if each.running]

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            trial, path = re.fullmatch(r"(?:/(engine\d+))?(/.*)", scope["path"]).groups()
            if scope["method"] == "POST":
                self.tick()
                while self._is_stuck(self._find(trial)):
                    await asyncio.sleep(0.1)
            await self._app(self._find(trial))(scope | {"path": path}, receive, send)

    def _find(self, trial):
        if trial in self.on_spares:
            return self.on_spares[trial][0]
        return self.engines.get(trial) if trial else self.occupant

    def _is_stuck(self, engine):
        return (
            self.slow_trials
            and engine
            and engine.made_by in self.canaries
            and (engine.role == "trial")
        )

    def _app(self, engine):
        if not (engine and engine.running):
            return Response(status_code=503)
        model = engine.recipe.args.model
        broken = self.sick if engine.role == "lane" else model in self.failing
        broken = broken or "broken" in model
        if (model, broken) not in self._apps:
            self._apps[model, broken] = engine_app(model, *["--sim-fault", "unknown_tool"] * broken)
        return self._apps[model, broken]


class _Part:
    def __init__(self, world):
        self.world, self.generation = world, world.generation

    def reach(self, part, failure):
        if self.generation != self.world.generation:
            raise Killed
        if self.world.outages[part]:
            self.world.outages[part] -= 1
            raise failure(f"The {part} is away.")


class WorldRuntime(_Part, Runtime):
    def _act(self, verb, name, work):
        """It may fail before the work, or after it, when the caller cannot tell."""
        world = self.world
        world.point(self.generation)
        self.reach("runtime", RuntimeUnreachable)
        if (
            not world.closed
            and verb != "guard"
            and getattr(world.engines.get(name), "role", 0) != "retired"
        ):
            world.violations.append(f"{verb} while the router was open")
        if verb in ("launch", "install", "resume") and any(e.id != name for e in world.running):
            raise RuntimeFailure("The GPU is in use.")
        world.changes.append(verb)
        result = work()
        world.point(self.generation)
        self.reach("runtime", RuntimeUnreachable)
        return result

    async def observe(self):
        self.reach("runtime", RuntimeUnreachable)
        return list(self.world.engines.values())

    async def adopt(self):
        self.reach("runtime", RuntimeUnreachable)
        if not self.world.occupant:
            raise RuntimeFailure("There is no engine.")
        return self.world.occupant

    async def prepare(self, recipe, refresh=False):
        self.world.point(self.generation)
        return recipe

    async def guard(self, recipe):
        self._act("guard", None, lambda: None)

    async def launch(self, recipe, run_id):
        return self._act("launch", None, lambda: self.world.create("trial", recipe, run_id))

    async def install(self, recipe, run_id, rebuild=False):
        def work():
            if self.world.occupant:
                raise RuntimeFailure("The name is in use.")
            return self.world.create("lane", recipe, run_id)

        return self._act("install", None, work)

    async def park(self, name):
        self._act("park", name, lambda: self.world.stop(name))

    async def retire(self, name):
        self._act("retire", name, lambda: self.world.change(name, running=False, role="retired"))

    async def resume(self, name, recipe):
        def work():
            world = self.world
            if name not in world.engines or (world.occupant or world.engines[name]).id != name:
                raise RuntimeFailure("It is gone, or its name is in use.")
            if not world.engines[name].running:
                fresh = {"boot": time.time(), "stopped_by_request": False, "exit_code": None}
                world.change(name, running=True, role="lane", **fresh)
            return world.engines[name]

        return self._act("resume", name, work)

    async def discard(self, name):
        self._act("discard", name, lambda: self.world.engines.pop(name, None))

    async def logs(self, name, start=False, limit=None):
        return ""


class WorldSpare(WorldRuntime):
    def __init__(self, world, host):
        super().__init__(world)
        self.host = host

    def _reach(self):
        if self.generation != self.world.generation:
            raise Killed
        if self.host in self.world.away:
            raise RuntimeUnreachable("The spare is away.")

    async def observe(self):
        self._reach()
        return [engine for engine, host in self.world.on_spares.values() if host == self.host]

    async def launch(self, recipe, run_id):
        self.world.point(self.generation)
        if await self.observe():
            raise RuntimeFailure("The GPU is in use.")
        engine = self.world.create("trial", recipe, run_id, self.host)
        self.world.point(self.generation)
        return engine

    async def discard(self, name):
        self.world.point(self.generation)
        self._reach()
        engine, _ = self.world.on_spares.pop(name)
        if engine.url in (self.world.offered, self.world.replying):
            self.world.violations.append("an engine that clients use was taken off the spare")
        self.world.point(self.generation)


class WorldRouter(_Part):
    probe_headers = {}
    may_start = False

    def is_outdated(self, state):
        return False

    def is_silent(self, state):
        return False

    @property
    def url(self):
        return self.world.url

    async def state(self):
        world = self.world
        return RouterState(
            **dict.fromkeys(["in_flight", "held", "answered", "refused", "pid", "started"], 0),
            number=1,
            lane="a",
            owner="foreground",
            code="",
            listen=":8000",
            engine_url=self.engine_url,
            closed=world.closed,
            paused=world.paused,
            on_spare=bool(world.closed and world.offered),
            spare_answers=world.offered and True,
            at_spare=bool(world.replying),
            replicas=world.listed,
            at_other_replicas=bool(world.is_draining()),
        )

    async def traffic(self, after):
        return None

    async def ensure(self):
        return await self.state()

    async def command(self, closed=None, paused=None, spare=None, replicas=None, **others):
        world = self.world
        world.point(self.generation)
        self.reach("router", RouterFailure)
        if (
            closed is False
            and not world.listed
            and any(each.role == "trial" for each in world.running)
        ):
            world.violations.append("the router opened during a trial")
        world.closed = world.closed if closed is None else closed
        world.paused = world.paused if paused is None else paused
        world.listed = world.listed if replicas is None else replicas
        world.offered = world.offered if spare is None else spare.get("url")
        if world.closed and world.offered and world.long_replies:
            world.replying = world.offered
        world.point(self.generation)


class WorldJournal(Journal):
    def __init__(self, path, world):
        super().__init__(path)
        self._world, self._generation = world, world.generation

    def write(self, state, transition):
        self._world.point(self._generation)
        if self._world.disk_full:
            raise OSError(28, "No space left on device")
        if transition == "commit":
            self._world.on_commit()
        super().write(state, transition)
        self._world.point(self._generation)


class WorldDatabase(_Part):
    """A real database, which takes no write from a dead controller."""

    def __init__(self, world, database):
        super().__init__(world)
        self._database = database

    def __getattr__(self, name):
        return getattr(self._database, name)

    def write(self, work):
        if self.world.dies_at_writes:
            self.world.point(self.generation)
        if self.generation != self.world.generation:
            raise Killed
        return self._database.write(work)

"""A lane's surroundings in memory, which can go wrong wherever the controller acts or asks.

The controller, its files and its database are real, and so is the HTTP to the simulated engines.
"""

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
    return Recipe(command=["vllm", "serve", model, "--served-model-name", "agent", "--port", "1"])


class World:
    def __init__(self):
        self.url = None
        self.engines = {}
        self.closed = self.sick = self.disk_full = False
        self.outages = {"runtime": 0, "router": 0}  # calls that will find it away
        self.changes = []  # what the controller did to engines
        self.violations = []
        self.generation, self.fuse, self.trouble = 0, None, None
        self._ids, self._apps = itertools.count(), {}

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

    def create(self, role, recipe, made_by=None):
        name = f"engine{next(self._ids)}"
        url = f"{self.url}/{name}" if role == "trial" else self.url
        self.engines[name] = Instance(name, role, url, recipe, True, time.time(), made_by)
        return self.engines[name]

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
            engine = self.engines.get(trial) if trial else self.occupant
            await self._app(engine)(scope | {"path": path}, receive, send)

    def _app(self, engine):
        if not (engine and engine.running):
            return Response(status_code=503)
        model = engine.recipe.args.model
        broken = "broken" in model or (self.sick and engine.role == "lane")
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


class WorldRouter(_Part):
    probe_headers = {}
    may_start = False

    def is_outdated(self, state):
        return False

    @property
    def url(self):
        return self.world.url

    async def state(self):
        idle = dict.fromkeys(["in_flight", "held", "answered", "refused", "pid"], 0)
        idle |= {"number": 1, "engine_url": self.engine_url}
        return RouterState(closed=self.world.closed, paused=False, listen="127.0.0.1:8000", **idle)

    async def ensure(self):
        return await self.state()

    async def command(self, closed=None, **others):
        world = self.world
        world.point(self.generation)
        self.reach("router", RouterFailure)
        if closed is False and any(each.role == "trial" for each in world.running):
            world.violations.append("the router opened during a trial")
        world.closed = world.closed if closed is None else closed
        world.point(self.generation)


class WorldJournal(Journal):
    def __init__(self, path, world):
        super().__init__(path)
        self._world, self._generation = world, world.generation

    def write(self, state, transition):
        self._world.point(self._generation)
        if self._world.disk_full:
            raise OSError(28, "No space left on device")
        super().write(state, transition)
        self._world.point(self._generation)

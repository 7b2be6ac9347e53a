"""A `World` whose engine has replicas. It notes each step that a client would notice."""

import time
from dataclasses import replace

from starlette.responses import Response

from gatekeeper.runtimes.base import Capabilities, Instance, Replicas, RuntimeUnreachable
from tests.support.simulated import engine_app
from tests.support.world import World, WorldRuntime


class ReplicatedWorld(World):
    def __init__(self, count):
        super().__init__()
        self.count = count
        self.pods = {}  # by name, the newest last
        self.is_held = False
        self.sound_starts = {}  # by model: how many more of its replicas will work
        self.broken = set()  # replicas' names
        self.hung = set()

    def new_runtime(self):
        return ReplicatedRuntime(self)

    def create(self, role, recipe, made_by=None, spare=None):
        engine = super().create(role, recipe, made_by, spare)
        if role == "lane" and not self.pods:
            self.fill()
        return engine

    def fill(self):
        while len(self.pods) < self.count:
            name, engine = f"engine{next(self._ids)}", self.occupant
            url, model = f"{self.url}/{name}", engine.recipe.args.model
            self.pods[name] = Instance(
                name, "lane", url, engine.recipe, True, time.time(), replica_of=engine.id
            )
            self.sound_starts[model] = self.sound_starts.get(model, 1000) - 1
            self.broken |= {name} if self.sound_starts[model] < 0 else set()
            if not self.listed and self.is_held:
                self.violations.append("a replica got clients before it was verified")

    def remove(self, name):
        pod, others = self.pods.pop(name), {e.url for e in self.pods.values() if e.running}
        is_needed = not (others & set(self.listed) or name in self.hung)
        self.hung.discard(name)
        if pod.url in self.listed or is_needed or self.closed:
            self.violations.append("a replica was stopped that clients used, or that they needed")

    def tick(self):
        if any(self.pods[name].url in self.listed for name in self.broken & self.pods.keys()):
            self.violations.append("a broken replica got clients")
        super().tick()

    @property
    def models(self):
        return [pod.recipe.args.model for pod in self.pods.values()]

    def _find(self, name):
        return (
            self.pods.get(name) or self.engines.get(name)
            if name
            else next(iter(self.pods.values()))
        )

    def _is_stuck(self, engine):
        return super()._is_stuck(engine) or (engine and engine.id in self.hung)

    def _app(self, engine):
        if not engine:
            return Response(status_code=503)
        model, broken = engine.recipe.args.model, engine.id in self.broken
        if (key := (model, broken, engine.id in self.hung)) not in self._apps:
            self._apps[key] = engine_app(model, *["--sim-fault", "server_error"] * broken)
        return self._apps[key]


class ReplicatedRuntime(WorldRuntime):
    capabilities = Capabilities(local=False)

    def __init__(self, world):
        super().__init__(world)
        self.replicas = WorldReplicas(world, self._act)

    def _act(self, verb, name, work):
        self.world.point(self.generation)
        result = work()
        self.world.point(self.generation)
        return result

    async def observe(self):
        def with_pods(engine):
            pods = reversed(self.world.pods.values())
            own = {pod.id: pod.url for pod in pods if pod.replica_of == engine.id}
            is_whole = engine.role == "trial" or len(own) == len(self.world.pods)
            return replace(engine, replicas=own, running=is_whole, is_mid_roll=self.world.is_held)

        return [with_pods(each) for each in await super().observe()]

    async def park(self, name):
        self.world.violations.append("all replicas were stopped")


class WorldReplicas(Replicas):
    def __init__(self, world, act):
        self.world, self._act = world, lambda work: act(None, None, work)

    async def observe(self):
        if self.world.outages["runtime"]:
            raise RuntimeUnreachable("The runtime is away.")
        return list(reversed(self.world.pods.values()))

    async def require_changeable(self):
        pass

    async def take_out(self, replica_id):
        def work():
            self.world.is_held = True
            self.world.remove(replica_id)

        self._act(work)

    async def has_empty_place(self):
        return len(self.world.pods) < self.world.count

    async def replace(self, leaving, engine_id, recipe, run_id):
        def work(world=self.world):
            world.is_held = True
            world.change(world.occupant.id, role="retired")
            world.change(engine_id, role="lane")
            engine = world.occupant or world.create("lane", recipe, run_id)
            if leaving:
                world.remove(leaving)
            world.fill()
            return engine.id

        return self._act(work)

    async def restart(self, replica_id):
        self._act(lambda: (self.world.remove(replica_id), self.world.fill()))

    async def release(self):
        def work():
            self.world.fill()
            self.world.is_held = False

        self._act(work)

    async def are_held(self):
        return self.world.is_held

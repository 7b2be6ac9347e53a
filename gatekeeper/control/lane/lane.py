"""The parts of one lane, which every step of a run works with. Nothing here is of one run."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from gatekeeper.config.lane import LaneConfig, SpareConfig
from gatekeeper.control.lane.bypass import BypassDetector
from gatekeeper.control.lane.gpu_locks import GpuLocks
from gatekeeper.control.lane.journal import Journal
from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.router_client import RouterClient
from gatekeeper.control.lane.traffic import ClientTraffic
from gatekeeper.host.files import EngineFiles
from gatekeeper.host.gpus import Gpu, GpuReader
from gatekeeper.recipes.engine_args import EngineArgs
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.recipes.redaction import Redactor
from gatekeeper.records.health import Symptom
from gatekeeper.records.runs import EngineSummary
from gatekeeper.runtimes.base import Instance, Replicas, Runtime
from gatekeeper.store.store import Store
from gates.client.endpoint import Endpoint
from gates.common.shell import script_position
from gates.sandbox import NoSandbox, Sandbox

SandboxFinder = Callable[[list[str]], Awaitable[Sandbox | NoSandbox]]  # given the programs needed


@dataclass(frozen=True)
class Lane:
    name: str
    config: LaneConfig
    home: Path  # the config's folder, where relative paths start
    folder: Path  # its own state
    runtime: Runtime
    router: RouterClient
    journal: Journal
    store: Store
    redactor: Redactor
    read_gpus: GpuReader
    gpu_locks: GpuLocks
    find_sandbox: SandboxFinder | None = None  # None where the config has none
    spare: Runtime | None = None
    # Those that have left the config while an engine may still run on them.
    former_spares: list[tuple[SpareConfig, Runtime]] = field(default_factory=list)
    bypass: BypassDetector = field(default_factory=BypassDetector)
    symptoms: list[Symptom] = field(default_factory=list)  # that its live traffic shows now
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # held by whoever may change it

    def __post_init__(self) -> None:
        self.point_at_engine()

    @property
    def engine_url(self) -> str:
        """Returns where its engine is, which stays so until one answers at an edited address."""
        return self.journal.state.engine_url or self.config.engine_url

    @property
    def replicas(self) -> Replicas:
        assert self.runtime.replicas, "only an engine with several replicas is rolled"
        return self.runtime.replicas

    @cached_property
    def traffic(self) -> ClientTraffic:
        return ClientTraffic(self.router)

    def point_at_engine(self) -> None:
        self.runtime.engine_url = self.router.engine_url = self.engine_url

    def key(self, recipe: Recipe) -> str | None:
        return self.config.engine_key or recipe.api_key

    def direct(self, recipe: Recipe, url: str | None = None) -> Endpoint:
        """Connects to an engine past the router."""
        url, chats = url or self.engine_url, self.bypass.own_chats
        return Endpoint(url, self.key(recipe), chats=chats, profile=recipe.profile)

    def routed(self, recipe: Recipe) -> Endpoint:
        """Connects through the router, which lets it pass even while it is closed."""
        url, headers = self.router.url, self.router.probe_headers
        return Endpoint(url, self.key(recipe), headers, profile=recipe.profile)

    async def look_for_bypass(self) -> str | None:
        """Compares the counters now, and returns the warning if clients bypass the router."""
        async with self.direct(self.journal.baseline.recipe) as engine:
            await self.bypass.look(self.router, engine)
        return self.bypass.warning(self.router.url)

    def claimed_gpus(self) -> list[Gpu]:
        """Reads the GPUs that it holds, or else all, so as not to see another lane's swap."""
        gpus, claimed = self.read_gpus(), self.gpu_locks.claimed_by(self.name)
        return [gpu for gpu in gpus if gpu.uuid in claimed] or gpus

    def files_of(self, recipe: Recipe) -> EngineFiles | None:
        """Finds an engine's files, unless they are out of sight, as from inside a container."""
        if not self.runtime.capabilities.local:
            return None
        known = EngineFiles(self.journal.baseline.recipe, self.home).bind_sources
        return EngineFiles(recipe, self.home) if all(map(os.path.exists, known)) else None

    def scripts_of(self, recipe: Recipe) -> list[str]:
        """Returns the shell scripts that an engine's command has, or runs from files in sight."""
        files, inline = self.files_of(recipe), script_position(recipe.argv)
        scripts = files.scripts() if files else []
        return scripts if inline is None else [recipe.argv[inline], *scripts]

    def arguments_of(self, recipe: Recipe, log: str = "") -> list[EngineArgs]:
        """Returns its command's arguments, and those that vLLM logged or else its scripts give."""
        if logged := recipe.profile.logged_arguments(log):
            words = [f"--{name}={value}" for name, value in logged.items() if value is not None]
            return [recipe.args, EngineArgs(["vllm", "serve", *words], {})]
        scripts = self.scripts_of(recipe)
        return [recipe.args, *(EngineArgs(["sh", "-c", each], recipe.env) for each in scripts)]

    async def find(self, instance_id: str | None) -> Instance | None:
        return next((each for each in await self.runtime.observe() if each.id == instance_id), None)

    async def occupant(self) -> Instance | None:
        """Returns whatever is in the lane's place, running or not."""
        return next((each for each in await self.runtime.observe() if each.role == "lane"), None)

    def describe(self, name: str, recipe: Recipe) -> EngineSummary:
        """Returns a baseline or a candidate as the API shows it, with its secrets masked."""
        shown = self.redactor.recipe(recipe)
        return EngineSummary(name=name, model=shown.args.model, sha256=recipe.sha256, recipe=shown)

    def describe_baseline(self) -> EngineSummary:
        return self.describe(self.journal.baseline.name, self.journal.baseline.recipe)

    def accept(self, occupant: Instance) -> bool:
        """Takes what is in the lane's place as the baseline. True if someone else changed it."""
        known, recipe = self.journal.state.baseline, occupant.recipe
        found = EngineRecord(id=occupant.id, name=_name(recipe, self.name), recipe=recipe)
        if known is None:
            self.journal.adopt(found)
        elif occupant.is_mid_roll and known.id != occupant.id:
            return False  # it is a job's own, which could not be undone yet
        elif known.id != occupant.id and not known.recipe.is_same_engine(recipe):
            self.journal.accept_outside_change(found)
            return True
        elif (same := known.running_as(occupant)) != known:
            self.journal.update_baseline(same)
        return False


def _name(recipe: Recipe, fallback: str) -> str:
    model = recipe.args.model or fallback
    return Path(model).name if model.startswith(("/", ".")) else model

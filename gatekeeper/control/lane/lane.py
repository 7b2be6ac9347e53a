"""The parts of one lane, which every step of a run works with."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path

from gatekeeper.config.lane import LaneConfig
from gatekeeper.control.lane.journal import Journal, Served
from gatekeeper.control.lane.router_client import RouterClient
from gatekeeper.host.gpus import Gpu, GpuReader
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runs import Contender, now
from gatekeeper.runtimes.base import Instance, Runtime
from gatekeeper.secrets import Redactor
from gatekeeper.store.store import Store
from gates.client.endpoint import Endpoint
from gates.results import Verdict
from gates.sandbox import NoSandbox, Sandbox


class Stop(Exception):
    """Ends a run early, with its verdict and the reason."""

    def __init__(self, verdict: Verdict, reason: str) -> None:
        super().__init__(reason)
        self.verdict = verdict


@dataclass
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
    conditions: str = ""  # a digest of what measurements depend on, as of the latest preflight
    sandbox: Sandbox | NoSandbox = field(default_factory=NoSandbox)  # as of that too
    claimed: set[str] = field(default_factory=set)  # the GPUs that its latest run may use
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # held by whoever may change it

    def key(self, recipe: Recipe) -> str | None:
        return self.config.engine_key or recipe.api_key

    def direct(self, recipe: Recipe, url: str | None = None) -> Endpoint:
        return Endpoint(url or self.config.engine_url, self.key(recipe))

    def routed(self, recipe: Recipe) -> Endpoint:
        """Passes through the router even while it is closed."""
        return Endpoint(self.router.url, self.key(recipe), self.router.probe_headers)

    def claimed_gpus(self) -> list[Gpu]:
        """Another lane's swap on other GPUs must not pass for this one's memory being freed."""
        gpus = self.read_gpus()
        return [gpu for gpu in gpus if gpu.uuid in self.claimed] or gpus

    async def find(self, instance_id: str | None) -> Instance | None:
        return next((each for each in await self.runtime.observe() if each.id == instance_id), None)

    async def occupant(self) -> Instance | None:
        """Whatever is in the lane's place, running or not."""
        return next((each for each in await self.runtime.observe() if each.role == "lane"), None)

    def contender(self, name: str, recipe: Recipe) -> Contender:
        shown = self.redactor.recipe(recipe)
        return Contender(name=name, model=shown.args.model, sha256=recipe.sha256, recipe=shown)

    def keep(self, occupant: Instance) -> bool:
        """Takes what is in the lane's place as the baseline. True if someone else changed it."""
        known = self.journal.state.baseline
        found = Served(
            id=occupant.id, name=_name(occupant.recipe, self.name), recipe=occupant.recipe
        )
        if known is None:
            self.journal.write(baseline=found)
        elif known.id != occupant.id and known.recipe.sha256 != occupant.recipe.sha256:
            self.journal.write_if_possible(**self.journal.succeeded_by(found), changed_at=now())
            return True
        elif (same := known.running_as(occupant)) != known:
            self.journal.write_if_possible(baseline=same)
        return False


def _name(recipe: Recipe, fallback: str) -> str:
    model = recipe.args.model or fallback
    return Path(model).name if model.startswith(("/", ".")) else model

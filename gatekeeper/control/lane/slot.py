"""A slot is where engines run: the lane's own place, or a spare."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.host.gpus import Gpu
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import Instance, Runtime


@dataclass(frozen=True)
class Cards:
    """How a slot's GPUs compare with those that the baseline serves on."""

    hardware: list[str] = field(default_factory=list)  # empty if they are those very ones
    are_shared: bool = False  # with the baseline, which goes on serving
    differ: bool = False  # in kind, or may


class Slot(ABC):
    closes_lane: bool  # a trial here takes the baseline's place

    def __init__(self, lane: Lane, runtime: Runtime) -> None:
        self.lane = lane
        self.runtime = runtime

    def read_gpus(self) -> list[Gpu]:
        return self.lane.read_gpus() if self.runtime.capabilities.local else []

    async def find(self, instance_id: str | None) -> Instance | None:
        return next((each for each in await self.runtime.observe() if each.id == instance_id), None)

    @abstractmethod
    async def start(self, reporter: Reporter, recipe: Recipe, run_id: str) -> Instance:
        """Starts an engine that no client can reach."""

    @abstractmethod
    async def clear(self, reporter: Reporter) -> None:
        """Makes room for the next engine."""

    # The lane's own place has nothing to do in the rest.

    async def prepare(self, reporter: Reporter, recipe: Recipe) -> Recipe:
        """Gives the slot what a recipe needs, and returns the recipe to start here."""
        return recipe

    async def read_cards(self, reporter: Reporter) -> Cards:
        return Cards()

    async def require_private(self, engine: Instance) -> None:
        """Ends the run if other machines can use an engine here without a key."""
        return

    async def serve_clients(
        self, reporter: Reporter, incoming: EngineRecord, run_id: str, trial: Instance | None = None
    ) -> None:
        """Has `incoming` answer from here while the lane is closed. It may run as `trial`."""
        return

    async def release(self, reporter: Reporter) -> None:
        """Removes what a job has left here, once the lane is settled."""
        return

"""The lane's own place, as a slot."""

from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.converge import vacate
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.lane.slot import Slot
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import Instance


class LaneSlot(Slot):
    closes_lane = True

    def __init__(self, lane: Lane) -> None:
        super().__init__(lane, lane.runtime)

    async def start(self, reporter: Reporter, recipe: Recipe, run_id: str) -> Instance:
        return await self.runtime.launch(recipe, run_id)

    async def clear(self, reporter: Reporter) -> None:
        """Removes the last trial, and sees the baseline's stop through."""
        if not await vacate(self.lane, reporter):
            reason = "The baseline's GPU memory was not freed, so no trial could be fair."
            raise Stop("error", reason)

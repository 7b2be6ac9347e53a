"""Lanes that share a GPU take turns, since one's swap would spoil the other's measurements."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from gatekeeper.control.candidates import intake
from gatekeeper.control.candidates.feasibility import lane_gpus
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.run.recorder import Recorder
from gatekeeper.host.gpus import Gpu
from gatekeeper.recipes.candidate import Candidate
from gates.common.errors import InputError


class Turns:
    def __init__(self) -> None:
        self.claims: dict[str, set[str]] = {}  # each lane's GPUs; the first to ask goes first
        self.give_way: dict[str, Callable[[str], None]] = {}


class Turn:
    """One lane's place in the line."""

    def __init__(self, lane: Lane, turns: Turns, give_way: Callable[[str], None]) -> None:
        turns.give_way[lane.name] = give_way
        self._lane = lane
        self._turns = turns
        self._gpus: list[Gpu] = []
        self._told: tuple[str, str] | None = None

    async def look_for_gpus(self) -> None:
        self._gpus = await asyncio.to_thread(self._lane.read_gpus)

    def ask(self, record: Recorder) -> bool:
        """A rollback waits for nobody: it mends production."""
        if record.run.kind == "rollback":
            self.seize()
            return True
        lane, claims, wanted = self._lane, self._turns.claims, self._wanted(record.order.candidate)
        if claims.get(lane.name) != wanted:
            self.end()
            claims[lane.name] = lane.claimed = wanted
        first = next(name for name, gpus in claims.items() if name == lane.name or gpus & wanted)
        if first != lane.name and self._told != (record.run.id, first):
            self._told = record.run.id, first
            record.note(f"Waiting for the lane {first}, which shares a GPU.")
        return first == lane.name

    def seize(self) -> None:
        self.end()
        self._lane.claimed = self._wanted(None)
        for name, gpus in self._turns.claims.items():
            if gpus & self._lane.claimed:  # what it measured from here on would be wrong
                self._turns.give_way[name](
                    f"The lane {self._lane.name} needed a GPU that they share."
                )
        self._turns.claims = {self._lane.name: self._lane.claimed} | self._turns.claims

    def end(self) -> None:
        self._turns.claims.pop(self._lane.name, None)

    def _wanted(self, candidate: Candidate | None) -> set[str]:
        lane = self._lane
        if lane.config.gpus:
            by_index = {str(index): gpu.uuid for index, gpu in enumerate(self._gpus)}
            return {by_index.get(name, name) for name in lane.config.gpus}
        recipes = [lane.journal.baseline.recipe]
        with suppress(InputError):  # its run will say what is wrong
            recipes += [intake.draft(lane, candidate)[1]] if candidate and self._gpus else []
        return {gpu.uuid for recipe in recipes for gpu in lane_gpus(recipe, self._gpus)}

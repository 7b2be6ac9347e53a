"""Works out which GPUs a lane's next run needs, and asks for them."""

import asyncio
from contextlib import suppress

from gatekeeper.control.candidates import intake
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.run.recorder import Recorder
from gatekeeper.host.gpus import Gpu, visible_gpus
from gatekeeper.recipes.candidate import Candidate
from gates.common.errors import InputError


class GpuClaim:
    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self._gpus: list[Gpu] = []
        self._announced: tuple[str, str] | None = None  # a run, and the lane that it waits for

    async def look_for_gpus(self) -> None:
        self._gpus = await asyncio.to_thread(self._lane.read_gpus)

    def request(self, record: Recorder) -> bool:
        """Tells whether that run may start. A rollback waits for nobody."""
        if record.run.kind == "rollback":
            self.seize()
            return True
        lane = self._lane
        other = lane.gpu_locks.request(lane.name, self._needed(record.request.candidate))
        if other and self._announced != (record.run.id, other):
            self._announced = record.run.id, other
            record.note(f"Waiting for the lane {other}, which shares a GPU.")
        return other is None

    def seize(self) -> None:
        self._lane.gpu_locks.seize(self._lane.name, self._needed(None))

    def release(self) -> None:
        self._lane.gpu_locks.release(self._lane.name)

    def _needed(self, candidate: Candidate | None) -> set[str]:
        lane = self._lane
        if lane.config.gpus:
            by_index = {str(index): gpu.uuid for index, gpu in enumerate(self._gpus)}
            return {by_index.get(name, name) for name in lane.config.gpus}
        recipes = [lane.journal.baseline.recipe]
        if candidate and self._gpus:
            with suppress(InputError):  # its run will say what is wrong
                recipes.append(intake.draft(lane, candidate)[1])
        return {gpu.uuid for recipe in recipes for gpu in visible_gpus(recipe, self._gpus)}

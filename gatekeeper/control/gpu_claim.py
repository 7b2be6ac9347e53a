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
            self._lane.gpu_locks.seize(self._lane.name, self._needed_for(record))
            return True
        lane = self._lane
        other = lane.gpu_locks.request(lane.name, self._needed_for(record))
        if other and self._announced != (record.run.id, other):
            self._announced = record.run.id, other
            record.note(f"Waiting for the lane {other}, which shares a GPU.")
        return other is None

    def seize(self) -> None:
        spare = self._of_the_spare() if self._lane.journal.state.on_spare else set()
        self._lane.gpu_locks.seize(self._lane.name, self._needed(None) | spare)

    def release(self) -> None:
        """Lets go of all but a spare that still serves in the lane's stead."""
        lane = self._lane
        if lane.journal.state.on_spare and lane.journal.state.degraded:
            lane.gpu_locks.request(lane.name, self._of_the_spare())
        else:
            lane.gpu_locks.release(lane.name)

    def _needed_for(self, record: Recorder) -> set[str]:
        own, config = self._needed(record.request.candidate), self._lane.config
        if not record.run.spare:
            return own
        if record.run.kind == "canary" and config.promotion == "manual":
            return self._of_the_spare()
        return own | self._of_the_spare()

    def _of_the_spare(self) -> set[str]:
        if not (spare := self._lane.config.spare):
            return set()
        if machine := spare.address or spare.node:
            return {f"the spare {machine}"}
        return self._named(spare.gpus) or {"the spare here", *self._needed(None)}

    def _named(self, gpus: list[str]) -> set[str]:
        by_index = {str(index): gpu.uuid for index, gpu in enumerate(self._gpus)}
        return {by_index.get(name, name) for name in gpus}

    def _needed(self, candidate: Candidate | None) -> set[str]:
        lane = self._lane
        if lane.config.gpus:
            return self._named(lane.config.gpus)
        recipes = [lane.journal.baseline.recipe]
        if candidate and self._gpus:
            with suppress(InputError):  # its run will say what is wrong
                recipes.append(intake.draft(lane, candidate)[1])
        return {gpu.uuid for recipe in recipes for gpu in visible_gpus(recipe, self._gpus)}

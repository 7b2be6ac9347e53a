"""Works out which GPUs a lane's next job needs, and asks for them."""

import asyncio
from contextlib import suppress

from gatekeeper.control.candidates import intake
from gatekeeper.control.jobs.job import Job
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.spares.spares import Spares
from gatekeeper.host.gpus import Gpu, visible_gpus
from gatekeeper.recipes.candidate import Candidate
from gates.common.errors import InputError


class GpuClaim:
    def __init__(self, lane: Lane, spares: Spares) -> None:
        self._lane, self._spares = lane, spares
        self._gpus: list[Gpu] = []
        self._announced: tuple[str, str] | None = None  # a job, and what it waits for

    async def look_for_gpus(self) -> None:
        self._gpus = await asyncio.to_thread(self._lane.read_gpus)

    def request(self, job: Job) -> bool:
        """Tells whether that job may start. An urgent one waits for nobody."""
        lane = self._lane
        if job.is_urgent:
            lane.gpu_locks.seize(lane.name, self._needed_for(job) | self._still_held())
            return True
        if self._spares.are_busy:
            awaited = "the spare to be cleared"
        elif other := lane.gpu_locks.request(lane.name, self._needed_for(job)):
            awaited = f"the lane {other}, which shares a GPU"
        else:
            return True
        if self._announced != (job.id, awaited):
            self._announced = job.id, awaited
            job.note(f"Waiting for {awaited}.")
        return False

    def seize(self) -> None:
        self._lane.gpu_locks.seize(self._lane.name, self._own() | self._still_held())

    def release(self) -> None:
        """Lets go of all but a spare that still answers clients."""
        if held := self._still_held():
            self._lane.gpu_locks.keep_only(self._lane.name, held)
        else:
            self._lane.gpu_locks.release(self._lane.name)

    def _still_held(self) -> set[str]:
        return self._of_the_spare() if self._spares.are_busy else set()

    def _needed_for(self, job: Job) -> set[str]:
        own = self._own(*job.order.candidates.values())
        if job.slot.closes_lane:
            return own
        if job.kind == "canary" and job.afterwards != "promote":
            return self._of_the_spare()
        return own | self._of_the_spare()

    def _of_the_spare(self) -> set[str]:
        if not (spare := self._lane.config.spare):
            return set()
        if machine := spare.address or spare.node:
            return {f"the spare {machine}"}
        return self._named(spare.gpus) or {"the spare here", *self._own()}

    def _named(self, gpus: list[str]) -> set[str]:
        by_index = {str(index): gpu.uuid for index, gpu in enumerate(self._gpus)}
        return {by_index.get(name, name) for name in gpus}

    def _own(self, *candidates: Candidate) -> set[str]:
        lane = self._lane
        if lane.config.gpus:
            return self._named(lane.config.gpus)
        recipes = [lane.journal.baseline.recipe]
        for candidate in candidates if self._gpus else ():
            with suppress(InputError):  # its run will say what is wrong
                recipes.append(intake.draft(lane, candidate)[1])
        return {gpu.uuid for recipe in recipes for gpu in visible_gpus(recipe, self._gpus)}

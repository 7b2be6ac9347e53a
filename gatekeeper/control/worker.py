"""Starts and stops what one lane needs: its queue, its executor, its monitor and recovery."""

import asyncio
import logging
from contextlib import suppress

from gatekeeper.control import recovery
from gatekeeper.control.captured.evidence import prune_evidence
from gatekeeper.control.errors import EXPECTED
from gatekeeper.control.executor import Executor
from gatekeeper.control.jobs.queue import Announce, JobQueue
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.monitor import incidents
from gatekeeper.control.monitor.monitor import Monitor
from gatekeeper.control.monitor.router import keep_router
from gatekeeper.control.run.recipes import prune_recipes

log = logging.getLogger(__name__)


class Worker:
    def __init__(
        self, lane: Lane, announce: Announce, announce_incident: incidents.Announce
    ) -> None:
        self.lane = lane
        self.queue = JobQueue(lane, announce)
        self.monitor = Monitor(self.queue, announce_incident)
        self.waits_for = "Its runtime does not answer."  # while it is not adopted
        self._adopting: asyncio.Task[None] | None = None
        lane.gpu_locks.register(lane.name, self._give_way)
        for engine in filter(None, [lane.journal.state.baseline, *lane.journal.state.history]):
            lane.redactor.learn(engine.recipe)

    @property
    def is_adopted(self) -> bool:
        return self.lane.journal.state.baseline is not None

    async def start(self, alone: bool = True) -> None:
        """Picks up what the last controller left. Raises if a new lane cannot be adopted.

        Unless it is `alone`, a new lane whose runtime hangs is left for `work` to adopt.
        """
        lane, state = self.lane, self.lane.journal.state
        await recovery.load_jobs(self.queue)
        await self.queue.gpus.look_for_gpus()
        if state.intent or self.queue.spares.are_busy:
            self.queue.gpus.seize()
        elif not state.baseline and (alone or await recovery.runtime_answers(lane)):
            await recovery.adopt(lane)

    async def work(self) -> None:
        """Settles what the last controller left, and then performs jobs until it is stopped.

        That is not done in `start`, where a runtime that hangs would hold up the other lanes.
        """
        await self._await_adoption()
        if not self.is_adopted:
            return
        queue = self.queue
        upkeep = [*map(asyncio.create_task, (keep_router(self.lane), queue.spares.keep_clear()))]
        try:
            async with self.lane.lock:
                await recovery.resume(queue, self.monitor)
            upkeep += map(asyncio.create_task, (self.monitor.run(), queue.keep_dropping_refused()))
            await Executor(queue, self.monitor).run()
        finally:
            for task in upkeep:
                task.cancel()

    def stop(self) -> None:
        """Makes `work` return once the lane is settled. Queued jobs wait for the next start."""
        self.queue.close()
        if self._adopting:
            self._adopting.cancel()

    async def prune(self) -> None:
        runs = [record.run for record in self.queue.records]
        self.queue.files.prune_policies({run.policy.sha256 for run in runs if run.policy})
        await prune_recipes(self.lane, {name for run in runs for name in (run.id, run.parent)})
        await asyncio.to_thread(prune_evidence, self.lane.folder)

    async def _await_adoption(self) -> None:
        while not (self.is_adopted or self.queue.is_closed):
            log.error("%s is not served yet. %s", self.lane.name, self.waits_for)
            self._adopting = asyncio.create_task(self._try_adopting())
            await asyncio.wait([self._adopting])
            with suppress(asyncio.CancelledError):
                self._adopting.result()

    async def _try_adopting(self) -> None:
        try:
            await recovery.adopt(self.lane)
        except EXPECTED as failure:
            self.waits_for = str(failure)
            await asyncio.sleep(self.lane.config.heartbeat)

    def _give_way(self, reason: str) -> None:
        """Ends a job that measures, for another lane that needs a GPU that they share."""
        if (job := self.queue.running) and job.kind in ("canary", "check"):
            job.interrupt(reason)

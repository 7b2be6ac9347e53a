"""Performs a lane's jobs one at a time, and settles the lane after each."""

import asyncio
from contextlib import ExitStack, suppress

from gatekeeper.control.flows.canary import canary
from gatekeeper.control.flows.check import check
from gatekeeper.control.flows.promotion import promotion
from gatekeeper.control.flows.rollback import rollback
from gatekeeper.control.flows.tags import point_tag
from gatekeeper.control.jobs.job import Interrupted, Job, WindowClosed
from gatekeeper.control.jobs.queue import JobQueue
from gatekeeper.control.lane.settle import settle
from gatekeeper.control.monitor.monitor import Monitor
from gatekeeper.records.runs import now

FLOWS = {"canary": canary, "check": check, "promotion": promotion, "rollback": rollback}
POLL_SECONDS = 1  # for maintenance windows, and for other lanes' GPUs


class Executor:
    def __init__(self, queue: JobQueue, monitor: Monitor) -> None:
        self._lane, self._queue, self._monitor = queue.lane, queue, monitor
        self._releasing: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        """Returns once the queue is closed and the lane is settled."""
        queue = self._queue
        while True:
            queue.changed.clear()
            async with self._lane.lock:
                if queue.is_closed:
                    return
                if job := queue.take():
                    await self._perform(job)
                    continue
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await queue.changed.wait()

    async def _perform(self, job: Job) -> None:
        for record in job.members:
            record.run.started_at = now()
        job.phase("preflight")
        await self._follow(job)
        outcome = await settle(self._lane, job)
        if any(each.run.outcome not in (None, "untouched") for each in job.members):
            self._monitor.reset()
        await self._release_slot(job)
        for record in job.records:
            await point_tag(self._lane, record, outcome)
        await self._monitor.after_job()
        self._queue.finish(job, outcome)
        if job.needs_gpus:
            self._queue.gpus.release()
        await self._monitor.watch(verified=outcome in ("restored", "promoted"))

    async def _release_slot(self, job: Job) -> None:
        """A rollback or a recovery does not wait for a spare that is slow to be cleared."""
        releasing = asyncio.create_task(job.slot.release(job))
        self._releasing.add(releasing)
        releasing.add_done_callback(self._releasing.discard)
        while not (await asyncio.wait([releasing], timeout=POLL_SECONDS))[0]:
            if self._queue.is_in_a_hurry:
                return
        releasing.result()

    async def _follow(self, job: Job) -> None:
        """Takes the job's steps. A run that they leave with no verdict is queued again."""
        try:
            await job.follow(self._steps(job))
        except WindowClosed:
            if not job.undecided:
                job.end_early("aborted", "The maintenance window has closed.")
        except Interrupted as interruption:
            if not job.outlives_controller or await job.refusal():
                job.end_with(interruption)
        except Exception as error:
            job.end_with(error)

    async def _steps(self, job: Job) -> None:
        await self._monitor.before_job()
        with ExitStack() as stack:
            if job.runs_on_the_host:  # a harness sends requests that we cannot count
                stack.enter_context(self._lane.bypass.own_others.one_more())
            await FLOWS[job.kind](job)

"""A lane's jobs: which are admitted, which goes next, and how one is cancelled."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress

from gatekeeper.control.errors import Conflict, LaneDegraded
from gatekeeper.control.jobs.files import JobFiles
from gatekeeper.control.jobs.gpu_claim import GpuClaim
from gatekeeper.control.jobs.job import Job
from gatekeeper.control.jobs.order import Order
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.lane_slot import LaneSlot
from gatekeeper.control.run.recorder import Progress, Recorder
from gatekeeper.control.spares.spares import Spares
from gatekeeper.records.runs import Outcome, Run
from gatekeeper.store.database import StoreUnavailable
from gates.policy import Policy

log = logging.getLogger(__name__)

MAX_QUEUE = 100  # runs

# Called with a lane's name, the run that has ended (a recovery has none), and why it is degraded.
Announce = Callable[[str, Run | None, str | None], None]


class JobQueue:
    def __init__(self, lane: Lane, announce: Announce) -> None:
        self.lane = lane
        self.files = JobFiles(lane)
        self.spares = Spares(lane)
        self.gpus = GpuClaim(lane, self.spares)
        self.waiting: list[Job] = []
        self.running: Job | None = None
        self.is_closed = False  # the controller is stopping
        self.recoveries = 0  # that wait for the running job to end
        self.changed = asyncio.Event()
        self._job_ended = asyncio.Event()
        self._announce = announce

    @property
    def jobs(self) -> list[Job]:
        return [*filter(None, [self.running]), *self.waiting]

    @property
    def records(self) -> list[Recorder]:
        return [record for job in self.jobs for record in job.members]

    @property
    def waiting_runs(self) -> list[Run]:
        return [record.run for job in self.waiting for record in job.members]

    @property
    def is_in_a_hurry(self) -> bool:
        return bool(self.recoveries) or any(job.is_urgent for job in self.waiting)

    def announce(self, run: Run | None) -> None:
        degraded = self.lane.journal.state.degraded
        self._announce(self.lane.name, run, degraded.reason if degraded else None)

    # Coming in.

    def build(self, order: Order, policy: Policy | None, progress: Mapping[str, Progress]) -> Job:
        """Makes an order's job, and chooses its slot."""
        records = [
            Recorder(
                self.lane,
                progress.get(run.id) or Progress(run=run),
                self.files.save_progress,
                order.candidates.get(run.id),
                order.cause,
            )
            for run in order.runs
        ]
        spare = self.spares.configured if records[0].run.spare else None
        return Job(order, records, spare or LaneSlot(self.lane), policy, self.announce)

    async def submit(self, orders: list[Order], policy: Policy | None = None) -> list[Run]:
        """Queues a job for each of the orders, or for none."""
        jobs = [self.build(order, policy, {}) for order in orders]
        for job in jobs:
            if refusal := await job.refusal():
                raise Conflict(refusal)
        # Nothing is awaited from here on, so that two requests cannot both be let through.
        runs = [run for order in orders for run in order.runs]
        outdone = self._outdone_by(orders[0])
        self._require_room(runs, outdone)
        for job in jobs:
            not_before = job.not_before()
            for run in job.order.runs:
                run.not_before = not_before
        self.files.save(orders)
        for job in jobs:
            self.add(job)
            for record in job.records:
                record.queued()
        if outdone:
            outdone.end_early("aborted", "A forced rollback has taken its place.")
            if outdone is not self.running:
                self.finish(outdone, "untouched")
        if self.running and jobs[0].is_urgent:
            who = "The watch" if orders[0].cause else "An operator"
            self.running.interrupt(f"{who} is rolling the lane back.")
        return runs

    def add(self, job: Job) -> None:
        self.waiting.append(job)
        self.waiting.sort(key=lambda each: (not each.is_urgent, each.records[0].run.created_at))
        self.changed.set()

    def follower_of(self, canary: Run) -> str | None:
        """Says so if a canary is already being promoted or retried."""
        for run in (record.run for record in self.records):
            if run.kind == "promotion" and run.parent == canary.id:
                return f"Run {canary.id} is already approved; its promotion is {run.id}."
            if run.retry_of == canary.id:
                return f"Run {canary.id} is already being retried, as {run.id}."
        return None

    def _outdone_by(self, order: Order) -> Job | None:
        """Returns a rollback that may wait for replies, which a forced one replaces."""
        intent = self.lane.journal.state.intent
        for job in self.jobs if order.force else ():
            is_armed = job is self.running and intent and intent.armed
            if job.is_urgent and job.undecided and not (job.order.force or is_armed):
                return job
        return None

    def _require_room(self, runs: list[Run], outdone: Job | None) -> None:
        new, lane = runs[0], self.lane
        rivals = [job for job in self.jobs if job is not outdone]
        for other in (record.run for job in rivals for record in job.undecided):
            if _purpose(new) and _purpose(new) == _purpose(other):
                what = "retry" if new.retry_of else new.kind
                raise Conflict(f"Such a {what} is already under way: {other.id}.")
        if new.kind == "rollback":
            return
        if degraded := lane.journal.state.degraded:
            fix = "Run `gatekeeper recover` or `gatekeeper rollback` first."
            raise LaneDegraded(f"The lane {lane.name} is degraded. {degraded.reason} {fix}")
        if len(self.waiting_runs) + len(runs) > MAX_QUEUE:
            raise Conflict(f"The queue has a limit of {MAX_QUEUE} runs. Cancel some.")

    # Taking turns.

    def take(self) -> Job | None:
        """Makes the first job that may start now the running one."""
        is_degraded, waits_for_gpus = self.lane.journal.state.degraded, False
        for job in self.waiting:
            not_before = job.not_before()
            for record in job.members:
                record.wait_until(not_before)
            if not_before or (is_degraded and not job.is_urgent):
                continue
            if job.needs_gpus and (waits_for_gpus or not self.gpus.request(job)):
                waits_for_gpus = True
                continue
            self.waiting.remove(job)
            self.running = job
            return job
        if not waits_for_gpus:
            self.gpus.release()
        return None

    def finish(self, job: Job, outcome: Outcome) -> None:
        """Finishes a job's runs that have a verdict. Any others go back into the queue."""
        if job is self.running:
            self.running = None
        elif job in self.waiting:
            self.waiting.remove(job)
        job.finish(outcome, [record for record in job.members if record.run.verdict])
        if job.members:
            job.phase("queued")
            self.add(job)
        self._job_ended.set()

    def close(self) -> None:
        """Interrupts the running job, unless it is the watch's rollback and has been armed."""
        self.is_closed, intent = True, self.lane.journal.state.intent
        if (job := self.running) and not (job.outlives_controller and intent and intent.armed):
            job.interrupt("The controller was asked to stop.")
        self.changed.set()

    # Going out early.

    def can_cancel(self, record: Recorder) -> bool:
        job, run = self._job_of(record), record.run
        if job is not self.running:
            return True
        if run.kept and run.phase != "rechecking":
            return not run.kept.ended
        return job.can_be_interrupted and (not run.verdict or job.promotes_itself)

    def cancel(self, record: Recorder, actor: str) -> None:
        """Cancels a run. Its whole job ends if it is under trial, or if no other run is left."""
        job, run, reason = self._job_of(record), record.run, f"Cancelled by {actor}."
        if run.kept and run.phase != "rechecking":
            run.kept.ended = True
            return
        if not self.can_cancel(record):
            if run.verdict == "aborted":  # a second click
                return
            if job.can_be_interrupted:
                raise Conflict(f"Run {run.id} already has its verdict. Wait for it to end.")
            fix = "Wait for it to end."
            raise Conflict(
                f"Run {run.id} is bringing the lane back, which is never abandoned. {fix}"
            )
        if job.order.cause:
            self.lane.journal.end_watch()  # or the watch would ask again
        record.conclude("aborted", reason)
        if job is not self.running:
            self.finish(job, "untouched")
        elif record is job.under_trial or not job.undecided:
            job.interrupt(reason)

    async def drop_refused(self) -> None:
        """Ends each job whose preconditions no longer hold, so that none waits in vain."""
        for job in self.jobs:
            with suppress(StoreUnavailable, OSError, Conflict):  # arming checks it again
                if not (refusal := await job.refusal()):
                    continue
                if job is self.running:
                    job.interrupt(refusal)
                elif job in self.waiting:
                    job.end_early("aborted", refusal)
                    self.finish(job, "untouched")

    async def keep_dropping_refused(self) -> None:
        while await self._job_ended.wait():
            self._job_ended.clear()
            try:
                await self.drop_refused()
            except Exception:
                log.exception("checking the jobs of %s broke", self.lane.name)

    def _job_of(self, record: Recorder) -> Job:
        return next(job for job in self.jobs if record in job.records)


def _purpose(run: Run) -> str | None:
    """Returns what no two jobs may be for at once: a rollback, or one canary's sequel."""
    return "rollback" if run.kind == "rollback" else run.parent or run.retry_of

"""Picks up what the last controller left of a lane, and recovers a lane on request."""

import asyncio
from contextlib import suppress

from gatekeeper.control.errors import Conflict, RouterFailure
from gatekeeper.control.flows.rollback import bring_back_previous
from gatekeeper.control.jobs.job import Job
from gatekeeper.control.jobs.migration import migrate_orders
from gatekeeper.control.jobs.order import Order
from gatekeeper.control.jobs.queue import JobQueue
from gatekeeper.control.lane.drain import close_router
from gatekeeper.control.lane.engine_url import follow_engine_url, move_to_engine_url
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.lane.settle import settle
from gatekeeper.control.monitor.monitor import Monitor
from gatekeeper.control.monitor.router import renew_router
from gatekeeper.control.run.recorder import Progress
from gatekeeper.records.runs import Outcome, Phase, Run
from gatekeeper.runtimes.base import RuntimeFailure

ANSWER_SECONDS = 3
LOST = "Its job's files are lost from the state folder, or damaged."


class _RecoveryReporter(Reporter):
    """Keeps its steps for the lane's view, since a recovery is no run."""

    def __init__(self, lane: Lane, steps: list[str]) -> None:
        super().__init__(lane)
        self._steps = steps

    def note(self, text: str) -> None:
        super().note(text)
        self._steps.append(self._lane.redactor.text(text))

    def phase(self, phase: Phase) -> None:
        starting = "Waiting for the baseline to start, after any stop that is due."
        self.note("Verifying the baseline." if phase == "verifying" else starting)


async def load_jobs(queue: JobQueue) -> None:
    """Queues the jobs that were waiting, and ends those under way but the one that has the lane."""
    lane = queue.lane
    orders, progress = _read_files(queue)
    known = {run.id for order in orders for run in order.runs}
    ended = {run.id: run for run in await lane.store.finished([*known, *progress])}
    for run_id, each in progress.items():
        if each.run.phase == "done" and run_id not in ended:
            queue.announce(each.run)  # the last controller may not have come to that
    progress |= {run_id: Progress(run=run) for run_id, run in ended.items()}
    for run in await lane.store.unfinished(lane.name):
        if run.id not in progress and (run.id not in known or run.phase != "queued"):
            progress[run.id] = Progress(run=run)
    lost = [Order(runs=[each.run]) for run_id, each in progress.items() if run_id not in known]
    for order in (*orders, *lost):
        frozen = order.runs[0].policy
        policy = queue.files.policy(frozen.sha256) if frozen else None
        is_whole = order.runs[0].id in known and bool(policy or not frozen)
        _take_up(queue, queue.build(order, policy, progress), is_whole)


async def resume(queue: JobQueue, monitor: Monitor) -> None:
    """Settles the lane, and ends the job that had it."""
    lane, job = queue.lane, queue.running
    reporter, was_closed = job or Reporter(lane), lane.journal.state.intent
    if was_closed:
        reporter.note("The controller stopped while the lane was closed; settling it.")
    with suppress(RouterFailure):  # verification goes through it, at the config's address
        await renew_router(lane)
    await lane.runtime.remove_harnesses()  # their watchdog may have been killed too
    outcome = await _settle_after_crash(lane, job)
    try:
        await adopt(lane)  # after a reboot, a process lane's engine has to be started
    except (RouterFailure, OSError) as failure:
        reporter.note(str(failure))
    await monitor.after_job()
    queue.gpus.release()
    if job:
        _end_interrupted(queue, job, outcome)
    elif was_closed:
        queue.announce(None)


async def rescue(lane: Lane, revive: bool) -> None:
    """Settles the lane for a controller that cannot start. The next one ends the job."""
    queue = JobQueue(lane, lambda *_: None)
    orders, progress = _read_files(queue)
    jobs = (queue.build(order, None, progress) for order in orders)
    await _settle_after_crash(lane, next(filter(_has_the_lane, jobs), None))
    await queue.spares.tidy(Reporter(lane))
    if revive and lane.journal.state.baseline:
        with suppress(RouterFailure, OSError):  # after a reboot, nothing else may start them
            await adopt(lane)


async def recover(queue: JobQueue, monitor: Monitor) -> None:
    """Starts and verifies the baseline. A job that has left the lane open gives way."""
    lane = queue.lane
    if job := queue.running:
        if job.is_urgent or lane.journal.state.intent:
            raise Conflict(f"Run {job.current.run.id} has the lane. Cancel it, or let it end.")
        job.interrupt("A recovery of the lane was asked for.")
    queue.recoveries += 1
    try:
        async with lane.lock:
            queue.gpus.seize()
            reporter = _RecoveryReporter(lane, monitor.recovery)
            is_hung = lane.bypass.has_one_engine and await monitor.health.is_still_hung()
            lane.journal.begin_recovery(rolls=await _has_unfinished_roll(lane))
            if is_hung:
                reporter.note("The engine is known to hang, so it is restarted.")
                lane.journal.begin_restart()
            await settle(lane, reporter)
            await monitor.after_recovery()
            queue.gpus.release()
            queue.announce(None)
    finally:
        queue.recoveries -= 1
        monitor.recovery.clear()
    queue.changed.set()


async def runtime_answers(lane: Lane) -> bool:
    """Tells whether it answers soon, if only with an error."""
    asking = asyncio.create_task(lane.runtime.observe())
    asking.add_done_callback(lambda task: task.cancelled() or task.exception())
    await asyncio.wait([asking], timeout=ANSWER_SECONDS)
    return asking.done()


async def adopt(lane: Lane) -> None:
    """Takes what runs as the baseline, and brings the router up to date with the config."""
    try:
        if lane.accept(await lane.runtime.adopt()):
            await move_to_engine_url(lane)  # it is a new engine, and may still be starting
    except RuntimeFailure:
        if not lane.journal.state.baseline:
            raise
    lane.redactor.learn(lane.journal.baseline.recipe)
    await follow_engine_url(lane)
    await renew_router(lane)
    await lane.router.command()


async def _has_unfinished_roll(lane: Lane) -> bool:
    with suppress(RuntimeFailure):
        return bool(lane.runtime.replicas and await lane.replicas.are_held())
    return False


def _read_files(queue: JobQueue) -> tuple[list[Order], dict[str, Progress]]:
    with suppress(OSError):  # the lane comes first, and the next start tries again
        migrate_orders(queue.lane.folder, queue.files)
    orders, progress = queue.files.load()
    runs: list[Run] = [run for order in orders for run in order.runs]
    for run in (*runs, *(each.run for each in progress.values())):
        run.lane = queue.lane.name  # it may have been renamed
    return orders, progress


def _take_up(queue: JobQueue, job: Job, is_whole: bool) -> None:
    for record in job.records:
        if record.run.kept:
            record.run.kept.ended = True
        if record.run.phase == "done":
            record.save()
    if not job.members:
        return
    job.current = job.members[0]
    if _has_the_lane(job):
        queue.running = job
    elif any(record.run.phase != "queued" for record in job.members):
        _end_interrupted(queue, job, "untouched")
    elif is_whole and job.undecided != job.members:  # a cancel was cut short
        queue.finish(job, "untouched")
    elif is_whole:
        queue.add(job)
        for record in job.members:
            queue.lane.store.save_run(record.run)
    else:
        job.end_early("aborted", LOST)
        queue.finish(job, "untouched")


def _has_the_lane(job: Job) -> bool:
    intent = job.lane.journal.state.intent
    return bool(intent and job.members and intent.run in [each.run.id for each in job.records])


async def _settle_after_crash(lane: Lane, job: Job | None) -> Outcome:
    """The watch's rollback goes forward, since the way back leads to the faulty model."""
    intent = lane.journal.state.intent
    if job and job.outlives_controller and intent and intent.armed and not intent.promoted:
        with suppress(RouterFailure):
            await close_router(lane, None)
        lane.journal.begin_restart()
        try:
            await bring_back_previous(job)
        except Exception as error:
            job.end_with(error)
    return await settle(lane, job or Reporter(lane))


def _end_interrupted(queue: JobQueue, job: Job, outcome: Outcome) -> None:
    """Gives a verdict to each run that the last controller left without one."""
    for record in job.undecided:
        if "promoted" in (outcome, record.run.outcome):
            reason = f"{record.run.title} passed all six steps and now serves the lane."
            record.conclude("passed", reason)
        elif not job.outlives_controller:
            record.conclude("aborted", "The controller stopped during the run.")
    queue.finish(job, outcome)

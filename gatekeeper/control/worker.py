"""One task a lane: takes runs from its queue, one at a time, and settles the lane after each."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace

from gatekeeper.control.errors import EXPECTED, Conflict, RouterFailure, Stop, ending_for
from gatekeeper.control.flows.canary import canary
from gatekeeper.control.flows.check import check
from gatekeeper.control.flows.promotion import promotion, rollback
from gatekeeper.control.flows.tags import point_tag
from gatekeeper.control.gpu_claim import GpuClaim
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.lane.settle import settle
from gatekeeper.control.lane.spare import clear_spare
from gatekeeper.control.monitor.health import HealthMonitor
from gatekeeper.control.monitor.router import keep_router, renew_router
from gatekeeper.control.monitor.watch import Trouble, Watch
from gatekeeper.control.restart import (
    adopt,
    conclude_interrupted,
    holding_the_lane,
    runtime_answers,
    unfinished_requests,
)
from gatekeeper.control.run.company import Company
from gatekeeper.control.run.context import RunContext, WindowClosed
from gatekeeper.control.run.pruning import prune_recipes
from gatekeeper.control.run.recorder import Recorder
from gatekeeper.control.run.request import RequestFiles, RunRequest, new_run
from gatekeeper.records.runs import Origin, Outcome, Run, now
from gates.results import Verdict

log = logging.getLogger(__name__)

FLOWS = {"canary": canary, "check": check, "promotion": promotion, "rollback": rollback}

# Called with a lane's name, the run that has ended (a recovery has none), and why it is degraded.
Announce = Callable[[str, Run | None, str | None], None]


class Worker:
    def __init__(self, lane: Lane, announce: Announce) -> None:
        self.lane = lane
        self.files = RequestFiles(lane.folder)
        self.health = HealthMonitor(lane)
        self.queue: list[Recorder] = []
        self._company: Company | None = None  # the runs under way
        self.waits_for = "Its runtime does not answer."  # while it is not adopted
        self._announce = announce
        self._gpus = GpuClaim(lane)
        self._watch = Watch(lane, self.health)
        self._wake = asyncio.Event()
        self._flow: asyncio.Task[None] | None = None
        self._cancel_reason = ""
        self._stopping = False
        lane.gpu_locks.register(lane.name, self._give_way)
        for served in filter(None, [lane.journal.state.baseline, *lane.journal.state.history]):
            lane.redactor.learn(served.recipe)

    @property
    def active(self) -> Recorder | None:
        return self._company.current if self._company else None

    @property
    def live(self) -> list[Recorder]:
        return [*(self._company.members if self._company else []), *self.queue]

    @property
    def is_adopted(self) -> bool:
        return self.lane.journal.state.baseline is not None

    async def start(self, alone: bool = True) -> None:
        """Picks up what the last controller left. Raises if a new lane cannot be adopted.

        Unless it is `alone`, a new lane whose runtime hangs is left for `work` to adopt.
        """
        lane, state = self.lane, self.lane.journal.state
        requests = await unfinished_requests(lane, self.files)
        interrupted, records = holding_the_lane(lane, requests), []
        for request in requests:
            if request.run.kept:
                request.run.kept.ended = True
            record = Recorder(lane, self.files, request)
            if request.run.id in interrupted:
                records.append(record)
            elif request.run.phase == "queued":
                self.queue.append(record)
            else:
                self._close_interrupted(record, request.run.outcome or "untouched")
        self._company = Company(lane, records) if records else None
        await self._gpus.look_for_gpus()
        if state.intent or state.on_spare:
            self._gpus.seize()
        elif not state.baseline and (alone or await runtime_answers(lane)):
            await adopt(lane)

    async def work(self) -> None:
        """Settles what the last controller left, and then performs runs until it is stopped.

        That is not done in `start`, where a runtime that hangs would hold up the other lanes.
        """
        await self._await_adoption()
        if not self.is_adopted:
            return
        upkeep = [asyncio.create_task(keep_router(self.lane))]
        try:
            async with self.lane.lock:
                await self._resume()
            upkeep.append(asyncio.create_task(self._monitor()))
            await self._perform_queue()
        finally:
            for task in upkeep:
                task.cancel()

    async def _perform_queue(self) -> None:
        while not self._stopping:
            self._wake.clear()
            async with self.lane.lock:
                if not self._stopping and (record := self._next()):
                    await self._perform([record, *self._companions(record)])
                    if record.request.closes_the_lane:
                        self._gpus.release()
                    await self._roll_back_on_trouble(record.run.outcome in ("restored", "promoted"))
                    continue
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), timeout=1)
        async with self.lane.lock:
            pass  # lets a `recover` finish

    def stop(self) -> None:
        """Makes `work` return once the lane is settled. Queued runs wait for the next start."""
        self._stopping = True
        self._interrupt("The controller was asked to stop.")
        self._wake.set()

    def enqueue(self, request: RunRequest) -> Run:
        self.files.save(request)
        record = Recorder(self.lane, self.files, request)
        record.phase("queued")
        record.wait_until(request.not_before(self.lane.config.windows))
        if request.run.kind == "rollback":
            self.queue.insert(0, record)
        else:
            self.queue.append(record)
        self._wake.set()
        return record.run

    def roll_back(
        self, origin: Origin, force: bool, swap: bool = False, trouble: Trouble | None = None
    ) -> Run:
        """Queues a rollback, ahead of everything else and whatever the maintenance windows say."""
        lane = self.lane
        if not (history := lane.journal.state.history):
            raise Conflict(f"The lane {lane.name} has no earlier baseline to roll back to.")
        for pending in self.live:
            if pending.run.kind == "rollback":
                raise Conflict(f"A rollback is already under way: {pending.run.id}.")
        previous = lane.describe(history[-1].name, history[-1].recipe)
        request = RunRequest(run=new_run(lane, "rollback", origin, previous), force=force, now=True)
        request.run.spare = bool(lane.spare) and not (swap or force)
        if trouble:
            request.run.parent, request.cause = trouble.promotion, trouble.cause
        run = self.enqueue(request)
        if self.active and self.active.run.phase == "rechecking":
            self._give_way("A rollback was asked for.")
        return run

    def can_cancel(self, record: Recorder) -> bool:
        if record in self.queue:
            return True
        if record.run.kept and record.run.phase != "rechecking":
            return not record.run.kept.ended
        if not self._flow or self._flow.done() or self._flow.cancelling():
            return False
        return record.run.phase != "restoring" and (record is self.active or not record.run.verdict)

    def cancel(self, record: Recorder, actor: str) -> bool:
        """Cancels a run, unless it is bringing the lane back, which is never abandoned."""
        reason = f"Cancelled by {actor}."
        if record.request.cause:
            self.lane.journal.end_watch()  # or the watch would ask again
        if record.run.kept and record.run.phase != "rechecking":  # a second click ends no more
            record.run.kept.ended = True
            return True
        if record is self.active:
            return self._interrupt(reason)
        if record not in self.queue:  # it shares the outage, and another has its turn
            if is_open := record.run.verdict is None:
                record.conclude("aborted", reason)
            return is_open
        self.queue.remove(record)
        record.conclude("aborted", reason)
        self._finish(record, "untouched")
        return True

    async def prune(self) -> None:
        needed = {name for each in self.live for name in (each.run.id, each.run.parent)}
        await prune_recipes(self.lane, self.files, needed)

    async def recover(self) -> None:
        async with self.lane.lock:
            self.health.reset()
            self._gpus.seize()
            self.lane.journal.begin_recovery()
            await settle(self.lane, Reporter(self.lane))
            self._gpus.release()
            self._tell(None)
        self._wake.set()

    async def _await_adoption(self) -> None:
        while not (self.is_adopted or self._stopping):
            log.error("%s is not served yet. %s", self.lane.name, self.waits_for)
            self._flow = asyncio.create_task(adopt(self.lane))
            try:
                await self._flow
            except asyncio.CancelledError:
                if not self._stopping:
                    raise
            except EXPECTED as failure:
                self.waits_for = str(failure)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wake.wait(), self.lane.config.heartbeat)

    async def _monitor(self) -> None:
        while True:
            await asyncio.sleep(self.health.interval)
            try:
                await self.health.check()
                if not self.lane.journal.state.intent and await self._roll_back_on_trouble():
                    self._give_way("The watch is rolling the lane back.")
            except Exception:
                log.exception("watching %s broke", self.lane.name)

    async def _roll_back_on_trouble(self, verified: bool = False) -> bool:
        """Queues a rollback if the watch finds a reason, and tells whether it did."""
        if not (trouble := await self._watch.look(verified)):
            return False
        try:
            self.roll_back(Origin("watch"), trouble.force, trouble=trouble)
        except (Conflict, OSError):  # one is under way, or the disk is full for now
            return False
        log.warning("%s: %s", self.lane.name, trouble.cause)
        self.lane.journal.note_automatic_rollback()
        return True

    def _give_way(self, reason: str) -> None:
        if self.active and self.active.run.kind in ("canary", "check"):
            self._interrupt(reason)

    def _interrupt(self, reason: str) -> bool:
        if not self._flow or self._flow.done():
            return False
        if not self._flow.cancelling():
            self._cancel_reason = reason
            self._flow.cancel()
        return True

    def _next(self) -> Recorder | None:
        """Takes the first run that may start now off the queue."""
        frozen, waiting = self.lane.journal.state.degraded, False
        for record in self.queue:
            record.wait_until(record.request.not_before(self.lane.config.windows))
            if record.run.not_before or (frozen and record.run.kind != "rollback"):
                continue
            if record.request.closes_the_lane and (waiting or not self._gpus.request(record)):
                waiting = True
                continue
            self.queue.remove(record)
            return record
        if not waiting:
            self._gpus.release()
        return None

    def _companions(self, first: Recorder) -> list[Recorder]:
        """Takes the runs that share its outage off the queue."""
        if not (first.run.tuning and first.run.tuning.together):
            return []
        found = [each for each in self.queue if each.run.tuning == first.run.tuning]
        self.queue = [each for each in self.queue if each not in found]
        return found

    async def _perform(self, records: list[Recorder]) -> None:
        self._company = company = Company(self.lane, records)
        self.health.reset()
        for record in records:
            record.run.started_at = now()
        company.phase("preflight")
        context = RunContext(self.lane, records[0], self.files, company, self.health.traffic)
        self._flow = asyncio.create_task(self._follow_flow(context))
        try:
            await self._flow
        except asyncio.CancelledError:
            if not self._cancel_reason:
                raise
            _end_early(company, "aborted", self._cancel_reason)
        except WindowClosed:
            if company.current.run.verdict is None:
                await self._queue_again(company)
                return
            _end_early(company, "aborted", "The maintenance window has closed.")
        except (Stop, *EXPECTED) as error:
            _end_early(company, *ending_for(error))
        except Exception as error:
            log.exception("run %s broke", records[0].run.id)
            _end_early(company, "error", f"Internal error: {error!r}.")
        self._cancel_reason = ""
        outcome = await settle(self.lane, company)
        for record in records:
            await point_tag(replace(context, record=record), outcome)
        await self._look()
        for record in company.members:
            record.finish(outcome)
        self._company = None
        for record in records:
            self._tell(record.run)

    async def _follow_flow(self, context: RunContext) -> None:
        await self.health.traffic.pause(await self.health.read_counters())
        await self.lane.look_for_bypass()
        with ExitStack() as stack:
            if any(gate.host_access for gate in context.request.gates):  # such as a harness
                stack.enter_context(self.lane.bypass.own_others.one_more())
            await FLOWS[context.record.run.kind](context)

    async def _look(self) -> None:
        await self.health.look()
        await self.lane.look_for_bypass()
        await self.health.traffic.resume(await self.health.read_counters())

    async def _queue_again(self, company: Company) -> None:
        company.phase("queued")
        await clear_spare(self.lane, company)
        self._company, self.queue = None, [*company.members, *self.queue]
        for record in company.records:
            if record not in self.queue:  # it ended in its preflight
                self._tell(record.run)

    async def _resume(self) -> None:
        company, interrupted = self._company, self.lane.journal.state.intent
        narrator = company or Reporter(self.lane)
        if interrupted:
            narrator.note("The controller stopped while the lane was closed; settling it.")
        with suppress(RouterFailure):  # verification goes through it, at the config's address
            await renew_router(self.lane)
        await self.lane.runtime.remove_harnesses()  # their watchdog may have been killed too
        outcome = await settle(self.lane, narrator)
        try:
            await adopt(self.lane)  # after a reboot, a process lane's engine has to be started
        except (RouterFailure, OSError) as failure:
            narrator.note(str(failure))
        await self._look()
        self._gpus.release()
        if company:
            self._company = None
            for record in company.records:
                self._close_interrupted(record, outcome)
        elif interrupted:
            self._tell(None)

    def _close_interrupted(self, record: Recorder, outcome: Outcome) -> None:
        if record.run.phase == "done":
            record.save()
            self._tell(record.run)  # the last controller may not have come to that
        else:
            conclude_interrupted(record, outcome)
            self._finish(record, outcome)

    def _finish(self, record: Recorder, outcome: Outcome) -> None:
        record.finish(outcome)
        self._tell(record.run)

    def _tell(self, run: Run | None) -> None:
        degraded = self.lane.journal.state.degraded
        self._announce(self.lane.name, run, degraded.reason if degraded else None)


def _end_early(company: Company, verdict: Verdict, reason: str) -> None:
    """Concludes the runs that were cut short. If only a promotion was, the pass stands."""
    for record in company.members:
        run = record.run
        if run.verdict and (run.verdict != "passed" or run.tuning or record.request.keep):
            continue  # its own trial was over
        if run.verdict == "passed" and verdict != "rejected":
            record.conclude("passed", f"{run.reason} It was not promoted. {reason}")
        else:
            record.conclude(verdict, reason)

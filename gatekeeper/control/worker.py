"""One task a lane: takes runs from its queue, one at a time, and settles the lane after each."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from gatekeeper.control.flows.canary import canary
from gatekeeper.control.flows.check import check
from gatekeeper.control.flows.promotion import promotion, rollback
from gatekeeper.control.gpu_claim import Turn, Turns
from gatekeeper.control.lane.drain import WindowClosed
from gatekeeper.control.lane.journal import Intent
from gatekeeper.control.lane.lane import Lane, Stop
from gatekeeper.control.lane.router_client import RouterFailure
from gatekeeper.control.lane.settle import settle
from gatekeeper.control.measuring.capture import remove_stray_harness
from gatekeeper.control.monitor.health import HealthMonitor
from gatekeeper.control.monitor.watch import Watch
from gatekeeper.control.run.recorder import Narrator, Recorder
from gatekeeper.control.run.request import RequestFiles, RunRequest
from gatekeeper.runs import Outcome, Run, now
from gatekeeper.runtimes.base import RuntimeFailure
from gatekeeper.store.database import StoreUnavailable
from gates.client.endpoint import EndpointError
from gates.common.errors import InputError
from gates.results import Verdict

log = logging.getLogger(__name__)

FLOWS = {"canary": canary, "check": check, "promotion": promotion, "rollback": rollback}
EXPECTED = (InputError, RuntimeFailure, RouterFailure, EndpointError, StoreUnavailable, OSError)


class Worker:
    def __init__(
        self,
        lane: Lane,
        turns: Turns,
        announce: Callable[[Lane, Run | None], None],
        roll_back: Callable[..., Run],
    ) -> None:
        self.lane = lane
        self.orders = RequestFiles(lane.folder)
        self.patrol = HealthMonitor(lane)
        self.queue: list[Recorder] = []
        self.active: Recorder | None = None
        self._announce = announce
        self._turn = Turn(lane, turns, self._give_way)
        self._watch = Watch(lane, self.patrol, roll_back)
        self._wake = asyncio.Event()
        self._flow: asyncio.Task[None] | None = None
        self._cancel_reason = ""
        self._stopping = False
        for served in filter(None, [lane.journal.state.baseline, *lane.journal.state.history]):
            lane.redactor.learn(served.recipe)

    @property
    def live(self) -> list[Recorder]:
        return [self.active, *self.queue] if self.active else list(self.queue)

    async def start(self) -> None:
        """Picks up what the last controller left. Raises if the lane has never been adopted."""
        lane, state = self.lane, self.lane.journal.state
        orders = {order.run.id: order for order in self.orders.load()}
        for run in await lane.store.unfinished(lane.name):
            if run.id not in orders:
                run.phase = "preflight" if run.phase == "queued" else run.phase
                orders[run.id] = RunRequest(run=run)
        for order in orders.values():
            record = Recorder(lane, self.orders, order)
            if state.intent and state.intent.run == order.run.id:
                self.active = record
            elif order.run.phase == "queued":
                self.queue.append(record)
            else:
                self._close_interrupted(record, order.run.outcome or "untouched")
        await self._turn.look_for_gpus()
        if state.intent:
            self._turn.seize()
        elif not state.baseline:
            await self._adopt()

    async def rescue(self, revive: bool) -> None:
        """For a controller that cannot start. The run's record is closed by the next that can."""
        if intent := self.lane.journal.state.intent:
            order = next((each for each in self.orders.load() if each.run.id == intent.run), None)
            await settle(
                self.lane, Recorder(self.lane, self.orders, order) if order else Narrator(self.lane)
            )
        if revive and self.lane.journal.state.baseline:
            with suppress(RouterFailure, OSError):  # after a reboot, nothing else may start them
                await self._adopt()

    async def _adopt(self) -> None:
        try:
            self.lane.keep(await self.lane.runtime.adopt())
        except RuntimeFailure:
            if not self.lane.journal.state.baseline:
                raise
        self.lane.redactor.learn(self.lane.journal.baseline.recipe)
        await self.lane.router.command()  # brings a running router up to date with the config

    async def work(self) -> None:
        """Here, and not in `start`, a runtime that hangs holds up no other lane."""
        async with self.lane.lock:
            await self._resume()
        watch = asyncio.create_task(self.patrol.keep_watch(self._mind_the_watch))
        while not self._stopping:
            self._wake.clear()
            async with self.lane.lock:
                if record := self._next():
                    await self._perform(record)
                    if record.order.closes_the_lane:
                        self._turn.end()
                    await self._watch.look(record.run.outcome in ("restored", "promoted"))
                    continue
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), timeout=1)
        async with self.lane.lock:  # lets a `recover` finish
            watch.cancel()

    def stop(self) -> None:
        """`work` returns once the lane is settled. Queued runs wait for the next start."""
        self._stopping = True
        self._interrupt("The controller was asked to stop.")
        self._wake.set()

    def enqueue(self, order: RunRequest) -> Run:
        self.orders.save(order)
        record = Recorder(self.lane, self.orders, order)
        record.phase("queued")
        record.wait_until(order.not_before(self.lane.config.windows))
        self.queue.insert(0 if order.run.kind == "rollback" else len(self.queue), record)
        self._wake.set()
        return record.run

    def cancel(self, record: Recorder, actor: str) -> bool:
        """False once the lane is on its way back, since a restore is never abandoned."""
        reason = f"Cancelled by {actor}."
        if record.order.cause:
            self.lane.journal.write_if_possible(watched=None)  # or the watch would ask again
        if record not in self.queue:
            return self._interrupt(reason)
        self.queue.remove(record)
        record.conclude("aborted", reason)
        self._finish(record, "untouched")
        return True

    async def recover(self) -> None:
        async with self.lane.lock:
            self.patrol.reset()
            self._turn.seize()
            self.lane.journal.write_if_possible(intent=Intent(run="recover", armed=True))
            await settle(self.lane, Narrator(self.lane))
            self._turn.end()
            self._announce(self.lane, None)
        self._wake.set()

    async def _mind_the_watch(self) -> None:
        if await self._watch.look():
            self._give_way("The watch is rolling the lane back.")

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
        frozen, waiting = self.lane.journal.state.degraded, False
        for record in [] if self._stopping else self.queue:
            record.wait_until(record.order.not_before(self.lane.config.windows))
            if record.run.not_before or (frozen and record.run.kind != "rollback"):
                continue
            if record.order.closes_the_lane and (waiting or not self._turn.ask(record)):
                waiting = True
                continue
            self.queue.remove(record)
            return record
        if not waiting:
            self._turn.end()
        return None

    async def _perform(self, record: Recorder) -> None:
        self.active, record.run.started_at = record, now()
        self.patrol.reset()
        record.phase("preflight")
        self._flow = asyncio.create_task(FLOWS[record.run.kind](self.lane, record))
        try:
            await self._flow
        except asyncio.CancelledError:
            if not self._cancel_reason:
                raise
            _end_early(record, "aborted", self._cancel_reason)
        except WindowClosed:
            record.phase("queued")
            self.active, self.queue = None, [record, *self.queue]
            return
        except Stop as stop:
            _end_early(record, stop.verdict, str(stop))
        except Exception as error:
            if not isinstance(error, EXPECTED):
                log.exception("run %s broke", record.run.id)
            cause = str(error) if isinstance(error, EXPECTED) else f"Internal error: {error!r}"
            _end_early(record, "error", cause[:1].upper() + cause[1:].rstrip(".") + ".")
        self._cancel_reason = ""
        outcome = await settle(self.lane, record)
        await self.patrol.look()
        self._finish(record, outcome)

    async def _resume(self) -> None:
        narrator, interrupted = self.active or Narrator(self.lane), self.lane.journal.state.intent
        if interrupted:
            narrator.note("The controller stopped while the lane was closed; settling it.")
        await remove_stray_harness(self.lane)
        outcome = await settle(self.lane, narrator)
        try:
            await self._adopt()  # after a reboot, a process lane's engine has to be started
        except (RouterFailure, OSError) as failure:
            narrator.note(str(failure))
        await self.patrol.look()
        self._turn.end()
        if self.active:
            self._close_interrupted(self.active, outcome)
        elif interrupted:
            self._announce(self.lane, None)

    def _close_interrupted(self, record: Recorder, outcome: Outcome) -> None:
        run = record.run
        if run.phase == "done":
            record.save()
            self.active = None if record is self.active else self.active
            return
        if run.verdict is None and outcome == "promoted":
            record.conclude("passed", f"{run.title} passed all six steps and now serves the lane.")
        elif run.verdict is None:
            record.conclude("aborted", "The controller stopped during the run.")
        self._finish(record, outcome)

    def _finish(self, record: Recorder, outcome: Outcome) -> None:
        record.finish(outcome)
        self.active = None if record is self.active else self.active
        self._announce(self.lane, record.run)


def _end_early(record: Recorder, verdict: Verdict, reason: str) -> None:
    """An automatic promotion that was merely cut short takes nothing from a verdict."""
    if record.run.verdict == "passed" and verdict != "rejected":
        verdict, reason = "passed", f"{record.run.reason} It was not promoted. {reason}"
    record.conclude(verdict, reason)

"""Runs the heartbeat and the watch, and queues the watch's rollbacks."""

import asyncio
import logging

from gatekeeper.control.errors import Conflict
from gatekeeper.control.jobs.order import rollback_order
from gatekeeper.control.jobs.queue import JobQueue
from gatekeeper.control.monitor.health import HealthMonitor
from gatekeeper.control.monitor.watch import Watch
from gatekeeper.records.runs import Origin

log = logging.getLogger(__name__)


class Monitor:
    def __init__(self, queue: JobQueue) -> None:
        self._lane, self._queue = queue.lane, queue
        self.health = HealthMonitor(queue.lane)
        self._watch = Watch(queue.lane, self.health)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self.health.interval)
            try:
                await self.health.check()
                if not self._lane.journal.state.intent:
                    await self.watch()
            except Exception:
                log.exception("watching %s broke", self._lane.name)

    async def before_job(self) -> None:
        """Takes the engine's counters, so that the job's probes do not count as clients'."""
        await self._lane.traffic.pause(await self.health.read_counters())
        await self._lane.look_for_bypass()

    async def after_job(self) -> None:
        await self.health.look()
        await self._lane.look_for_bypass()
        await self._lane.traffic.resume(await self.health.read_counters())

    async def watch(self, verified: bool = False) -> None:
        """Queues a rollback if the watch finds a reason. With `verified`, a job has just ended."""
        if not (trouble := await self._watch.look(verified)):
            return
        try:
            order = rollback_order(self._lane, Origin("watch"), trouble.force)
            order.cause, order.runs[0].parent = trouble.cause, trouble.promotion
            await self._queue.submit([order])
        except (Conflict, OSError):  # one is under way, or the disk is full for now
            return
        log.warning("%s: %s", self._lane.name, trouble.cause)
        self._lane.journal.note_automatic_rollback()

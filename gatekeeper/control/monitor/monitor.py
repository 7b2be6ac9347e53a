"""Runs the heartbeat and the watch, records incidents, and queues the watch's rollbacks."""

import asyncio
import logging
from contextlib import suppress

from gatekeeper.control.errors import Conflict
from gatekeeper.control.jobs.order import rollback_order
from gatekeeper.control.jobs.queue import JobQueue
from gatekeeper.control.monitor.health import HealthMonitor
from gatekeeper.control.monitor.history import RECALL_SECONDS, History
from gatekeeper.control.monitor.incidents import Announce, Incidents
from gatekeeper.control.monitor.outside import OutsideChanges
from gatekeeper.control.monitor.watch import Trouble, Watch
from gatekeeper.records.health import Incident, Symptom
from gatekeeper.records.runs import Origin, now
from gatekeeper.runtimes.base import RuntimeFailure
from gatekeeper.store.database import StoreUnavailable

log = logging.getLogger(__name__)

RESUMED_INCIDENTS = 20


class Monitor:
    def __init__(self, queue: JobQueue, announce: Announce) -> None:
        lane = self._lane = queue.lane
        self._queue = queue
        self.health, self.history = HealthMonitor(lane), History(lane)
        self.recovery: list[str] = []  # the steps so far of one that is under way
        self._watch = Watch(lane, self.health)
        save = lane.store.save_incident
        self._incidents = Incidents(lane.name, lane.config.heartbeat, save, announce)
        self._outside = OutsideChanges(queue, self._incidents)

    @property
    def incidents(self) -> list[Incident]:
        return list(filter(None, [self._incidents.open, self._outside.open]))

    async def run(self) -> None:
        await self._resume_incidents()
        while True:
            await asyncio.sleep(self.health.interval)
            try:
                await self._beat()
            except Exception:
                log.exception("watching %s broke", self._lane.name)

    def reset(self) -> None:
        """Forgets what was seen of an engine that a job or a recovery has restarted."""
        self.health.reset()
        self.history.reset()
        if not self._lane.journal.state.degraded:
            self._incidents.end(now())

    async def after_recovery(self) -> None:
        """A recovery that has only verified the engine has not cured it of anything."""
        known, engine = self.health.engine, None
        with suppress(RuntimeFailure):
            engine = await self._lane.occupant()
        if known and engine and (known.boot, known.running) == (engine.boot, True):
            self.health.reset()
        else:
            self.reset()

    async def before_job(self) -> None:
        """Takes the engine's counters, so that the job's probes do not count as clients'."""
        self.history.had_job = True
        await self._lane.traffic.pause(await self.health.read_counters())
        await self._lane.look_for_bypass()

    async def after_job(self) -> None:
        await self.health.look()
        await self._lane.look_for_bypass()
        await self._lane.traffic.resume(await self.health.read_counters())

    async def watch(self, verified: bool = False) -> None:
        """Queues a rollback if the watch finds a reason. With `verified`, a job has just ended."""
        trouble = await self._watch.look(verified)
        if not self._lane.journal.state.intent:
            self._note_symptoms(trouble)
        if trouble and trouble.promotion:
            await self._roll_back(trouble)

    async def _beat(self) -> None:
        await self.health.check()
        if self._lane.journal.state.intent:
            return
        if self.health.pulse == "silent":
            self.history.reset()
        await self.history.read()
        await self.watch()
        if not self._lane.journal.state.intent:
            await self._outside.look(self.health.pulse == "generating")

    def _note_symptoms(self, trouble: Trouble | None) -> None:
        lane, outage = self._lane, self.health.symptom
        symptoms = [*filter(None, [outage]), *lane.symptoms]
        if trouble and trouble.kind not in [each.kind for each in symptoms]:
            symptoms.append(Symptom(trouble.kind, trouble.cause))
        if symptoms or not self.health.problem:  # or it is too early to tell
            self._incidents.update(symptoms, lane.journal.baseline.name, now())

    async def _roll_back(self, trouble: Trouble) -> None:
        try:
            order = rollback_order(self._lane, Origin("watch"), trouble.force)
            order.cause, order.runs[0].parent = trouble.cause, trouble.promotion
            await self._queue.submit([order])
        except (Conflict, OSError):  # one is under way, or the disk is full for now
            return
        log.warning("%s: %s", self._lane.name, trouble.cause)
        self._lane.journal.note_automatic_rollback()
        if incident := self._incidents.open:
            incident.run = order.runs[0].id
            self._lane.store.save_incident(incident)

    async def _resume_incidents(self) -> None:
        stored: list[Incident] = []
        with suppress(StoreUnavailable, TimeoutError):
            async with asyncio.timeout(RECALL_SECONDS):
                stored = await self._lane.store.incidents(self._lane.name, RESUMED_INCIDENTS)
        for incident in stored:
            if incident.kind == "changed":
                self._outside.latest = self._outside.latest or incident
            elif not (incident.ended_at or self._incidents.open):
                self._incidents.resume(incident)

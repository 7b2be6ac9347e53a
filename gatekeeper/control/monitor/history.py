"""Keeps a lane's live health: each few minutes of it, and what each baseline usually does."""

import asyncio
import logging
import time
from collections import defaultdict, deque
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.monitor.readings import Collector, Reading
from gatekeeper.control.monitor.symptoms import Symptoms
from gatekeeper.control.monitor.usual import Usual
from gatekeeper.control.monitor.waivers import waived_faults
from gatekeeper.records.health import Figures, Health, HealthHistory, Period
from gatekeeper.store.database import StoreUnavailable

log = logging.getLogger(__name__)

PERIOD_SECONDS = 300
RECENT_SECONDS = 900
KEEP_SECONDS = 30 * 86400
MAX_CLIENTS = 20  # in a period, beyond which they are counted together
OTHERS = "others"
MAX_POINTS = 300
RECALL_SECONDS = 5


class History:
    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self._collector = Collector(lane.router)
        self._periods: deque[Period] = deque(maxlen=RECENT_SECONDS // PERIOD_SECONDS + 1)
        self._symptoms = Symptoms(Usual(), Usual())
        self._baseline = ""  # the hash of the one that the symptoms are of
        self._is_recalled = False
        self._is_restarted = False
        self.had_job = False  # since the last reading

    @property
    def health(self) -> Health:
        recent, since = Figures(), time.time() - RECENT_SECONDS
        if self._baseline != self._lane.journal.baseline.recipe.sha256:  # until the next reading
            return Health(recent=recent.summary, usual=recent.summary, previous=recent.summary)
        for period in self._periods:
            if period.start.timestamp() > since:
                recent.add(period.lane)
        usual, previous = self._symptoms.usual.figures, self._symptoms.previous.figures
        return Health(recent=recent.summary, usual=usual.summary, previous=previous.summary)

    def reset(self) -> None:
        """Forgets the symptoms, since the engine has been restarted."""
        self._lane.symptoms.clear()
        self._is_restarted = True

    async def read(self) -> None:
        """Adds the traffic since the last reading, and brings the lane's symptoms up to date."""
        lane = self._lane
        await self._follow_baseline()
        reading = await self._collector.read(time.time(), lane.traffic.take("monitor"))
        reading.has_speeds = not (self.had_job or lane.lock.locked())
        self.had_job = lane.lock.locked()
        for reply in reading.replies:
            if reply.flagged:
                what = f"a reply to {reply.client} had {', '.join(reply.faults)}"
                log.warning("%s: %s; see gatekeeper flagged %s", lane.name, what, reply.flagged)
        if any(reply.faults for reply in reading.replies):
            self._symptoms.ignored_faults = await asyncio.to_thread(waived_faults, lane)
        if not reading.is_empty:
            self._add_to_period(reading)
        if self._is_restarted or lane.journal.state.intent:  # it may be another engine's traffic
            self._is_restarted = False
            self._symptoms.forget()
            return
        lane.symptoms[:] = self._symptoms.add(reading)
        if self._is_recalled and not reading.is_empty:
            usual = self._symptoms.usual.model_dump(mode="json")
            lane.store.remember(_usual_key(lane, self._baseline), usual)

    async def _follow_baseline(self) -> None:
        """Recalls what is usual. While the database is away, it is learnt anew and not saved."""
        baseline, earlier = self._lane.journal.baseline, self._lane.journal.state.history[-1:]
        if baseline.recipe.sha256 != self._baseline:
            if self._baseline:
                self.reset()
            self._periods.clear()
            self._baseline, self._is_recalled = baseline.recipe.sha256, False
            self._symptoms = Symptoms(Usual(), Usual())
        if not self._is_recalled:
            with suppress(StoreUnavailable, TimeoutError):
                async with asyncio.timeout(RECALL_SECONDS):
                    usual = await self._recall(baseline)
                    previous = await self._recall(earlier[0]) if earlier else Usual()
                self._symptoms, self._is_recalled = Symptoms(usual, previous, baseline.speed), True

    async def _recall(self, engine: EngineRecord) -> Usual:
        stored = await self._lane.store.recall(_usual_key(self._lane, engine.recipe.sha256))
        return Usual.model_validate(stored or {})

    def _add_to_period(self, reading: Reading) -> None:
        lane, periods = self._lane, self._periods
        if not (periods and 0 <= reading.at - periods[-1].start.timestamp() < PERIOD_SECONDS):
            periods.append(Period(start=datetime.fromtimestamp(reading.at, UTC)))
            lane.store.prune_periods(lane.name, reading.at - KEEP_SECONDS)
        (period := periods[-1]).lane.add(reading.total())
        for client, figures in reading.by_client().items():
            has_room = client in period.clients or len(period.clients) < MAX_CLIENTS
            period.clients.setdefault(client if has_room else OTHERS, Figures()).add(figures)
        lane.store.save_period(lane.name, period)


async def stored_history(lane: Lane, seconds: float) -> HealthHistory:
    stored = await lane.store.periods(lane.name, time.time() - seconds)
    return await asyncio.to_thread(_summed, stored, seconds / MAX_POINTS)


def _summed(stored: list[dict[str, Any]], step: float) -> HealthHistory:
    points: list[tuple[datetime, Figures]] = []
    clients: dict[str, Figures] = defaultdict(Figures)
    for period in map(Period.model_validate, stored):
        if not points or (period.start - points[-1][0]).total_seconds() >= step:
            points.append((period.start, Figures()))
        points[-1][1].add(period.lane)
        for client, figures in period.clients.items():
            clients[client].add(figures)
    busiest = sorted(clients, key=lambda name: -clients[name].requests)
    return HealthHistory(
        periods=[(start, figures.summary) for start, figures in points],
        clients={name: clients[name].summary for name in busiest},
    )


def _usual_key(lane: Lane, sha256: str) -> str:
    return f"usual {lane.name} {sha256}"

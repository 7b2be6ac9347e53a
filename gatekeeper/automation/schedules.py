"""Starts checks and canaries on time, and remembers over restarts what is due."""

import asyncio
import json
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger
from pydantic import BaseModel, Field

from gatekeeper.common.disk import write_durably
from gatekeeper.config.cron import Schedule
from gatekeeper.config.lane import LaneConfig
from gatekeeper.control.errors import EXPECTED, Conflict, NotFound
from gatekeeper.control.service import NamedPolicy, Service
from gatekeeper.records.lanes import Firing, ScheduleView
from gatekeeper.records.runs import Origin, Run, now
from gates.common.errors import InputError, suggest

log = logging.getLogger(__name__)

MAX_SCHEDULES = 100
RECENT_RUNS = 10
CLOCK_SECONDS = 1.0  # between looks at whether the clock has been set
SMALL_STEP_BACK = timedelta(minutes=5)  # after which no firing is repeated


class Entry(BaseModel):
    lane: str
    name: str
    source: Literal["config", "api"]
    settings: Schedule
    handled: datetime = Field(default_factory=now)  # every firing up to here is dealt with
    last: Firing | None = None

    @property
    def key(self) -> str:
        return f"{self.lane}/{self.name}"


class CrontabTrigger(BaseTrigger):  # type: ignore[misc]
    """Fires as crontab(5) would. APScheduler's own reads weekdays and days differently."""

    def __init__(self, settings: Schedule) -> None:
        self._settings = settings

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        """Skips the firings that were missed, since one run makes up for them all."""
        return self._settings.after(max(previous_fire_time or now, now))


class Schedules:
    """All schedules, in a private file, since a candidate's environment may hold secrets."""

    def __init__(self, service: Service, path: Path, policy: Callable[[str], NamedPolicy]) -> None:
        self._service = service
        self._path = path
        self._policy = policy
        self._entries = {entry.key: entry for entry in _read(path)}
        self._scheduler = AsyncIOScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})

    def declare(self, lanes: Mapping[str, LaneConfig]) -> None:
        """Takes the config's schedules, and keeps what is known of those that have not changed."""
        declared = [
            Entry(lane=lane, name=name, source="config", settings=settings)
            for lane, config in lanes.items()
            for name, settings in config.schedules.items()
        ]
        stored, self._entries = self._entries, {}
        for entry in (*(each for each in stored.values() if each.source == "api"), *declared):
            known = stored.get(entry.key)
            if known and known.settings == entry.settings:
                entry.handled, entry.last = known.handled, known.last
            self._entries[entry.key] = entry
        self._save()

    def follow_rename(self, old: str, new: str) -> None:
        for entry in self._entries.values():
            if entry.lane == old:
                entry.lane = new
        self._entries = {entry.key: entry for entry in self._entries.values()}

    async def run(self) -> None:
        """Fires what is due, until it is cancelled. One whose lane is not served is only kept."""
        for entry in self._entries.values():
            self._schedule(entry)
        self._scheduler.start()
        try:
            await self._follow_clock()
        finally:
            self._scheduler.shutdown()

    async def _follow_clock(self) -> None:
        """Wakes the scheduler when the clock is set or the host wakes, which its timer misses."""
        offset = time.time() - time.monotonic()
        while True:
            await asyncio.sleep(CLOCK_SECONDS)
            before, offset = offset, time.time() - time.monotonic()
            if abs(offset - before) > CLOCK_SECONDS:
                for entry in self._entries.values():
                    self._schedule(entry)

    def _schedule(self, entry: Entry) -> None:
        if entry.lane not in (*self._service.lane_names, *self._service.waiting_lanes):
            return
        if entry.handled > now() + SMALL_STEP_BACK:
            log.warning("schedule %s: the clock has gone back from %s", entry.key, entry.handled)
            entry.handled = now()
        self._scheduler.add_job(
            self.fire,
            CrontabTrigger(entry.settings),
            args=[entry.key],
            id=entry.key,
            next_run_time=entry.settings.after(entry.handled),
            replace_existing=True,
        )

    async def views(self, lane: str | None = None) -> list[ScheduleView]:
        if lane:
            self._service.require_lane(lane)
        lanes = [lane] if lane else self._service.lane_names
        return [
            await self._view(each) for each in list(self._entries.values()) if each.lane in lanes
        ]

    async def put(self, lane: str, name: str, settings: Schedule) -> ScheduleView:
        entry = Entry(lane=lane, name=name, source="api", settings=settings)
        self._service.require_lane(lane)
        self._refuse_if_declared(entry.key)
        if len(self._entries) >= MAX_SCHEDULES and entry.key not in self._entries:
            raise Conflict(f"There are {MAX_SCHEDULES} schedules, which is the limit. Remove one.")
        if settings.candidate:
            await self._service.admit(lane, settings.candidate)
        if settings.policy:
            _, policy = await asyncio.to_thread(self._policy, settings.policy)
            if not (settings.candidate or settings.drain):
                policy.require_untimed()
        self._save(entry)
        self._entries[entry.key] = entry
        self._schedule(entry)
        return await self._view(entry)

    def remove(self, lane: str, name: str) -> None:
        self._service.require_lane(lane)
        if (key := f"{lane}/{name}") not in self._entries:
            names = [entry.name for entry in self._entries.values() if entry.lane == lane]
            raise NotFound(f"There is no schedule '{name}'. {suggest(name, names)}")
        self._refuse_if_declared(key)
        del self._entries[key]
        if job := self._scheduler.get_job(key):
            job.remove()
        self._save()

    async def fire(self, key: str) -> None:
        with suppress(asyncio.CancelledError):  # the controller stops, and it is still due on disk
            while (entry := self._entries.get(key)) and entry.lane in self._service.waiting_lanes:
                await asyncio.sleep(CLOCK_SECONDS)  # it stays due until its lane is adopted
            if entry:
                await self._fire(entry)

    async def _fire(self, entry: Entry) -> None:
        entry.handled = now()
        due = entry.settings.latest(entry.handled)
        try:
            entry.last = await self._start_run(entry, due)
        except EXPECTED as error:
            cause = self._service.mask(entry.lane, str(error))
            entry.last = Firing(at=due, result="missed", detail=cause)
        log.info("schedule %s: %s: %s", entry.key, entry.last.result, entry.last.detail)
        try:
            self._save()
        except OSError as error:
            log.error("%s cannot be written: %s", self._path, error)

    async def _start_run(self, entry: Entry, due: datetime) -> Firing:
        service, settings = self._service, entry.settings
        if (now() - due).total_seconds() > settings.patience:
            raise Conflict("The controller was down, and it is too late to catch up.")
        for run in service.live_runs(entry.lane):
            if run.schedule == entry.name:
                return Firing(at=due, result="skipped", detail=f"Run {run.id} has not ended.")
        policy = await asyncio.to_thread(self._policy, settings.policy) if settings.policy else None
        lane, origin = entry.lane, Origin(f"schedule {entry.name}", schedule=entry.name)
        if not settings.candidate:
            run = await service.check(lane, origin, policy, settings.drain)
        elif reason := await self._nothing_new(entry, policy):
            return Firing(at=due, result="unchanged", detail=reason)
        else:
            (run,) = await service.submit(lane, origin, [settings.candidate], policy)
        return Firing(at=due, result="started", detail=f"Run {run.id}.")

    async def _nothing_new(self, entry: Entry, policy: NamedPolicy | None) -> str | None:
        """Says why a canary would show nothing new, if that is so."""
        service = self._service
        assert entry.settings.candidate
        if not (latest := await service.fetch_latest(entry.lane, entry.settings.candidate)):
            return None  # its run will say why it cannot work
        if latest == service.serving_sha256(entry.lane):
            return "It is what already serves."
        _, rules = await service.canary_policy(entry.lane, policy)
        sha256 = await asyncio.to_thread(lambda: rules.sha256)
        for run in await self._runs(entry, RECENT_RUNS, candidate=latest):
            counts = run.verdict in ("passed", "rejected") and not run.voided
            if counts and run.policy and run.policy.sha256 == sha256:
                return f"It has not changed since run {run.id}."
        return None

    async def _view(self, entry: Entry) -> ScheduleView:
        settings, passed = (
            entry.settings,
            await self._runs(entry, 1, verdict="passed", phase="done"),
        )
        return ScheduleView(
            **entry.model_dump(include={"lane", "name", "source", "last"}),
            **settings.model_dump(include={"cron", "timezone", "policy", "drain"}),
            candidate=(settings.candidate.name or "a candidate") if settings.candidate else None,
            next=settings.upcoming(now(), 3),
            verdicts=[run.verdict for run in await self._runs(entry, RECENT_RUNS) if run.verdict],
            last_success=passed[0].finished_at if passed else None,
        )

    async def _runs(self, entry: Entry, limit: int, **where: str) -> list[Run]:
        page = await self._service.store.runs(
            limit, None, lane=entry.lane, schedule=entry.name, **where
        )
        return page.items

    def _refuse_if_declared(self, key: str) -> None:
        if key in self._entries and self._entries[key].source == "config":
            raise Conflict(f"The schedule {key} is declared in the config file. Change it there.")

    def _save(self, *added: Entry) -> None:
        entries = self._entries | {entry.key: entry for entry in added}
        listed = [entry.model_dump(mode="json") for entry in entries.values()]
        write_durably(self._path, json.dumps({"format": 1, "schedules": listed}, indent=1))


def _read(path: Path) -> list[Entry]:
    try:
        return [Entry(**entry) for entry in json.loads(path.read_text())["schedules"]]
    except FileNotFoundError:
        return []
    except (ValueError, LookupError, TypeError):
        fix = "Restore it from a backup, or delete it and add the API's schedules again"
        raise InputError(f"{path} is damaged, or from a newer release. {fix}.") from None

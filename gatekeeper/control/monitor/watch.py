"""Watches a new baseline for crashes, hangs, faults, errors and a loss of speed."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

from gatekeeper.config.lane import DECLINES, WatchConfig
from gatekeeper.control.lane.journal_format import Traffic
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.lane_slot import LaneSlot
from gatekeeper.control.lane.port import has_lost_its_port
from gatekeeper.control.lane.router_client import RouterState
from gatekeeper.control.lane.start_log import StartLog
from gatekeeper.control.monitor.errors import ErrorRate, is_excess
from gatekeeper.control.monitor.health import HealthMonitor
from gatekeeper.control.monitor.waivers import waived_faults
from gatekeeper.host.contention import start_meter
from gatekeeper.records.health import IncidentKind, Symptom
from gatekeeper.runtimes.base import Instance, RuntimeFailure
from gates.client.dialects.known import DIALECTS
from gates.client.dialects.responses import RESPONSES
from gates.client.endpoint import EndpointError
from gates.common.units import duration
from gates.stats.counts import Table, chance_of_excess
from gates.target import Meter, user

# A session that loops has it in hundreds of replies, and every model has such sessions.
OF_ONE_SESSION = ("stuck_loop",)
LEAST_OLD_REPLIES = 50
BUSY_HOST = 0.1  # the share of the time in which other programs keep the engine waiting
SLOW_AGAIN = 4  # replies, on a host that is not busy
PROVED_WORSE = 1e-5  # an equal engine's chance at one look; a watch takes thousands

Found = tuple[IncidentKind, str]


class FaultRate:
    """Follows the router's counters. Only the latest replies count, or good hours would hide it."""

    def __init__(self, settings: WatchConfig, before: Traffic) -> None:
        self._settings, self._before = settings, before
        self._last: RouterState | None = None
        self._steps: deque[tuple[int, Counter[str]]] = deque()

    def add(self, state: RouterState) -> None:
        last, self._last = self._last, state
        if last and last.pid == state.pid and state.checked > last.checked:
            faults = Counter(state.faults) - Counter(last.faults)
            # One client can cause these at will, so `ErrorRate` weighs them.
            faults -= Counter(server_error=state.error_replies - last.error_replies)
            self._steps.append((state.checked - last.checked, faults))
        while self._steps and self._checked - self._steps[0][0] >= self._settings.replies:
            self._steps.popleft()

    def excess(self, waived: Collection[str]) -> str | None:
        settings, faults = self._settings, sum((each for _, each in self._steps), Counter[str]())
        ignored = {*settings.waive, *waived, *OF_ONE_SESSION}
        faulty, kinds = _count_faulty(faults, ignored)
        old = self._before.replies
        table = Table(faulty, self._checked, _count_faulty(old, ignored)[0], sum(old.values()))
        # A few old replies with a fault must not excuse much, so they count as part of more.
        usual = table.baseline_failures / max(table.baseline_tries, LEAST_OLD_REPLIES)
        if faulty < settings.min_faults or faulty <= settings.max_fault_rate * self._checked:
            return None
        is_proved_worse = chance_of_excess([table]) <= PROVED_WORSE
        if not (is_proved_worse or is_excess(settings, faulty, self._checked, usual)):
            return None
        than = f", where the old baseline had them in {usual:.1%}," if usual else ""
        return f"had faults in {faulty} of {self._checked} live replies ({kinds}){than}"

    @property
    def _checked(self) -> int:
        return sum(checked for checked, _ in self._steps)


def _count_faulty(replies: Mapping[str, int], ignored: set[str]) -> tuple[int, str]:
    """Returns how many replies have a fault that counts, and names those faults."""
    counted = [({*key.split(",")} - {"", *ignored}, number) for key, number in replies.items()]
    kinds = ", ".join(sorted({code for codes, _ in counted for code in codes}))
    return sum(number for codes, number in counted if codes), kinds


@dataclass(frozen=True)
class Trouble:
    """A reason to roll back."""

    kind: IncidentKind
    cause: str
    promotion: str | None  # the run to undo, unless someone else put the engine in
    force: bool  # the requests in flight are not to be waited for


class Watch:
    def __init__(self, lane: Lane, health: HealthMonitor) -> None:
        self._lane = lane
        self._health = health
        # These are of one start of the engine: replies that a restart cut off are not its faults.
        self._boot: float | None = None
        self._rates: tuple[FaultRate, ErrorRate] | None = None
        self._start_log: StartLog | None = None
        self._worked = False
        self._waived: set[str] = set()
        self._meter: Meter | None = None  # since the last look at a slow lane
        self._slow_when_busy = 0  # the count of slow replies when the host was last busy
        self._stalled_since: float | None = None
        self._engine, self._lost_its_port, self._excused_restarts = "", False, 0

    async def look(self, verified: bool = False) -> Trouble | None:
        """Looks for a reason to roll back. With `verified`, a run has just proved the engine."""
        lane, settings, watched = self._lane, self._lane.config.watch, self._lane.journal.watched
        if not (settings and watched):
            return None
        try:
            engine = await lane.find(lane.journal.baseline.id)
        except RuntimeFailure:
            return None
        if not engine:
            return None
        if engine.id != self._engine:
            self._engine, self._lost_its_port, self._excused_restarts = engine.id, False, 0
        if not self._rates or engine.boot != self._boot or not engine.running:
            self._start_log = StartLog(LaneSlot(lane), engine.id)
            self._boot = engine.boot
            self._rates = FaultRate(settings, watched.before), ErrorRate(settings, watched.before)
            self._worked, self._stalled_since, self._meter, self._waived = False, None, None, set()
        self._worked |= verified or self._health.pulse == "generating"
        if await self._is_displaced(engine):
            return None
        found = await self._find_trouble(engine, settings, *self._rates)
        if not found or lane.journal.state.intent or lane.journal.watched != watched:
            return None  # a run has the lane, or had it meanwhile
        if not watched.run:  # no rollback follows, so a crash is over once the engine is back
            self._excused_restarts = engine.restarts
        kind, what = found
        is_broken = kind in ("down", "hung")
        return Trouble(kind, what, watched.run, force=is_broken or watched.tried)

    async def _find_trouble(
        self, engine: Instance, settings: WatchConfig, faults: FaultRate, errors: ErrorRate
    ) -> Found | None:
        found: Found | None = None
        name = self._lane.journal.baseline.name
        if crash := _crash(engine, self._excused_restarts):
            found = "down", crash
        elif hang := await self._hang(engine):
            found = "hung", hang
        if kind_and_deed := found or await self._faults(engine, faults, errors):
            return kind_and_deed[0], f"{name} {kind_and_deed[1]} while it was watched."
        if symptom := self._decline(engine, settings):
            return symptom.kind, f"{name} got worse while it was watched. {symptom.text}"
        return None

    def _decline(self, engine: Instance, settings: WatchConfig) -> Symptom | None:
        """Returns a loss of speed, of cache hits or of acceptance that is the engine's own."""
        lane, kinds = self._lane, set(DECLINES) - set(settings.waive)
        symptoms = [each for each in lane.symptoms if each.kind in kinds]
        if not symptoms or lane.bypass.recent:  # such clients add a load that nobody sees
            self._meter = None
            return None
        if certain := [each for each in symptoms if each.kind != "slow"]:
            return certain[0]
        meter, self._meter = self._meter, start_meter(engine.pid, engine.boot)
        if not meter or (meter() or 0) > BUSY_HOST:
            self._slow_when_busy = symptoms[0].slow_replies
        is_its_own = symptoms[0].slow_replies - self._slow_when_busy >= SLOW_AGAIN
        return symptoms[0] if is_its_own else None

    async def _is_displaced(self, engine: Instance) -> bool:
        """Tells whether another has taken its port, and it has not served since."""
        is_well = engine.running and self._health.pulse == "generating"
        if not is_well or engine.restarts > self._excused_restarts:
            with suppress(RuntimeFailure):
                self._lost_its_port |= await has_lost_its_port(self._lane, engine)
        if not self._lost_its_port:
            self._excused_restarts = min(self._excused_restarts, engine.restarts)
            return False
        self._excused_restarts, self._stalled_since = engine.restarts, None
        self._lost_its_port = not is_well
        return True

    async def _faults(self, engine: Instance, faults: FaultRate, errors: ErrorRate) -> Found | None:
        if not (state := await self._lane.router.state()):
            return None
        faults.add(state)
        if faults.excess(self._waived):  # the policy is read only then, since it may be large
            self._waived = await asyncio.to_thread(waived_faults, self._lane)
        found: Found | None = (
            ("faulty", excess) if (excess := faults.excess(self._waived)) else None
        )
        for path in errors.add(state):
            if not found and (excess := await self._errors(engine, errors, path)):
                found = "failing", excess
        if not found:
            return None
        async with self._lane.direct(engine.recipe) as endpoint:
            return found if await endpoint.healthy() else None  # or someone is stopping it

    async def _errors(self, engine: Instance, rate: ErrorRate, path: str) -> str | None:
        """Describes a path's errors, if more than one client's word blames the engine for them."""
        if refused := rate.refusals_of_known_shapes(path):
            return (
                f"refused {refused} live requests to {path} of a kind that the old baseline served"
            )
        total = rate.total(path)
        failed = f"failed {total.errors} of {total.requests} live requests to {path}"
        if rate.fails_several(path):
            return f"{failed}, from several clients,"
        if rate.has_excess(path) and await self._fails_ours(engine, path, rate.had_route(path)):
            return f"{failed}, and a plain request of ours,"
        return None

    async def _fails_ours(self, engine: Instance, path: str, had_route: bool) -> bool:
        """Tells whether the plainest request fails there too."""
        if not (dialect := DIALECTS.get(path)):
            return False
        with suppress(EndpointError):
            async with self._lane.direct(engine.recipe) as endpoint:
                model = (await endpoint.models())[0].name
                asked = {"input" if dialect is RESPONSES else "messages": [user("Say OK.")]}
                body = {"model": model, dialect.budget: 16, **asked}
                status = (
                    await endpoint.chat(body, self._lane.config.probe_timeout, dialect)
                ).status
                return status == 400 or status >= 500 or (status == 404 and had_route)
        return False

    async def _hang(self, engine: Instance) -> str | None:
        pulse, config = self._health.pulse, self._lane.config
        if pulse == "generating" or not engine.running or await self._is_starting(engine):
            self._stalled_since = None
        elif pulse:
            self._stalled_since = self._stalled_since or time.monotonic()
            if (stalled := time.monotonic() - self._stalled_since) > config.probe_timeout:
                return f"generated nothing for {duration(stalled)}"
        return None

    async def _is_starting(self, engine: Instance) -> bool:
        """Tells whether it is starting again, say after a reboot, and still has time for that."""
        if self._worked or not self._start_log:
            return False
        with suppress(RuntimeFailure):
            await self._start_log.read()
        config = self._lane.config
        patience = max(config.max_offline, config.startup_timeout)
        return not self._start_log.is_stalled and time.time() - engine.boot < patience


def _crash(engine: Instance, excused_restarts: int) -> str | None:
    """Says how it crashed, if it did. A reboot or a requested stop is not the model's doing."""
    if engine.restarts > excused_restarts:
        return "crashed and was restarted"
    if engine.running or engine.stopped_by_request or engine.replicas or engine.exit_code is None:
        return None
    return "was OOM-killed" if engine.oom else f"exited with code {engine.exit_code}"

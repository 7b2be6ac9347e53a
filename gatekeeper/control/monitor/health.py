"""Looks at an open lane: who changed it, whether it generates, whether its router is up."""

import asyncio
import logging
import time
from contextlib import suppress

from gatekeeper.control.errors import RouterFailure
from gatekeeper.control.lane.boot import first_token
from gatekeeper.control.lane.engine_url import follow_engine_url
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.pulse import require_progress
from gatekeeper.control.monitor.router import should_be_closed
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.records.health import Symptom
from gatekeeper.records.lanes import Pulse
from gatekeeper.runtimes.base import Instance, RuntimeFailure, exit_reason
from gates.client.endpoint import Endpoint, EndpointError
from gates.engine.metrics import EngineMetrics

log = logging.getLogger(__name__)

RECHECK_SECONDS = 0.5  # while the engine is silent, so that its return shows soon
COUNTERS_SECONDS = 1  # a run waits for them
SHOW_KEY_SECONDS = 5  # the lane's lock is held meanwhile
DOUBT_SECONDS = 20  # for which something may fail to answer, before that is an incident

JUST_STARTED = "The controller has only just started."
_PROBLEMS = {
    "hung": "The engine says that it is healthy, but generates nothing.",
    "silent": "The engine does not answer. It may still be starting.",
}


class HealthMonitor:
    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self._metrics: EngineMetrics | None = None
        self._trouble: str | None = JUST_STARTED
        self._resets = 0
        self.engine: Instance | None = None
        self._generating_boot: float | None = None  # the start of it that has been seen to work
        self._problem_since: float | None = None
        self._last_error: str | None = None  # that a stopped engine has logged
        self.pulse: Pulse | None = None
        self.warnings: list[str] = []

    @property
    def problem(self) -> str | None:
        return self._trouble or _PROBLEMS.get(self.pulse or "")

    @property
    def symptom(self) -> Symptom | None:
        if not (problem := self.problem) or problem == JUST_STARTED:
            return None
        if self.engine and not self.engine.running:
            ending = f"The engine {exit_reason(self.engine, self.engine)}."
            return Symptom("down", problem, tuple(filter(None, [ending, self._last_error])))
        if self.pulse == "hung":
            return Symptom("hung", problem)
        return Symptom("down", problem) if self._lasted >= DOUBT_SECONDS else None

    @property
    def _lasted(self) -> float:
        return time.monotonic() - self._problem_since if self._problem_since else 0

    @property
    def interval(self) -> float:
        """Returns the seconds to wait before the next `check`."""
        if self.pulse == "silent" and not self._trouble:
            return RECHECK_SECONDS
        return self._lane.config.heartbeat

    async def check(self) -> None:
        """Looks at the lane whenever it is open, and mends it only while no job runs."""
        if not self._lane.lock.locked():
            async with self._lane.lock:
                await self.look()
        elif not self._lane.journal.state.intent:
            await self._observe()
        if not self._lane.journal.state.intent:  # a job may leave the lane open for hours
            await self._heartbeat()
            await self._lane.look_for_bypass()
        self._problem_since = (self._problem_since or time.monotonic()) if self.problem else None

    def reset(self) -> None:
        """Forgets what was seen, or is being probed, since a job has restarted the engine."""
        self._trouble = self.pulse = self._metrics = self._problem_since = None
        self._resets += 1

    async def is_still_hung(self) -> bool:
        """Tells whether it is known to hang, as opposed to starting, and has done nothing since."""
        engine, before = self.engine, self._metrics
        if not (engine and engine.running) or self._trouble:
            return False
        has_worked = engine.boot == self._generating_boot
        is_frozen = self.pulse == "silent" and has_worked and self._lasted >= DOUBT_SECONDS
        if not (self.pulse == "hung" or is_frozen):
            return False
        with suppress(RuntimeFailure):
            if (now := await self._lane.occupant()) and now.boot == engine.boot:
                return not (before and (await self.read_counters()).advanced_since(before))
        return False

    async def read_counters(self) -> EngineMetrics:
        with suppress(TimeoutError):
            async with asyncio.timeout(COUNTERS_SECONDS):
                async with self._lane.direct(self._lane.journal.baseline.recipe) as engine:
                    return await engine.metrics()
        return EngineMetrics(failure="they took too long")

    async def look(self) -> None:
        """Looks at the router and the engine, with no probe. The caller holds the lane's lock."""
        lane = self._lane
        if lane.journal.unsaved:
            lane.journal.save_again()
        try:
            closed = should_be_closed(lane)
            if (await lane.router.ensure()).closed != closed:
                await lane.router.command(closed=closed)
            occupant = await lane.occupant()
            self.warnings = await lane.runtime.warnings(occupant.recipe) if occupant else []
        except (RouterFailure, RuntimeFailure) as failure:
            self._trouble = str(failure)
            return
        if occupant and lane.accept(occupant):
            log.warning("%s: someone else changed the engine; it is now the baseline", lane.name)
        await follow_engine_url(lane)
        if occupant and not occupant.running and occupant != self.engine:
            await self._read_last_error(occupant)
        self._note(occupant, await self._is_healthy())
        await self._show_key()

    async def _observe(self) -> None:
        """Looks at the engine beside a job, which may close the lane meanwhile."""
        resets = self._resets
        try:
            occupant, trouble = await self._lane.occupant(), None
        except RuntimeFailure as failure:
            occupant, trouble = None, str(failure)
        is_healthy = await self._is_healthy()
        if resets == self._resets and not self._lane.journal.state.intent:
            self._note(occupant, is_healthy)
            self._trouble = trouble or self._trouble

    async def _read_last_error(self, stopped: Instance) -> None:
        self._last_error = None
        with suppress(RuntimeFailure):
            log_text = (
                "" if stopped.stopped_by_request else await self._lane.runtime.logs(stopped.id)
            )
            if cause := stopped.recipe.profile.explain(log_text):
                self._last_error = self._lane.redactor.text(f"The cause: {cause}.")

    async def _is_healthy(self) -> bool:
        async with self._lane.direct(self._lane.journal.baseline.recipe) as engine:
            return await engine.healthy()

    def _note(self, occupant: Instance | None, is_healthy: bool) -> None:
        self.engine = occupant
        stopped = "The engine is not running. `gatekeeper recover` starts it."
        if occupant and occupant.obstacle:
            stopped = f"The engine {exit_reason(occupant, occupant)}."
        self._trouble = None if occupant and occupant.running else stopped
        if not is_healthy:
            self.pulse = "silent"
        elif self.pulse == "silent":
            self.pulse = None
        self._lane.bypass.has_one_engine = not occupant or len(occupant.replicas) <= 1

    async def _show_key(self) -> None:
        """Sends a probe through the router, which opens the fallback only to keys that worked."""
        lane, recipe = self._lane, self._lane.journal.baseline.recipe
        wanted = lane.config.router.fallback and self.pulse not in _PROBLEMS
        if wanted and (state := await lane.router.state()) and not state.known_keys:
            with suppress(EndpointError, TimeoutError):
                async with asyncio.timeout(SHOW_KEY_SECONDS), lane.routed(recipe) as routed:
                    await first_token(lane, routed, recipe)

    async def _heartbeat(self) -> None:
        """Sends a probe only if the engine's own metrics show no work since the last beat."""
        recipe, resets = self._lane.journal.baseline.recipe, self._resets
        async with self._lane.direct(recipe) as engine:
            if not await engine.healthy():
                return
            before, metrics = self._metrics, await engine.metrics()
            await self._lane.traffic.pause(metrics)
            works = bool(before and metrics.advanced_since(before))
            works = works or await self._answers_or_advances(engine, recipe, metrics)
            self._metrics = metrics = await engine.metrics()
            is_up = works or await engine.healthy()  # it may have died during the probe
        if not self._lane.lock.locked():  # a run has its own probes
            await self._lane.traffic.resume(metrics)
        if resets == self._resets and not self._lane.journal.state.intent:
            self.pulse = "generating" if works else "hung" if is_up else "silent"
            if works and self.engine:
                self._generating_boot = self.engine.boot

    async def _answers_or_advances(
        self, engine: Endpoint, recipe: Recipe, before: EngineMetrics
    ) -> bool:
        try:
            await require_progress(self._lane, engine, recipe, before)
        except EndpointError:
            return False
        return True

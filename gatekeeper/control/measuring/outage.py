"""How long a canary will keep the lane offline, from the baseline's samples, log and pace."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress

from gatekeeper.config.lane import LaneConfig
from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.measuring.cache import SampleCache
from gatekeeper.control.measuring.targets import capacity_of, longest_served
from gatekeeper.records.runs import Outage
from gatekeeper.runtimes.base import RuntimeFailure
from gates.client.endpoint import Endpoint, EndpointError
from gates.common.units import duration
from gates.judging import GateRun
from gates.pace import Pace, Span
from gates.probes.pacing import measure_pace
from gates.target import Target

RESTORE_MARGIN = 1.5
PACE_SECONDS = 45


async def estimate_outage(
    lane: Lane, cache: SampleCache, runs: Sequence[GateRun], trials: int = 1, may_ask: bool = True
) -> Outage:
    """Estimates it for so many candidates that pass, and are as quick as the baseline."""
    baseline, log = lane.journal.baseline, ""
    with suppress(RuntimeFailure):
        log = await lane.runtime.logs(baseline.id or "", start=True)
    pace = await _pace(lane, cache, log, may_ask)
    start = baseline.boot_seconds or baseline.recipe.profile.start_seconds(log)
    return add_up(lane.config, runs, pace, start, trials)


def add_up(
    config: LaneConfig, runs: Sequence[GateRun], pace: Pace | None, boot: float | None, trials: int
) -> Outage:
    start = None if boot is None else (boot, boot)
    gates = {run.gate.label: run.gate.estimate_seconds(run.baseline or [], pace) for run in runs}
    parts: dict[str, Span | None] = {}
    timed = [run for run in runs if run.gate.needs_idle_baseline]
    unmeasured = [run.gate for run in timed if not (run.baseline or run.obstacle)]
    if timing := _total(gate.estimate_seconds([], pace) for gate in unmeasured):
        # It costs nothing if the lane happens to be idle for long enough beforehand.
        parts["timing the baseline"] = (0, timing[1])
    if pace and any(run.gate.has_yet_to_strain(pace) for run in runs):
        deep = (gates[run.gate.label] for run in runs if run.gate.goes_deep)
        parts["the baseline's first long prompts"] = _total(deep)
    for name, part in {"the candidate's start": start, **gates}.items():
        parts[name] = _total([part] * trials)
    parts["the baseline's start"] = start
    if again := _total(gates[run.gate.label] for run in timed if run.gate.depends_on_host):
        # It follows a baseline's first timing, and any result that a slow host could explain.
        parts["timing the baseline again"] = (0, again[1])
    least, most = _total(parts.values()) or (0, 0)
    return Outage(parts=parts, least=least, most=most, allowed=config.max_offline)


def _total(spans: Iterable[Span | None]) -> Span | None:
    """Adds up those that are known, if any is."""
    known = [span for span in spans if span]
    return (sum(span[0] for span in known), sum(span[1] for span in known)) if known else None


async def ask_pace(engine: Endpoint, config: LaneConfig) -> Pace | None:
    """Times a few requests. Returns None if the engine is too busy or fails."""
    with suppress(EndpointError, TimeoutError):
        async with asyncio.timeout(PACE_SECONDS):
            served = (await engine.models())[0]
            target = Target(
                engine, served.name, served.context, PACE_SECONDS, config.client_settings
            )
            if pace := await measure_pace(target):
                return pace.model_copy(update={"context": served.context})
    return None


async def _pace(lane: Lane, cache: SampleCache, log: str, may_ask: bool) -> Pace | None:
    recipe, pace = lane.journal.baseline.recipe, await cache.pace()
    may_ask = may_ask and not lane.journal.state.intent
    async with lane.direct(recipe) as engine:
        if may_ask and not pace and (pace := await ask_pace(engine, lane.config)):
            cache.keep_pace(pace)
        if pace:
            pace.capacity, pace.has_sandbox = capacity_of(recipe, log), bool(lane.find_sandbox)
            pace.longest_served = await longest_served(lane, engine)
    return pace


def time_to_spend(lane: Lane, outage: Outage) -> float:
    """Returns what is left of max_offline once the restore has been set aside, with a margin."""
    require_fits(outage)
    return lane.config.max_offline - RESTORE_MARGIN * restore_seconds(lane)


def restore_seconds(lane: Lane) -> float:
    guess = min(lane.config.startup_timeout, lane.config.max_offline / 2) / RESTORE_MARGIN
    return lane.journal.baseline.boot_seconds or guess


def require_fits(outage: Outage) -> None:
    if not outage.fits:
        raise Stop(
            "error",
            f"This plan needs at least {duration(outage.least)} offline, and max_offline is "
            f"{duration(outage.allowed)}; raise it, or use a lighter policy.",
        )


@asynccontextmanager
async def within_max_offline(lane: Lane, seconds: float | None) -> AsyncIterator[asyncio.Timeout]:
    try:
        async with asyncio.timeout(seconds) as limit:
            yield limit
    except TimeoutError:
        if not limit.expired():
            raise
        reason = (
            f"Stopped early, to be back within max_offline ({duration(lane.config.max_offline)})."
        )
        raise Stop("aborted", reason) from None

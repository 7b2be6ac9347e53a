"""How long a canary will keep the lane offline, from what the baseline has taken before."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from gatekeeper.control.lane.lane import Lane, Stop
from gatekeeper.runs import Outage
from gates.builtin.soak import Soak
from gates.common.units import duration
from gates.judging import GateRun
from gates.packs.episodes import Episode
from gates.packs.gate import PackGate
from gates.probes.gate import Attempt, ProbeGate
from gates.timing.comparison import MIN_SAMPLES
from gates.timing.gate import TimedGate

RESTORE_MARGIN = 1.5


def estimate_outage(lane: Lane, trials: Sequence[GateRun]) -> Outage:
    """For a candidate that passes, and is as quick as the baseline."""
    boot, used = (
        lane.journal.baseline.boot_seconds,
        [s.usage for t in trials for s in t.baseline or [] if s.usage.tokens],
    )
    tokens = sum(usage.tokens for usage in used)
    pace = sum(usage.seconds for usage in used) / tokens if tokens else None
    parts = {"the candidate's start": _fixed(boot)}
    parts |= {trial.gate.gate: _gate(trial, pace) for trial in trials[1:]}
    parts["the baseline's start"] = _fixed(boot)
    known = [part for part in parts.values() if part]
    return Outage(
        parts=parts,
        least=sum(least for least, _ in known),
        most=sum(most for _, most in known),
        allowed=lane.config.max_offline,
    )


def time_to_spend(lane: Lane, outage: Outage) -> float:
    """What is left of max_offline once the restore has been set aside."""
    config, boot = lane.config, lane.journal.baseline.boot_seconds
    reserve = boot * RESTORE_MARGIN if boot else min(config.startup_timeout, config.max_offline / 2)
    if not outage.fits:
        raise Stop(
            "error",
            f"This plan needs at least {duration(outage.least)} offline, and max_offline is "
            f"{duration(config.max_offline)}; raise it, or use a lighter policy.",
        )
    return config.max_offline - reserve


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


def _fixed(seconds: float | None) -> tuple[float, float] | None:
    return None if seconds is None else (seconds, seconds)


def _gate(trial: GateRun, pace: float | None) -> tuple[float, float] | None:
    gate, samples = trial.gate, trial.baseline
    if isinstance(gate, Soak):
        return _fixed(gate.duration)
    if isinstance(gate, TimedGate):
        if samples:
            each = sum(sample.usage.seconds for sample in samples) / len(samples)
            return MIN_SAMPLES * each, gate.samples * each
        # The baseline has to be measured too, with every sample.
        each = gate.tokens_a_round * (pace or 0)
        return ((gate.samples + MIN_SAMPLES) * each, 2 * gate.samples * each) if pace else None
    if not samples:
        return None
    if isinstance(gate, PackGate):  # how well the candidate batches is not known beforehand
        alone = sum(s.usage.seconds for s in samples if isinstance(s, Episode) and not s.confirming)
        return alone / gate.max_concurrency, alone
    once = [s for s in samples if not isinstance(s, Attempt) or s.number == 1]
    repeats = gate.repeats if isinstance(gate, ProbeGate) else 1
    return _fixed(repeats * sum(sample.usage.seconds for sample in once))

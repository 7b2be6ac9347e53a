"""How long a canary will keep the lane offline, from what the baseline has taken before."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.lane import Lane
from gatekeeper.runs import Outage
from gates.common.units import duration
from gates.judging import GateRun

RESTORE_MARGIN = 1.5


def estimate_outage(lane: Lane, runs: Sequence[GateRun]) -> Outage:
    """Estimates it for a candidate that passes, and is as quick as the baseline."""
    boot = lane.journal.baseline.boot_seconds
    start = None if boot is None else (boot, boot)
    used = [each.usage for run in runs for each in run.baseline or [] if each.usage.tokens]
    tokens = sum(usage.tokens for usage in used)
    seconds_a_token = sum(usage.seconds for usage in used) / tokens if tokens else None
    parts = {"the candidate's start": start}
    for run in runs:
        if not run.gate.first_and_last:
            parts[run.gate.label] = run.gate.estimate_seconds(run.baseline or [], seconds_a_token)
    parts["the baseline's start"] = start
    known = [part for part in parts.values() if part]
    return Outage(
        parts=parts,
        least=sum(least for least, _ in known),
        most=sum(most for _, most in known),
        allowed=lane.config.max_offline,
    )


def time_to_spend(lane: Lane, outage: Outage) -> float:
    """Returns what is left of max_offline once the restore has been set aside."""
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

"""Compares how often two sides' replies to the same requests have a fault, or a call."""

from collections.abc import Iterator, Set, Sized
from statistics import fmean

from pydantic import BaseModel

from gates.common.units import count
from gates.evaluations.gate import CaseSample, by_case, percent
from gates.results import Judgement, Status
from gates.stats.counts import rate_ruled_out
from gates.stats.scores import Scores


class Choice(BaseModel):
    """What one reply did. It holds hashes, since a request may be a client's."""

    tools: str
    arguments: str  # with the tools
    hazard: bool
    evidence: str | None = None


class Replayed(CaseSample):
    identifiers = CaseSample.identifiers | {"tools", "arguments"}

    called: bool | None = None  # None if it had no tool to call
    choices: list[Choice] = []  # a baseline's has two, to show how far it agrees with itself


def fault_rate(
    ours: list[Replayed], theirs: list[Replayed], codes: Set[str], limit: float | None
) -> Judgement:
    clean, before, seen = _clean(ours, codes), _clean(theirs, codes), _seen(ours, codes)
    rate, requests = 1 - fmean(clean.values()), count(len(clean), "request")
    status: Status = "passed"
    summary = f"faults in {rate:.1%} of {requests} ({', '.join(seen)})"
    if not seen:
        ruled_out = 100 * rate_ruled_out(len(ours))
        summary = f"no fault in {requests}, which rules out a rate above {ruled_out:.2g}%"
    elif limit is not None and rate > limit + 1e-9:
        status, summary = "failed", f"{summary}, over the limit of {limit:.1%}"
    elif limit is None and not before:
        status, summary = "inconclusive", f"{summary}; without a baseline, set max_fault_rate"
    row = percent("fault rate", rate, 1 - fmean(before.values()) if before else None, limit)
    row.better = "lower"
    return Judgement(status=status, summary=summary, measurements=[row])


def fault_rises(
    ours: list[Replayed], theirs: list[Replayed], codes: Set[str], limit: float
) -> Iterator[Judgement]:
    """Judges each kind and all together, or a fault of the baseline's would hide a new one."""
    seen = _seen(ours, codes)
    for name, kinds in [*((code, {code}) for code in seen), ("faults of any kind", codes)]:
        if not (scores := Scores.paired(_clean(ours, kinds), _clean(theirs, kinds))):
            return
        status, overall = scores.within(limit), kinds is codes
        rise = f"{name} rose from {1 - scores.baseline:.1%} to {1 - scores.candidate:.1%}"
        summary = ""
        if scores.is_thin(limit):
            summary = too_few(ours, "a rise in faults") if overall else ""
        elif status != "passed" and not (overall and len(seen) == 1):
            summary = f"{rise} of requests"
        yield Judgement(
            status=status,
            summary=summary,
            measurements=[scores.measurement("clean replies, change", limit)] if overall else [],
        )


def call_rate(ours: list[Replayed], theirs: list[Replayed], limit: float) -> Iterator[Judgement]:
    """Judges the net change in calls, since sampling alone flips requests both ways."""
    now, before = (
        by_case((s.case, s.called) for s in side if s.called is not None and not s.unscored)
        for side in (ours, theirs)
    )
    fewer, more = Scores.paired(now, before), Scores.paired(before, now)
    if fewer and more:
        change = fewer if fewer.candidate < fewer.baseline else more
        summary = (
            f"called a tool on {fewer.candidate:.0%} of requests with tools, "
            f"and the baseline on {fewer.baseline:.0%}"
        )
        yield Judgement(
            status=change.within(limit),
            summary=too_few(now, "a change in calls") if change.is_thin(limit) else summary,
            measurements=[percent("called a tool", fewer.candidate, fewer.baseline)],
        )


def too_few(requests: Sized, what: str) -> str:
    return f"it would take more than {count(len(requests), 'request')} to rule out {what}"


def _clean(samples: list[Replayed], codes: Set[str]) -> dict[str, float]:
    return by_case((s.case, not any(f.code in codes for f in s.findings)) for s in samples)


def _seen(samples: list[Replayed], codes: Set[str]) -> list[str]:
    return sorted({finding.code for sample in samples for finding in sample.findings} & codes)

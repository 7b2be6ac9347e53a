"""Measurements and runs in words, the same in every kind of report."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from gatekeeper.records.lanes import ScheduleView
from gatekeeper.records.runs import OtherAttempt, Ranking, Run, Standing, now
from gates.common.units import duration, figure
from gates.results import Finding, GateResult, Measurement

# Control characters, and the marks that reverse the direction of text.
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")

HEADINGS = ("measure", "baseline", "candidate", "ratio (interval)", "limit", "boot noise")
RANKING_HEADINGS = ("place", "candidate", "value", "of the baseline (interval)", "verdict")
TIES = "Only a pass has a place. A range of places is a tie, within the noise."
OUTCOMES = {
    "untouched": "The engine was not touched",
    "restored": "The baseline is back and verified",
    "promoted": "The new baseline is serving and verified",
    "degraded": "The lane is degraded",
}


def printable(text: str) -> str:
    """Escapes someone else's text, so that it can neither move a cursor nor hide."""
    return _INVISIBLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def amount(value: float | None, unit: str = "") -> str:
    if value is None:
        return "-"
    return f"{figure(value)}{'' if unit in ('%', '') else ' '}{unit}"


def ratio(measurement: Measurement) -> str:
    if measurement.ratio is None:
        ends = measurement.interval
        if ends and measurement.boot_noise is not None:  # around its own value
            return f"{amount(ends[0])} to {amount(ends[1], measurement.unit)}"
        return f"{ends[0]:+.1f} to {ends[1]:+.1f} points" if ends else ""
    low, high = measurement.interval or (None, None)
    return f"{measurement.ratio:.3f}" + (f" ({low:.3f} to {high:.3f})" if low else "")


def limit(measurement: Measurement) -> str:
    limits, in_unit = [], measurement.limit
    if measurement.ratio is not None:
        in_unit = measurement.absolute_limit
        if measurement.limit is not None:
            limits.append(f"{measurement.limit:.3f}".removesuffix("0"))
    if in_unit is not None:
        limits.append(amount(in_unit, measurement.unit))
    bound = "≥" if measurement.better == "higher" else "≤"
    return " and ".join(f"{bound} {each}" for each in limits)


def failed_first(results: Iterable[GateResult]) -> list[GateResult]:
    return sorted(results, key=lambda each: each.status != "failed")


def standing_of(result: GateResult) -> str:
    """Returns its status, or `warning` for a failure that decides nothing."""
    return "warning" if result.advisory and result.status in ("failed", "error") else result.status


def told_apart(runs: Sequence[Run]) -> list[Run]:
    """Adds its run's id to each candidate's name that another of them has too."""
    titles = Counter(run.title for run in runs)

    def renamed(run: Run) -> Run:
        if not run.candidate or titles[run.title] == 1:
            return run
        candidate = run.candidate.model_copy(update={"name": f"{run.title} ({run.id})"})
        return run.model_copy(update={"candidate": candidate})

    return list(map(renamed, runs))


def attempt_verdict(attempt: OtherAttempt) -> str:
    if attempt.voided:
        return f"{attempt.verdict}, voided by {attempt.voided.actor}: {attempt.voided.reason}"
    return attempt.verdict or ""


def acts(run: Run) -> list[str]:
    """Says what operators have done about a run since its verdict."""
    said = [run.override_sentence] if run.override_sentence else []
    if run.voided:
        said.append(f"{run.voided.actor} voided its samples: {run.voided.reason}")
    return said


def noise(measurement: Measurement) -> str:
    return f"{measurement.boot_noise:.1%}" if measurement.boot_noise else ""


def cells(measurement: Measurement) -> list[str]:
    sides = [
        amount(side, measurement.unit) for side in (measurement.baseline, measurement.candidate)
    ]
    return [measurement.name, *sides, ratio(measurement), limit(measurement), noise(measurement)]


def ranked_by(ranking: Ranking) -> str:
    if ranking.measure:
        return f"Ranked by {ranking.measure}"
    has_ended = all(each.verdict for each in ranking.items)
    return "No speed to rank them by" if has_ended else "Not ranked yet"


def standing(each: Standing) -> tuple[str, str, str]:
    """Returns its place, its value and its ratio."""
    if not (measurement := each.measurement):
        return "-", "not measured", ""
    places = " to ".join(map(str, dict.fromkeys(each.places or "-")))
    return places, amount(measurement.candidate, measurement.unit), ratio(measurement)


def truncation(result: GateResult) -> str:
    return f"{result.truncated} of {result.replies}" if result.replies else ""


def span(least: float, most: float) -> str:
    return " to ".join(dict.fromkeys(map(duration, (least, most))))


def verdict_so_far(run: Run) -> str:
    """Returns its verdict, or that it has none yet. A phase such as `baseline` reads like one."""
    return run.verdict or ("queued" if run.phase == "queued" else "running")


def outcome(run: Run) -> str:
    offline = f"{duration(run.offline_seconds)} offline" if run.offline_seconds else "never offline"
    if run.offline_seconds and run.tuning and run.tuning.together:
        offline += ", as its share of one outage"
    if (run.kind, run.outcome) == ("rollback", "promoted"):
        return f"The earlier baseline is serving and verified; {offline}."
    return f"{OUTCOMES[run.outcome]}; {offline}." if run.outcome else f"Now: {run.phase}."


def ago(moment: datetime) -> str:
    seconds = (now() - moment).total_seconds()
    whole = max(1, round(abs(seconds)))
    span = duration(whole if whole < 60 else 60 * round(whole / 60))
    return f"{span} ago" if seconds >= 0 else f"in {span}"


def excused(text: str, finding: Finding) -> str:
    """Adds why a finding is not held against the candidate, if it is not."""
    return f"{text} ({finding.excuse})" if finding.excuse else text


def said(message: dict[str, Any]) -> str:
    """Returns a chat message's text and its calls."""
    functions = [call["function"] for call in message.get("tool_calls") or []]
    calls = [f"{each['name']}({each.get('arguments')})" for each in functions]
    return "\n".join(filter(None, [str(message.get("content") or ""), *calls]))


def evidence_page(link: str) -> str:
    return f"/evidence/{link.rpartition('/')[2]}"


def scheduled(schedule: ScheduleView) -> str:
    if schedule.candidate:
        return f"canary of {schedule.candidate}"
    return "check, drained" if schedule.drain else "check"

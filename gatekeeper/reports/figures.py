"""Measurements and runs in words, the same in every kind of report."""

import re
from datetime import datetime

from gatekeeper.runs import Ranking, Run, Standing, now
from gates.common.units import duration
from gates.results import Finding, GateResult, Measurement

# Control characters, and the marks that reverse the direction of text.
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")

HEADINGS = ("measure", "baseline", "candidate", "ratio (interval)", "limit", "boot noise")
RANKING_HEADINGS = ("place", "candidate", "value", "of the baseline (interval)", "verdict")
TIES = "A range of places is a tie: the difference is within the noise."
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
    number = f"{value:,.0f}" if abs(value) >= 1000 or value == round(value) else f"{value:.3g}"
    return f"{number}{'' if unit in ('%', '') else ' '}{unit}"


def ratio(measurement: Measurement) -> str:
    if measurement.ratio is None:
        ends = measurement.interval
        return f"{ends[0]:+.1f} to {ends[1]:+.1f}" if ends else ""
    low, high = measurement.interval or (None, None)
    return f"{measurement.ratio:.3f}" + (f" ({low:.3f} to {high:.3f})" if low else "")


def limit(measurement: Measurement) -> str:
    if measurement.limit is None:
        return ""
    bound = "≥" if measurement.better == "higher" else "≤"
    if measurement.ratio is not None:
        return f"{bound} {measurement.limit:.3f}".removesuffix("0")
    return f"{bound} {amount(measurement.limit, measurement.unit)}"


def noise(measurement: Measurement) -> str:
    return f"{measurement.boot_noise:.1%}" if measurement.boot_noise else ""


def cells(measurement: Measurement) -> list[str]:
    sides = [
        amount(side, measurement.unit) for side in (measurement.baseline, measurement.candidate)
    ]
    return [measurement.name, *sides, ratio(measurement), limit(measurement), noise(measurement)]


def ranked_by(ranking: Ranking) -> str:
    return f"Ranked by {ranking.measure}" if ranking.measure else "No speed to rank them by"


def standing(each: Standing) -> tuple[str, str, str]:
    """Returns its place, its value and its ratio."""
    if not (each.places and (measurement := each.measurement)):
        return "-", "not measured", ""
    places = " to ".join(map(str, dict.fromkeys(each.places)))
    return places, amount(measurement.candidate, measurement.unit), ratio(measurement)


def truncation(result: GateResult) -> str:
    return f"{result.truncated} of {result.replies}" if result.replies else ""


def span(least: float, most: float) -> str:
    return " to ".join(dict.fromkeys(map(duration, (least, most))))


def outcome(run: Run) -> str:
    offline = f"{duration(run.offline_seconds)} offline" if run.offline_seconds else "never offline"
    if run.offline_seconds and run.tuning and run.tuning.together:
        offline += ", as its share of one outage"
    return f"{OUTCOMES[run.outcome]}; {offline}." if run.outcome else f"Now: {run.phase}."


def ago(moment: datetime) -> str:
    seconds = (now() - moment).total_seconds()
    span = " ".join(duration(max(1, round(abs(seconds)))).split()[:2])
    return f"{span} ago" if seconds >= 0 else f"in {span}"


def excused(text: str, finding: Finding) -> str:
    """Adds why a finding is not held against the candidate, if it is not."""
    return f"{text} ({finding.excuse})" if finding.excuse else text

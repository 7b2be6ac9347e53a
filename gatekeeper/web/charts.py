"""Where things go in the dashboard's drawings, in percent of their width and height."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from gatekeeper.records.runs import Run, now
from gatekeeper.reports.figures import amount
from gates.results import Measurement
from gates.stats.status import status_of


@dataclass
class Span:
    phase: str
    seconds: float
    offline: bool
    start: float
    width: float


def timeline(run: Run) -> list[Span]:
    """Returns its phases since the last time that it left the queue."""
    begin = (
        max((at for at, each in enumerate(run.phases) if each.phase == "queued"), default=-1) + 1
    )
    moments: list[tuple[str, datetime]] = [
        (each.phase, each.at) for each in run.phases[begin:] if each.phase != "done"
    ]
    if not moments:
        return []
    moments.append(("done", run.finished_at or now()))
    origin, offline, spans = moments[0][1], False, []
    whole = (moments[-1][1] - origin).total_seconds() or 1
    is_covered = (run.spare or run.rolls) and not run.offline_seconds
    for (phase, start), (_, end) in pairwise(moments):
        offline = (offline and phase != "rechecking") or (phase == "draining" and not is_covered)
        seconds, before = (end - start).total_seconds(), (start - origin).total_seconds()
        spans.append(Span(phase, seconds, offline, 100 * before / whole, 100 * seconds / whole))
    return spans


def ratio_scale(measurements: Sequence[Measurement]) -> Callable[[float], str]:
    """Returns one scale that is wide enough for their intervals, their limits and 1.0."""
    shown: list[float | None] = [1.0]
    for each in measurements:
        if each.ratio is not None:
            shown += [each.ratio, drawn_limit(each)[0], *(each.interval or ())]
    return _scale([value for value in shown if value is not None], 6, 94)


def drawn_limit(measurement: Measurement) -> tuple[float | None, str]:
    """Returns the stricter of a ratio's limit and its absolute one, as a ratio and as a label."""
    limits = [] if measurement.limit is None else [(measurement.limit, amount(measurement.limit))]
    if (absolute := measurement.absolute_limit) is not None and measurement.baseline:
        limits.append((absolute / measurement.baseline, amount(absolute, measurement.unit)))
    return (max if measurement.better == "higher" else min)(limits) if limits else (None, "")


def meets(measurement: Measurement) -> str:
    """Tells whether the interval is on the limit's good side, on its bad side, or across it."""
    if measurement.status:
        return measurement.status
    if measurement.limit is None or measurement.ratio is None:
        return "plain"
    sign = 1 if measurement.better == "higher" else -1
    ends = measurement.interval or (measurement.ratio,)
    good = [sign * (end - measurement.limit) >= 0 for end in ends]
    return status_of(worse=not any(good), cleared=all(good))


def _scale(values: Sequence[float], start: float, end: float) -> Callable[[float], str]:
    low, span = min(values), max(values) - min(values)
    return lambda value: f"{start + (end - start) * ((value - low) / span if span else 0.5):.2f}%"

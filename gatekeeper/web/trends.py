"""A lane's checks and its live health over time, as static/trends.js draws them."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import takewhile

from pydantic import BaseModel, computed_field

from gatekeeper.records.health import DEPTHS, HealthHistory, Incident, Summary
from gatekeeper.records.runs import Run, now
from gatekeeper.reports import figures
from gatekeeper.web.charts import meets
from gates.common.units import clip
from gates.results import GateResult, Measurement

FAILURES = "failures"  # the series of a gate that fails with no measure to blame
LEAST_RANGE = timedelta(minutes=1)


class Point(BaseModel):
    at: datetime
    run: str | None = None
    text: str
    value: float | None = None
    limit: float | None = None  # in the measure's unit


class Series(BaseModel):
    gate: str  # empty for a measure of live health
    name: str
    unit: str
    points: list[Point] = []  # with a gap at each check that gave no value
    failures: list[Point] = []
    latest: str = ""
    is_failing: bool = False

    @computed_field  # type: ignore[prop-decorator]
    @property
    def span(self) -> tuple[float, float]:
        """Returns the range of its axis, which is never so narrow that noise fills it."""
        values = [each for p in self.points for each in (p.value, p.limit) if each is not None]
        low, high = min(values, default=0), max(values, default=0)
        low = low if self.gate else min(low, 0)
        high = high if low or high else 1  # nothing but zeros
        margin = max(high - low, max(abs(low), abs(high)) / 2) / 10
        return low - margin, high + margin


class Trends(BaseModel):
    start: datetime
    end: datetime
    checks: dict[str, list[Point]]  # the top row: checks by their verdict, or else incidents
    changes: list[Point]  # promotions and rollbacks
    series: list[Series]


def trends_of(runs: Sequence[Run], start: datetime, end: datetime) -> Trends:
    runs = sorted(runs, key=lambda run: run.created_at)
    checks, found = [run for run in runs if run.kind == "check"], dict[tuple[str, str], Series]()
    for result in (result for run in checks for result in reversed(run.gates)):
        for each in result.measurements:
            series = Series(gate=result.gate, name=each.name, unit=each.unit)
            found.setdefault((result.gate, each.name), series)
    for result in (result for run in checks for result in run.gates):
        if _has_failed(result, FAILURES):
            found[result.gate, ""] = Series(gate=result.gate, name=FAILURES, unit="")
    for series in found.values():
        _fill(series, checks)
    by_verdict: dict[str, list[Point]] = {}
    for run in checks:
        by_verdict.setdefault(run.verdict or "", []).append(_point(run, run.reason or ""))
    drawn = [
        each
        for each in found.values()
        if each.failures or any(p.value is not None for p in each.points)
    ]
    drawn.sort(key=lambda each: not each.is_failing)
    start = _just_before(checks[0].created_at, start, end) if checks else start
    changes = [each for each in _changes(runs) if each.at >= start]
    return Trends(start=start, end=end, checks=by_verdict, changes=changes, series=drawn)


def _just_before(first: datetime, since: datetime, end: datetime) -> datetime:
    """Returns where the time axis begins. A lane that is younger than the range fills it."""
    return max(since, min(first - (end - first) / 20, end - LEAST_RANGE))


def health_trends(
    history: HealthHistory, incidents: Sequence[Incident], runs: Sequence[Run], since: datetime
) -> Trends:
    found: dict[tuple[str, str], Series] = {}
    for at, summary in history.periods:
        for name, unit, value in _measures(summary):
            series = found.setdefault((name, unit), Series(gate="", name=name, unit=unit))
            series.points.append(Point(at=at, text="", value=value))
    start = _just_before(history.periods[0][0], since, now()) if history.periods else since
    marks = [
        Point(at=each.started_at, run=each.run, text=clip(each.summary, 90)) for each in incidents
    ]
    return Trends(
        start=start,
        end=now(),
        checks={"incident": [each for each in marks if each.at >= start]},
        changes=[each for each in _changes(runs) if each.at >= start],
        series=[each for each in found.values() if any(p.value is not None for p in each.points)],
    )


def _measures(summary: Summary) -> Iterator[tuple[str, str, float | None]]:
    shares = {"errors": summary.error_rate, "flagged": summary.fault_rate}
    shares |= {"cache hits": summary.cache_hits, "acceptance": summary.acceptance}
    for depth in DEPTHS:
        yield f"decode at {depth}", "tokens/s", summary.decode.get(depth)
    yield "first token", "s", summary.first_token
    for name, share in shares.items():
        yield name, "%", None if share is None else 100 * share


def _changes(runs: Sequence[Run]) -> list[Point]:
    return [
        Point(at=run.finished_at or run.created_at, run=run.id, text=run.title)
        for run in runs
        if run.outcome == "promoted"
    ]


def _fill(series: Series, checks: list[Run]) -> None:
    results = [(run, each) for run in checks for each in run.gates if each.gate == series.gate]
    for run, result in results:
        point = _point(run, result.summary)
        if taken := next((each for each in result.measurements if each.name == series.name), None):
            point.value, point.limit = taken.candidate, _limit_in_unit(taken)
        series.points.append(point)
        if _has_failed(result, series.name):
            series.failures.append(point)
    latest_first = (_has_failed(result, series.name) for _, result in reversed(results))
    failures = sum(takewhile(bool, latest_first))
    series.is_failing, last = bool(failures), series.points[-1].value
    if failures:
        series.latest = (
            f"failed in the last {failures} checks" if failures > 1 else "failed in the last check"
        )
    elif series.name == FAILURES:
        series.latest = "none in the last check"
    else:
        series.latest = (
            "not measured last time" if last is None else figures.amount(last, series.unit)
        )


def _has_failed(result: GateResult, series: str) -> bool:
    """Tells whether the gate has failed, and that measure is to blame."""
    blamed = [each.name for each in result.measurements if _is_beyond_its_limit(each)]
    return result.status == "failed" and series in (blamed or [FAILURES])


def _is_beyond_its_limit(each: Measurement) -> bool:
    if each.status or each.ratio is not None or each.limit is None or each.candidate is None:
        return meets(each) == "failed"
    return each.candidate < each.limit if each.better == "higher" else each.candidate > each.limit


def _limit_in_unit(measurement: Measurement) -> float | None:
    """Returns the stricter of its limits."""
    if measurement.ratio is None:
        return measurement.limit
    limits = [] if measurement.absolute_limit is None else [measurement.absolute_limit]
    if measurement.limit is not None and measurement.baseline:
        limits.append(measurement.limit * measurement.baseline)
    return (max if measurement.better == "higher" else min)(limits, default=None)


def _point(run: Run, text: str) -> Point:
    return Point(at=run.created_at, run=run.id, text=clip(figures.printable(text), 90))

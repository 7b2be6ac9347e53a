"""Several runs side by side: candidates by gates, the trade-offs, and why each lost."""

from collections.abc import Sequence
from datetime import datetime

from pydantic import BaseModel

from gatekeeper.records.runs import Run
from gatekeeper.reports import figures
from gates.results import Measurement, Verdict

MAX_COMPARED = 12


class Column(BaseModel):
    run: str
    name: str
    at: datetime
    verdict: Verdict | None
    why: str
    better: list[str]  # than its baseline, beyond the noise
    worse: list[str]


class Cell(BaseModel):
    text: str = ""
    status: str | None = None
    measurement: Measurement | None = None


class Row(BaseModel):
    label: str
    gate: str | None = None  # None for what was tried, as against what was found
    is_measure: bool = False
    cells: list[Cell]
    differs: bool


class Comparison(BaseModel):
    columns: list[Column]
    rows: list[Row]


def gate_names(runs: Sequence[Run]) -> list[str]:
    longest_first = sorted(runs, key=lambda run: -len(run.gates))
    return list(dict.fromkeys(gate.gate for run in longest_first for gate in run.gates))


def compare(runs: Sequence[Run]) -> Comparison:
    rows = _setting_rows(runs)
    for name in gate_names(runs):
        rows += _gate_rows(runs, name)
    return Comparison(columns=list(map(_column, runs)), rows=rows)


def _column(run: Run) -> Column:
    better, worse = list[str](), list[str]()
    for each in (each for result in run.gates for each in result.measurements):
        if each.ratio and each.interval and not each.interval[0] <= 1 <= each.interval[1]:
            side = better if (each.ratio > 1) == (each.better == "higher") else worse
            side.append(f"{each.name} {each.ratio - 1:+.0%}")
    why = " ".join([run.reason or figures.outcome(run), *figures.acts(run)])
    return Column(
        run=run.id,
        name=run.title,
        at=run.created_at,
        verdict=run.verdict,
        why=why,
        better=better,
        worse=worse,
    )


def _setting_rows(runs: Sequence[Run]) -> list[Row]:
    settings = list(map(_settings, runs))
    changed = {change.setting for run in runs for change in run.changes}
    rows = []
    for label in dict.fromkeys(label for each in settings for label in each):
        absent = "as the baseline" if label in changed else "none"
        texts = [each.get(label, absent) for each in settings]
        cells = [Cell(text=text) for text in texts]
        rows.append(Row(label=label, cells=cells, differs=len(set(texts)) > 1))
    return rows


def _settings(run: Run) -> dict[str, str]:
    settings = {
        "against": run.baseline and run.baseline.name,
        "policy": run.policy and f"{run.policy.name} ({run.policy.sha256[:12]})",
        "system prompt": run.system_prompt,
        "hook": run.hook and run.hook.name,
        **{change.setting: change.after for change in run.changes},
    }
    return {label: text for label, text in settings.items() if text}


def _gate_rows(runs: Sequence[Run], gate: str) -> list[Row]:
    results = [next((each for each in run.gates if each.gate == gate), None) for run in runs]
    cells = [
        Cell(text=each.summary, status=figures.standing_of(each)) if each else Cell()
        for each in results
    ]
    rows = [Row(label=gate, gate=gate, cells=cells, differs=len({c.status for c in cells}) > 1)]
    taken = [{m.name: m for m in each.measurements} if each else {} for each in results]
    for name in dict.fromkeys(name for each in taken for name in each):
        row = [each.get(name) for each in taken]
        cells = [Cell(text=_value(each), measurement=each) if each else Cell() for each in row]
        differs = _are_apart([each for each in row if each])
        rows.append(Row(label=name, gate=gate, is_measure=True, cells=cells, differs=differs))
    return rows


def _value(measurement: Measurement) -> str:
    value = figures.amount(measurement.candidate, measurement.unit)
    return value if measurement.ratio is None else f"{value}, {figures.ratio(measurement)}"


def _are_apart(measurements: list[Measurement]) -> bool:
    """Tells whether two of their intervals do not overlap."""
    intervals = [each.interval for each in measurements if each.interval and each.ratio]
    return any(one[1] < other[0] for one in intervals for other in intervals)

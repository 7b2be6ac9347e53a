"""Several runs side by side: candidates by gates, the trade-offs, and why each lost."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from pydantic import BaseModel

from gatekeeper.recipes.formats.export import as_command
from gatekeeper.records.runs import Run
from gatekeeper.reports import figures
from gatekeeper.reports.trade_offs import Present, recommendation, trade_offs
from gates.common.units import duration
from gates.policy import Policy
from gates.results import Measurement, Verdict
from gates.time_to_finish import SECONDS

MAX_COMPARED = 12
START_NOISE = 1.25  # the ratio between two times that have no interval, and still do not differ


class Column(BaseModel):
    run: str
    name: str
    at: datetime
    verdict: Verdict | None
    why: str
    better: list[str]  # than its baseline, beyond the noise
    worse: list[str]
    command: str | None = None  # that started it, with its secrets masked
    switched_off: list[str] = []  # guards that its policy or its lane left out
    notes: list[str] = []  # on how it was tried, and on what that left untested
    evidence: str | None = None  # a link to the reply behind its verdict


class Cell(BaseModel):
    text: str = ""
    status: str | None = None
    measurement: Measurement | None = None


class Row(BaseModel):
    label: str
    gate: str | None = None  # None for what was tried, as against what was found
    is_measure: bool = False
    baseline: str = ""  # where all the runs had one and the same
    cells: list[Cell]
    differs: bool


class Comparison(BaseModel):
    columns: list[Column]
    rows: list[Row]
    baseline: str | None = None  # its name, if all the runs had the same
    recommendation: str = ""
    offline_seconds: float = 0  # of all the runs
    url: str = ""  # of the dashboard


def gate_names(runs: Sequence[Run]) -> list[str]:
    longest_first = sorted(runs, key=lambda run: -len(run.gates))
    return list(dict.fromkeys(gate.gate for run in longest_first for gate in run.gates))


def compare(
    runs: Sequence[Run], policies: Mapping[str, Policy], url: str, present: Present | None = None
) -> Comparison:
    """`policies` are those of the runs, by their hashes."""
    is_shared = len({run.baseline and run.baseline.sha256 for run in runs}) == 1
    rows = _setting_rows(runs, is_shared)
    for name in gate_names(runs):
        rows += _gate_rows(runs, name, is_shared)
    return Comparison(
        columns=[_column(run, policies) for run in figures.told_apart(runs)],
        rows=rows,
        baseline=runs[0].baseline.name if is_shared and runs[0].baseline else None,
        recommendation=recommendation(runs, present),
        offline_seconds=sum(run.offline_seconds for run in runs),
        url=url,
    )


def _column(run: Run, policies: Mapping[str, Policy]) -> Column:
    better, worse = trade_offs(run)
    policy = policies.get(run.policy.sha256) if run.policy else None
    findings = [each for result in run.gates for each in result.findings]
    unplayed = [each.message.partition(":")[0] for each in findings if each.code == "not_run"]
    unpassed = figures.failed_first(run.unpassed)
    causes = [result for result in unpassed if result.status == unpassed[0].status]
    faults = (each.evidence for result in causes for each in result.findings if each.counts)
    recipe = run.candidate and run.candidate.recipe
    return Column(
        run=run.id,
        name=run.title,
        at=run.created_at,
        verdict=run.verdict,
        why=" ".join([run.reason or figures.outcome(run), *figures.acts(run)]),
        better=better,
        worse=worse,
        command=as_command(recipe) if recipe else None,
        switched_off=[*(policy.switched_off() if policy else []), *run.shortfall, *unplayed],
        notes=run.plan,
        evidence=run.cause or next(filter(None, faults), None),
    )


def _setting_rows(runs: Sequence[Run], is_shared: bool) -> list[Row]:
    settings = list(map(_settings, runs))
    before = {change.setting: change.before for run in runs for change in run.changes}
    known = before | {"engine version": (runs[0].baseline and runs[0].baseline.version) or ""}
    rows = []
    for label in dict.fromkeys(label for each in settings for label in each):
        absent = "-" if label not in before else before[label] if is_shared else "as its baseline"
        texts = [each.get(label, absent) for each in settings]
        if not (label == "against" and is_shared):
            row = Row(label=label, cells=[Cell(text=text) for text in texts], differs=False)
            row.baseline = known.get(label, "") if is_shared else ""
            row.differs = len(set(texts)) > 1 and label != "offline"
            rows.append(row)
    return rows


def _settings(run: Run) -> dict[str, str]:
    baseline, share = run.baseline, ", its share" if run.tuning and run.tuning.together else ""
    settings = {
        "against": baseline and f"{baseline.name} ({(baseline.sha256 or '')[:12]})",
        "policy": run.policy and f"{run.policy.name} ({run.policy.sha256[:12]})",
        "engine version": run.candidate and run.candidate.version,
        "hardware": run.hardware,
        "offline": f"{duration(run.offline_seconds)}{share}" if run.offline_seconds else "never",
        "system prompt": run.system_prompt,
        "hook": run.hook and run.hook.name,
        **{change.setting: change.after for change in run.changes},
    }
    return {label: text for label, text in settings.items() if text}


def _gate_rows(runs: Sequence[Run], gate: str, is_shared: bool) -> list[Row]:
    results = [next((each for each in run.gates if each.gate == gate), None) for run in runs]
    cells = [
        Cell(text=each.summary, status=figures.standing_of(each)) if each else Cell()
        for each in results
    ]
    rows = [Row(label=gate, gate=gate, cells=cells, differs=len({c.status for c in cells}) > 1)]
    taken = [{m.name: m for m in each.measurements} if each else {} for each in results]
    for name in dict.fromkeys(name for each in taken for name in each):
        found = [each.get(name) for each in taken]
        measured = [each for each in found if each]
        row = Row(
            label=f"{name} (varies with the load)" if name == SECONDS else name,
            gate=gate,
            is_measure=True,
            baseline=_of_baseline(measured) if is_shared else "",
            cells=[_cell(each, is_shared) if each else Cell() for each in found],
            differs=_are_apart(measured),
        )
        rows.append(row)
    return rows


def _of_baseline(measurements: list[Measurement]) -> str:
    """Returns its value, or their range if it was measured for each run."""
    if not (values := [each.baseline for each in measurements if each.baseline is not None]):
        return ""
    low, high = (
        figures.amount(value, measurements[0].unit) for value in (min(values), max(values))
    )
    return low if low == high else f"{figures.amount(min(values))} to {high}"


def _cell(measurement: Measurement, is_shared: bool) -> Cell:
    """Ratios to different baselines do not compare, so those give way to the baseline's value."""
    text = figures.amount(measurement.candidate, measurement.unit)
    if is_shared and measurement.ratio is not None:
        text += f", {figures.ratio(measurement)}"
    elif not is_shared and measurement.baseline is not None:
        text += f"; its baseline {figures.amount(measurement.baseline, measurement.unit)}"
    return Cell(text=text, measurement=measurement)


def _are_apart(measurements: list[Measurement]) -> bool:
    """Tells whether two of their own values differ beyond any noise that is known."""
    ranges = [_range(each, each.candidate) for each in measurements if each.candidate is not None]
    return any(one[1] < other[0] for one in ranges for other in ranges)


def _range(each: Measurement, value: float) -> tuple[float, float]:
    if each.interval and each.ratio:
        return value * each.interval[0] / each.ratio, value * each.interval[1] / each.ratio
    if each.interval and each.boot_noise is not None:
        return each.interval
    shown = float(figures.amount(value).replace(",", ""))
    return shown, shown * START_NOISE if each.unit == "s" else shown

"""Several runs, or one run's second judging, for a terminal."""

from collections.abc import Sequence

from rich.console import Group
from rich.table import Table
from rich.text import Text

from gatekeeper.records.runs import Ranking, Rejudged, Run
from gatekeeper.reports import figures
from gatekeeper.reports.comparison import Cell, Comparison
from gatekeeper.reports.terminal import (
    coloured,
    gates_report,
    mark,
    measurements_report,
    section,
    table,
    text,
    verdict_line,
)
from gates.common.units import duration


def comparison_report(comparison: Comparison) -> Group:
    columns, is_shared = comparison.columns, bool(comparison.baseline)
    headings = ["", *(f"{number}" for number in range(1, len(columns) + 1))]
    legend: list[list[str | Text]] = [
        [f"{number} {each.run}", coloured(each.verdict or "unfinished"), each.name, each.why]
        for number, each in enumerate(columns, 1)
    ]
    rows: list[list[str | Text]] = [
        [
            f"  {row.label}" if row.is_measure else row.label,
            *(_cell(cell, is_shared) for cell in row.cells),
        ]
        for row in comparison.rows
        if row.gate or row.differs
    ]
    trade_offs = [
        [each.name, "; ".join(each.better), "; ".join(each.worse)]
        for each in columns
        if each.better or each.worse
    ]
    return Group(
        table("run", "verdict", "candidate", "why", rows=legend, whole=2),
        *section(*headings, rows=rows),
        *section("trade-offs", "better than its baseline", "worse", rows=trade_offs, whole=0),
        *(text(f"\n{each}", "bold") for each in filter(None, [comparison.recommendation])),
    )


def _cell(cell: Cell, is_shared: bool) -> str | Text:
    if cell.measurement and is_shared:
        value = figures.amount(cell.measurement.candidate, cell.measurement.unit)
        return f"{value} ({cell.measurement.ratio:.3f})" if cell.measurement.ratio else value
    return mark(cell.status) if cell.status else cell.text


def rejudged_report(rejudged: Rejudged) -> Group:
    return Group(
        text(f"What if {rejudged.run} had had the policy {rejudged.policy.name}", "bold"),
        *(text(f"  looser: {each}", "dim") for each in rejudged.loosened),
        *gates_report(rejudged.gates),
        *measurements_report(rejudged.gates),
        "",
        verdict_line(rejudged.verdict, rejudged.reason),
        text("The run's own verdict stands, and this one cannot be approved.", "dim"),
    )


def comparison_table(runs: Sequence[Run]) -> Table:
    """Candidates by gates, a candidate to a row."""
    names = list(dict.fromkeys(result.gate for run in runs for result in run.gates))
    rows = []
    for run in figures.told_apart(runs):
        statuses = {result.gate: figures.standing_of(result) for result in run.gates}
        marks = Text(" ").join(mark(statuses.get(name, "skipped")) for name in names)
        verdict, offline = coloured(figures.verdict_so_far(run)), duration(run.offline_seconds)
        rows.append([verdict, marks, text(offline), text(run.title), text(run.reason or "")])
    grid = table("verdict", "gates", "offline", "candidate", "reason", rows=rows, whole=3)
    grid.caption, grid.caption_justify = f"gates, in order: {', '.join(names)}", "left"
    return grid


def ranking_report(ranking: Ranking) -> Group:
    rows: list[list[str | Text]] = []
    for each in ranking.items:
        place, *amounts = figures.standing(each)
        rows.append([each.run, place, each.name, *amounts, coloured(each.verdict or "waiting")])
    return Group(
        text(figures.ranked_by(ranking), "bold"),
        table("run", *figures.RANKING_HEADINGS, rows=rows, whole=2),
        text(figures.TIES, "dim"),
    )

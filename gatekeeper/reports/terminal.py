"""Runs and lanes for a terminal. Everything is a `Text`, so nobody's words are read as markup."""

from collections.abc import Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from gatekeeper.records.lanes import ScheduleView
from gatekeeper.records.runs import Event, OtherAttempt, Plan, Run, VerificationStep
from gatekeeper.reports import figures
from gates.common.units import duration
from gates.results import GateResult

MAX_FINDINGS = 12

MARKS = {
    "passed": "✓",
    "failed": "✗",
    "inconclusive": "?",
    "warning": "!",
    "error": "!",
    "skipped": "-",
}
_COLOURS = {
    "green": ("passed", "serving", "promoted"),
    "red": ("failed", "rejected", "degraded", "down"),
    "yellow": ("inconclusive", "warning", "offline", "paused", "aborted"),
    "magenta": ("error",),
    "dim": ("skipped",),
}


def text(words: str, style: str = "") -> Text:
    return Text(figures.printable(words), style)


def coloured(word: str, shown: str | None = None) -> Text:
    style = next((colour for colour, words in _COLOURS.items() if word in words), "")
    return Text(shown or word, style)


def mark(status: str) -> Text:
    return coloured(status, MARKS[status])


def table(*headings: str, rows: Sequence[Sequence[str | Text]], whole: int = 1) -> Table:
    """Builds a table whose first `whole` columns are never folded, since people copy them."""
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, header_style="dim")
    for position, heading in enumerate(headings):
        grid.add_column(heading, overflow="fold", no_wrap=position < whole)
    for row in rows:
        grid.add_row(*(text(cell) if isinstance(cell, str) else cell for cell in row))
    return grid


def gate_line(result: GateResult) -> Text:
    return Text.assemble(
        mark(figures.standing_of(result)), f" {result.gate}: ", text(result.summary)
    )


def event_line(event: Event, since: float) -> Text | None:
    data = event.data
    match event.type:
        case "phase":
            line = Text(data["phase"], "bold")
        case "note":
            line = text(f"  {data['text']}", "dim")
        case "gate":
            line = Text("  ") + gate_line(GateResult(**data))
        case "verification":
            line = Text("  ") + _verification([VerificationStep(**step) for step in data["steps"]])
        case _:
            return None
    return Text.assemble((f"{clock(event.at.timestamp() - since)} ", "dim"), line)


def clock(elapsed: float) -> str:
    minutes, seconds = divmod(round(elapsed), 60)
    return f"{minutes:3}:{seconds:02}"


def section(
    *headings: str, rows: Sequence[Sequence[str | Text]], whole: int = 1
) -> list[RenderableType]:
    return ["", table(*headings, rows=rows, whole=whole)] if rows else []


def verdict_line(verdict: str, reason: str) -> Text:
    """Leaves the wrapping to the terminal, so that a command in the reason can be copied."""
    word = coloured(verdict, verdict.upper())
    return Text.assemble(word, "  ", text(reason), no_wrap=True, overflow="ignore")


def rehearsal_line(result: GateResult) -> Text:
    word = {"passed": "PASSED", "failed": "REJECTED"}.get(result.status, "NOT REHEARSED")
    return Text.assemble(coloured(result.status, word), "  ", text(f"{result.summary}."))


def gates_report(results: Sequence[GateResult]) -> list[RenderableType]:
    rows: list[list[str | Text]] = [
        [
            mark(figures.standing_of(r))
            + (f" {r.gate} (advisory)" if r.advisory else f" {r.gate}"),
            figures.truncation(r),
            r.summary,
        ]
        for r in results
    ]
    return section("gate", "cut off", "summary", rows=rows, whole=2)


def measurements_report(results: Sequence[GateResult]) -> list[RenderableType]:
    rows = [(r.gate, *figures.cells(m)) for r in results for m in r.measurements]
    return section("gate", *figures.HEADINGS, rows=rows)


def findings_report(results: Sequence[GateResult]) -> list[RenderableType]:
    rows = [
        [
            figures.excused(each.code, each),
            each.sentence,
            (each.evidence or "").rpartition("/")[2],
        ]
        for result in figures.failed_first(results)
        for each in result.findings[: 1 if result.status == "passed" else MAX_FINDINGS]
    ]
    return section("finding", "what happened", "evidence", rows=rows)


def attempts_report(attempts: Sequence[OtherAttempt]) -> list[RenderableType]:
    rows: list[list[str | Text]] = [
        [
            each.run,
            coloured(each.verdict or "") + (", voided" if each.voided else ""),
            _attempts_reason(each),
            "\n".join(each.loosened),
        ]
        for each in attempts
    ]
    return section("other attempt", "verdict", "reason", "looser here", rows=rows, whole=2)


def _attempts_reason(attempt: OtherAttempt) -> str:
    voided = attempt.voided
    return f"{voided.actor} voided it: {voided.reason}" if voided else attempt.reason or ""


def plan_report(plan: Plan) -> Group:
    parts = [
        [name, figures.span(*part) if part else "not seen yet"]
        for name, part in plan.outage.parts.items()
    ]
    lines = [_time_offline(plan), *(text(warning, "yellow") for warning in plan.warnings)]
    where = "on the spare" if plan.spare else "on one replica" if plan.rolls else "offline"
    if plan.hopeless:
        lines.append(text(f"It cannot work: {plan.hopeless}.", "red"))
    return Group(
        Text.assemble(
            text(plan.candidate.name, "bold"), "  ", text(f"policy {plan.policy.name}", "dim")
        ),
        *section("recipe", "baseline", "candidate", rows=plan.changes),
        *(text(note, "dim") for note in plan.notes),
        *section("step", where, rows=parts),
        "",
        *lines,
    )


def _time_offline(plan: Plan) -> Text:
    outage = plan.outage
    if plan.spare:
        return text("It is tried on the spare, and the lane stays open.")
    if plan.rolls:
        return text("It takes one replica's place, and the others keep the lane open.")
    total = f"Offline for {figures.span(outage.least, outage.most)}"
    if not outage.most:
        total = "The time offline is not known until a first run"
    elif None in outage.parts.values():
        total += ", plus what has not been seen yet"
    if plan.trials > 1:
        total += f", for all {plan.trials} candidates"
    return text(
        f"{total}; max_offline is {duration(outage.allowed)}.", "" if outage.fits else "red"
    )


def changes_report(run: Run) -> list[RenderableType]:
    return [
        *section("recipe", "baseline", "candidate", rows=run.changes),
        *section("as the engines logged", "baseline", "candidate", rows=run.engine_changes),
        *([""] if run.plan else []),
        *(text(note, "dim") for note in run.plan),
    ]


def run_report(run: Run) -> Group:
    facts = [f"{run.kind} {run.id} on {run.lane}"]
    if run.baseline and run.candidate:
        facts.append(f"against {run.baseline.name}")
    if run.policy:
        facts.append(f"policy {run.policy.name} ({run.policy.sha256[:12]})")
    parts = [Text.assemble(text(run.title, "bold"), "  ", text(", ".join(facts), "dim"))]
    steps = [[mark(step.status) + f" {step.step}", text(step.detail)] for step in run.verification]
    verdict, causes = figures.verdict_so_far(run), filter(None, [run.cause])
    return Group(
        *parts,
        *changes_report(run),
        *attempts_report(run.attempts),
        *gates_report(run.gates),
        *measurements_report(run.gates),
        *findings_report(run.gates),
        *section("verification", "detail", rows=steps),
        "",
        verdict_line(verdict, run.reason or ""),
        text(figures.outcome(run)),
        *(text(f"To see the reply: gatekeeper evidence {e.rpartition('/')[2]}") for e in causes),
        *(text(act, "yellow") for act in figures.acts(run)),
    )


def runs_table(runs: Sequence[Run]) -> Table:
    rows: list[list[str | Text]] = [
        [
            run.id,
            figures.ago(run.created_at),
            run.kind,
            coloured(figures.verdict_so_far(run)),
            run.title,
            " ".join([run.reason or "", *figures.acts(run)]),
        ]
        for run in runs
    ]
    return table("run", "when", "kind", "verdict", "subject", "reason", rows=rows, whole=4)


def schedules_table(schedules: Sequence[ScheduleView]) -> Table:
    rows = [
        [
            f"{each.lane}/{each.name}",
            f"{each.cron}\n{each.timezone}",
            "\n".join(f"{moment:%a %Y-%m-%d %H:%M %z}" for moment in each.next),
            figures.scheduled(each),
            f"{each.last.result} {figures.ago(each.last.at)}. {each.last.detail}"
            if each.last
            else "",
        ]
        for each in schedules
    ]
    return table("schedule", "cron", "next", "runs", "last firing", rows=rows, whole=3)


def _verification(steps: Sequence[VerificationStep]) -> Text:
    failed = [step for step in steps if step.status == "failed"]
    if not failed:
        return mark("passed") + f" all {len(steps)} steps passed"
    return mark("failed") + text(f" {failed[0].step}: {failed[0].detail}")

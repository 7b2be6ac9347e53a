"""A run as Markdown, for a pull request or a CI summary."""

import re
from collections.abc import Iterator, Sequence

from gatekeeper.records.runs import Run
from gatekeeper.reports import figures
from gatekeeper.reports.comparison import Cell, Column, Comparison
from gates.common.units import count, duration
from gates.results import GateResult
from gates.same_model import INHERITED

MAX_FINDINGS = 5  # of a gate


class _Markup(str):
    """Text that is Markdown already."""


def markdown(run: Run, comparison: Comparison) -> str:
    """`comparison` is of that run alone."""
    (column,), url = comparison.columns, comparison.url
    facts = [
        f"{run.kind} {run.id} on {run.lane}, by {run.actor}, {run.created_at:%Y-%m-%d %H:%M} UTC"
    ]
    if run.baseline and run.candidate:
        facts.append(f"baseline {run.baseline.name}")
    if run.candidate and run.candidate.version:
        facts.append(f"engine version {run.candidate.version}")
    if run.hardware:
        facts.append(f"on {run.hardware}")
    if column.switched_off:
        facts.append(f"switched off: {'; '.join(column.switched_off)}")
    if run.policy:
        facts.append(f"policy {run.policy.name}, sha256 {run.policy.sha256}")
    findings = [
        row for result in figures.failed_first(run.gates) for row in _finding_rows(result, url)
    ]
    sections = [
        f"# {_text(run.title)}: {figures.verdict_so_far(run)}",
        _text(" ".join(filter(None, [run.reason, figures.outcome(run), *figures.acts(run)]))),
        _links(url, column),
        "\n".join(f"- {_text(fact)}" for fact in facts),
        _table(
            "Gates",
            ["Gate", "Status", "Cut off", "Summary"],
            [
                (
                    g.gate,
                    f"{g.status} (advisory)" if g.advisory else g.status,
                    figures.truncation(g),
                    g.summary,
                )
                for g in run.gates
            ],
        ),
        _table(
            "Measurements",
            ["Gate", *map(str.capitalize, figures.HEADINGS)],
            [(g.gate, *figures.cells(m)) for g in run.gates for m in g.measurements],
        ),
        _table(
            "Earlier attempts",
            ["Run", "Verdict", "Loosened since"],
            [(a.run, figures.attempt_verdict(a), "; ".join(a.loosened)) for a in run.attempts],
        ),
        _table("Findings", ["Gate", "Code", "Message", "Evidence"], findings),
        _table("Changes", ["Setting", "Baseline", "Candidate"], run.changes),
        "\n".join(f"- {_text(note)}" for note in run.plan),
        _table("Engine settings", ["Setting", "Baseline", "Candidate"], run.engine_changes),
        _table(
            "Verification",
            ["Step", "Status", "Detail"],
            [(s.step, s.status, s.detail) for s in run.verification],
        ),
        _command("The candidate's command", column),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def comparison_markdown(comparison: Comparison) -> str:
    columns, url, offline = comparison.columns, comparison.url, comparison.offline_seconds
    names = [_text(each.name) for each in columns]
    shared = [f"{_text(comparison.baseline)} (baseline)"] if comparison.baseline else []
    gates, measures = [["verdict", *(each.verdict or "unfinished" for each in columns)]], []
    days = (f"{each.run}, {each.at:%Y-%m-%d %H:%M} UTC" for each in columns)
    tried = [["run", *[""] * len(shared), *days]]
    for row in comparison.rows:
        texts = [*[row.baseline] * len(shared), *(cell.text for cell in row.cells)]
        if row.is_measure:
            measures.append([f"{row.gate}: {row.label}", *texts])
        elif row.gate:
            gates.append([row.label, *map(_status, row.cells)])
        else:
            tried.append([row.label, *texts])
    verdicts = [(e.name, e.verdict or "unfinished", e.why, _links(url, e)) for e in columns]
    trade_offs = [(e.name, "; ".join(e.better), "; ".join(e.worse)) for e in columns]
    unguarded = [(e.name, "; ".join(e.switched_off)) for e in columns if e.switched_off]
    against = f" against {_text(comparison.baseline)}" if comparison.baseline else " side by side"
    sections = [
        f"# {count(len(columns), 'run')}{against}",
        comparison.recommendation and f"**{_text(comparison.recommendation)}**",
        f"These runs kept their lane offline for {duration(offline)} in all." if offline else "",
        _table("Verdicts", ["Candidate", "Verdict", "Reason", "Details"], verdicts),
        _table("Trade-offs", ["Candidate", "Better than its baseline", "Worse"], trade_offs),
        _table("Switched off", ["Candidate", "Guards"], unguarded),
        _table("Gates", ["", *names], gates),
        _table("Notes", ["Candidates", "Note"], [*_notes(columns)]),
        _table("Measurements", ["", *shared, *names], measures),
        _table("What was tried", ["", *shared, *names], tried),
        *(_command(f"The command of {each.name}", each) for each in columns),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _status(cell: Cell) -> str:
    return "inherited, not played" if cell.text == INHERITED.summary else cell.status or ""


def _notes(columns: list[Column]) -> Iterator[tuple[str, str]]:
    for note in dict.fromkeys(note for each in columns for note in each.notes):
        names = [each.name for each in columns if note in each.notes]
        yield "all" if len(names) == len(columns) else ", ".join(names), note


def _finding_rows(result: GateResult, url: str) -> Iterator[tuple[str, str, str, str]]:
    shown = result.findings[: 1 if result.status == "passed" else MAX_FINDINGS]
    for each in shown:
        message = figures.excused(each.sentence, each)
        yield result.gate, each.code, message, _evidence(url, each.evidence)
    if more := len(result.findings) - len(shown) + result.more_findings:
        yield result.gate, "", f"and {more:,} more", ""


def _links(url: str, column: Column) -> _Markup:
    links = [f"[run](<{url}/runs/{column.run}>)", _evidence(url, column.evidence)]
    return _Markup(", ".join(filter(None, links)))


def _evidence(url: str, link: str | None) -> _Markup:
    return _Markup(f"[evidence](<{url}{figures.evidence_page(link)}>)" if link else "")


def _command(title: str, column: Column) -> str:
    """Indents it, so that nothing in it can end the block."""
    lines = figures.printable(column.command or "").splitlines()
    return f"## {_text(title)}\n\n" + "\n".join(f"    {line}" for line in lines) if lines else ""


def _table(title: str, headings: list[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *([_text(cell) for cell in row] for row in rows)]
    return (
        f"## {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""
    )


def _text(words: str) -> str:
    """Escapes whatever would start markup, a link, a mention or a new cell."""
    if isinstance(words, _Markup):
        return words
    line = " ".join(figures.printable(words).split())
    line = re.sub(r"[\\`*\[\]<>|~&#!$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)
    return re.sub(r"(@|://|www\.)", lambda match: f"{match[0][0]}&#8203;{match[0][1:]}", line)

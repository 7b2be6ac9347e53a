"""A run as Markdown, for a pull request or a CI summary."""

import re
from collections.abc import Sequence

from gatekeeper.records.runs import Run
from gatekeeper.reports import figures
from gatekeeper.reports.comparison import Comparison
from gates.common.units import count


def markdown(run: Run) -> str:
    facts = [
        f"{run.kind} {run.id} on {run.lane}, by {run.actor}, {run.created_at:%Y-%m-%d %H:%M} UTC"
    ]
    if run.baseline and run.candidate:
        facts.append(f"baseline {run.baseline.name}")
    if run.policy:
        facts.append(f"policy {run.policy.name}, sha256 {run.policy.sha256}")
    findings = [
        (g.gate, f.code, figures.excused(f.sentence, f)) for g in run.gates for f in g.findings
    ]
    sections = [
        f"# {_text(run.title)}: {figures.verdict_so_far(run)}",
        _text(" ".join(filter(None, [run.reason, figures.outcome(run), *figures.acts(run)]))),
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
        _table("Findings", ["Gate", "Code", "Message"], findings),
        _table("Changes", ["Setting", "Baseline", "Candidate"], run.changes),
        "\n".join(f"- {_text(note)}" for note in run.plan),
        _table("Engine settings", ["Setting", "Baseline", "Candidate"], run.engine_changes),
        _table(
            "Verification",
            ["Step", "Status", "Detail"],
            [(s.step, s.status, s.detail) for s in run.verification],
        ),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def comparison_markdown(comparison: Comparison) -> str:
    columns = comparison.columns
    headings = ["", *(_text(each.name) for each in columns)]
    tried = [["run", *(f"{each.run}, {each.at:%Y-%m-%d %H:%M} UTC" for each in columns)]]
    gates, measures = [["verdict", *(each.verdict or "unfinished" for each in columns)]], []
    for row in comparison.rows:
        if row.is_measure:
            measures.append([f"{row.gate}: {row.label}", *(cell.text for cell in row.cells)])
        elif row.gate:
            gates.append([row.label, *(cell.status or "" for cell in row.cells)])
        else:
            tried.append([row.label, *(cell.text for cell in row.cells)])
    trade_offs = [(e.name, "; ".join(e.better), "; ".join(e.worse)) for e in columns]
    sections = [
        f"# {count(len(columns), 'run')} side by side",
        _table("Gates", headings, gates),
        _table("Why", ["Candidate", "Reason"], [(each.name, each.why) for each in columns]),
        _table("Trade-offs", ["Candidate", "Better than its baseline", "Worse"], trade_offs),
        _table("Measurements", headings, measures),
        _table("What was tried", headings, tried),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _table(title: str, headings: list[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *([_text(cell) for cell in row] for row in rows)]
    return (
        f"## {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""
    )


def _text(words: str) -> str:
    """Escapes whatever would start markup, a link, a mention or a new cell."""
    line = " ".join(figures.printable(words).split())
    line = re.sub(r"[\\`*\[\]<>|~&#!$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)
    return re.sub(r"(@|://|www\.)", lambda match: f"{match[0][0]}&#8203;{match[0][1:]}", line)

"""Live health, incidents and flagged replies in words, for the terminal and the dashboard."""

import json
from collections.abc import Mapping, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from gatekeeper.records.health import DEPTHS, Flagged, FlaggedExchange, Health, Incident, Summary
from gatekeeper.reports import figures
from gatekeeper.reports.terminal import table, text
from gates.client.dialects.chat import CHAT
from gates.client.dialects.known import DIALECTS
from gates.common.units import clip, duration
from gates.results import FAULT_MEANINGS

LAST_MESSAGES = 3
_MEANINGS = FAULT_MEANINGS | {"stuck_loop": "it repeated a call whose result never changed"}


def cells(summary: Summary) -> dict[str, str]:
    """Returns what is known of each measure, by its name."""
    known = {
        "errors": summary.requests and f"{summary.errors:,} of {summary.requests:,}",
        "flagged": summary.checked and f"{summary.faulty:,} of {summary.checked:,}",
        "first token": summary.first_token and f"{figures.amount(summary.first_token)} s",
        **{
            f"decode at {depth}": (rate := summary.decode.get(depth)) and f"{rate:.0f} tokens/s"
            for depth in DEPTHS
        },
        "cache hits": summary.cache_hits is not None and f"{summary.cache_hits:.0%}",
        "acceptance": summary.acceptance is not None and f"{summary.acceptance:.0%}",
    }
    return {name: cell or "" for name, cell in known.items()}


def grid(summaries: Mapping[str, Summary]) -> tuple[list[str], list[list[str]]]:
    """Returns the measures that any of them has, and a row for each that has any."""
    rows = {name: row for name, each in summaries.items() if any((row := cells(each)).values())}
    measures = list(next(iter(rows.values()), {}))
    measures = [each for each in measures if any(row[each] for row in rows.values())]
    return measures, [
        [name, *(row[each] or "-" for each in measures)] for name, row in rows.items()
    ]


def compared(health: Health) -> dict[str, Summary]:
    return {"last 15 min": health.recent, "usually": health.usual, "before it": health.previous}


def health_lines(health: Health) -> list[Text]:
    lines: list[Text] = []
    for name, summary in compared(health).items():
        if said := ", ".join(f"{key} {cell}" for key, cell in cells(summary).items() if cell):
            lines.append(text(f"  {'health' if not lines else '':10}{name}: {said}"))
    if health.recent.faulty:
        lines.append(text(f"  {'':10}`gatekeeper flagged` lists those replies", "yellow"))
    return lines


def lasted(incident: Incident) -> str:
    if not incident.ended_at:
        return "still open"
    return duration(round((incident.ended_at - incident.started_at).total_seconds()))


def incidents_table(incidents: Sequence[Incident]) -> Table:
    rows = []
    for each in incidents:
        run = [f"It led to run {each.run}."] if each.run else []
        what = "\n".join([each.summary, *each.evidence, *run])
        rows.append([f"{each.started_at:%Y-%m-%d %H:%M:%S} UTC", lasted(each), each.kind, what])
    return table("began", "lasted", "kind", "what", rows=rows, whole=3)


def findings(reply: Flagged) -> str:
    """Without capture a finding has no message, since that would quote the reply."""
    parts = ([each.code, each.message or _MEANINGS.get(each.code)] for each in reply.findings)
    return "; ".join(": ".join(filter(None, each)) for each in parts)


def flagged_table(replies: Sequence[Flagged]) -> Table:
    rows = [
        [
            each.id + " pinned" * each.pinned,
            figures.ago(each.at),
            each.client,
            str(each.turn),
            findings(each),
        ]
        for each in replies
    ]
    return table("reply", "when", "client", "turn", "finding", rows=rows, whole=4)


def flagged_report(found: FlaggedExchange) -> Group:
    facts = (
        f"{found.at:%Y-%m-%d %H:%M:%S} UTC, to {found.client}, turn {found.turn} on {found.path}"
    )
    lines: list[RenderableType] = [text(findings(found), "bold"), text(facts), ""]
    if not (found.request and found.reply):
        fix = "To keep later ones, set `router.capture` and restart the controller."
        return Group(*lines, text(f"The request and the reply were not kept. {fix}"))
    for message in DIALECTS[found.path].as_chat(found.request)["messages"][-LAST_MESSAGES:]:
        lines.append(text(f"{message['role']}: {clip(figures.said(message), 400)}", "dim"))
    reply = CHAT.read(200, [(0, json.dumps(found.reply).encode())])
    lines.append(text(f"reply: {figures.said(reply.as_message())}"))
    hint = (
        "Every canary asks it."
        if found.pinned
        else f"To have every canary ask it: gatekeeper pin {found.id}"
    )
    return Group(*lines, "", text(hint))

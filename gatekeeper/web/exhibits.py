"""A finding's request and reply, laid out to be read, with the fault marked."""

import json
from dataclasses import dataclass

from gatekeeper.reports.figures import said
from gates.client.dialects.chat import CHAT
from gates.client.dialects.known import DIALECTS
from gates.results import Evidence

MAX_CHARACTERS = 20_000
MAX_ASKED = 1200  # of one message, so that a question at its end is in sight


@dataclass
class Block:
    label: str
    pieces: list[tuple[str, bool]]  # text, and whether it is the fault


@dataclass
class Exhibit:
    asked: list[Block]
    answered: list[Block]
    request: str
    response: str


def exhibit(evidence: Evidence, excerpt: str | None) -> Exhibit:
    dialect = DIALECTS.get(evidence.path, CHAT)
    reply = dialect.read(evidence.status, [(0.0, evidence.response.encode())])
    parts = {
        "error": reply.error,
        "reasoning": reply.reasoning,
        "content": reply.content,
        f"tool calls ({len(reply.calls)})": "\n".join(
            f"{c.name}({c.arguments})" for c in reply.calls
        ),
        reply.finish_field: reply.finish_words.get(reply.finish_reason or "", reply.finish_reason),
    }
    return Exhibit(
        asked=[
            _block(each["role"], _shortened(said(each), MAX_ASKED), None)
            for each in dialect.as_chat(evidence.request).get("messages", [])
        ],
        answered=[_block(label, text, excerpt) for label, text in parts.items() if text],
        request=_shortened(json.dumps(evidence.request, indent=2, ensure_ascii=False)),
        response=_shortened(evidence.response),
    )


def _block(label: str, text: str, fault: str | None) -> Block:
    first, *rest = _shortened(text).split(fault) if fault else [_shortened(text)]
    marked = [piece for after in rest for piece in ((fault or "", True), (after, False))]
    return Block(label, [(first, False), *marked])


def _shortened(text: str, limit: int = MAX_CHARACTERS) -> str:
    """Leaves out the middle of a long text."""
    if (more := len(text) - limit) <= 100:
        return text
    return f"{text[: limit // 2]}\n… {more:,} characters …\n{text[-limit // 2 :]}"

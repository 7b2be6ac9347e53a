"""The first questions to an engine: can it make a tool call, and what faults has it today?"""

from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from gatekeeper.control.lane.verify import CALL_TRIES, MAX_TOKENS, NOT_A_CALL, TRIES
from gates.gate import WAIVABLE
from gates.probes.dialogues import CUT_CALL
from gates.probes.probe import Asker
from gates.probes.single import DUPLICATE_PROBES, ONE_CALL
from gates.results import question
from gates.target import Exchange, Target

_STEP = "tool calls"
_NEEDS_FLAGS = "vLLM needs --enable-auto-tool-choice and the right --tool-call-parser."


class Obstacle(NamedTuple):
    """Why no run could start."""

    cause: str
    fix: str


@dataclass
class Impression:
    obstacle: Obstacle | None = None
    faults: list[str] = field(default_factory=list)


async def first_impression(target: Target, log: str) -> Impression:
    """`log` says where the engine's log is."""
    questions = list(product((*DUPLICATE_PROBES, CUT_CALL), (False, True)))
    target.progress.expect(_STEP, 1, len(questions) + 1)
    target.progress.begin(_STEP)
    if obstacle := await why_no_call(target, log):
        return Impression(obstacle)
    faults: dict[str, str] = {}
    for probe, stream in questions:
        target.progress.note_answer()
        target.progress.asking = name = question(probe.name, stream)
        await probe.ask(ask := Asker(target, stream, MAX_TOKENS))
        if crash := await _crash(target, ask.exchanges[-1], name, log):
            return Impression(crash)
        faults |= {f.code: f.message for each in ask.exchanges for f in each.findings if f.counts}
    return Impression(faults=[faults[code] for code in sorted(faults.keys() & WAIVABLE)])


async def why_no_call(target: Target, log: str) -> Obstacle | None:
    """Says why the engine would fail a lane's verification."""
    target.progress.asking = ONE_CALL.name
    for tries in range(1, CALL_TRIES + 1):
        exchange = await target.chat(ONE_CALL.body(MAX_TOKENS), ONE_CALL.calls)
        if not exchange.has(*NOT_A_CALL):
            return None
        if crash := await _crash(target, exchange, ONE_CALL.name, log):
            return crash
        if tries >= TRIES and exchange.has("server_error", "truncated"):
            break
    cause = f"it makes no plain tool call ({_fault(exchange)}), and no run starts until it does"
    return Obstacle(cause, _fix(exchange, log))


async def _crash(target: Target, exchange: Exchange, probe: str, log: str) -> Obstacle | None:
    if not exchange.has("server_error"):
        return None
    if not (exchange.reply.lost or await target.endpoint.is_down()):
        return None
    cause = f"it stopped answering at the probe '{probe}' ({_fault(exchange)})"
    return Obstacle(cause, f"It has crashed or hangs: see {log}.")


def _fix(exchange: Exchange, log: str) -> str:
    """Blames the flags only if it refused the tools, or answered with no call that can be read."""
    if exchange.has("server_error") and exchange.reply.status != 400:
        return f"The fault is in the engine itself: see {log}."
    if exchange.has("truncated"):
        return "Its reply was cut off. If it thinks that long, shorten that in `client_settings`."
    return _NEEDS_FLAGS


def _fault(exchange: Exchange) -> str:
    return next((finding.message for finding in exchange.findings), "it made none")

"""Reads the report that a rehearsal leaves: what vLLM refused, and which cases went wrong."""

import re
from collections.abc import Iterator
from itertools import islice

from pydantic import BaseModel

from gatekeeper.recipes.engine_args import EngineArgs
from gatekeeper.recipes.flags import Flags
from gatekeeper.rehearsal.cases import SHAPES, THOUGHT, TURNS, Turn, requests_of
from gates.builtin.compatibility.shape import Accepted, unread
from gates.checks.findings import check_reply
from gates.client.dialects.base import Dialect
from gates.client.dialects.chat import CHAT
from gates.client.reply import Reply
from gates.client.wire import Json
from gates.common.units import clip, count
from gates.results import Evidence, Finding

Response = tuple[int, str]

# An exception is vLLM's refusal if it comes from its own checks, and not from what we took away.
_CHECKS = re.compile(
    r"argparse|vllm\.(config|engine\.arg_utils|entrypoints|utils|reasoning|tool_parsers|parser"
    r"|model_executor\.(models|layers\.quantization)|transformers_utils\.config|platforms)"
)
_REFUSING = {"ValueError", "KeyError", "NotImplementedError", "TypeError"}
_OUR_DOING = re.compile(
    r"inspected|offline|connect|network|repository|download|nvml|driver|infer device|read-only"
    r"|could not (detect|find)|\bray\b",
    re.IGNORECASE,
)
_OF_THE_CARDS = re.compile(r"gpu|capability|cuda|device|\bsm_?\d", re.IGNORECASE)
_A_BUG = re.compile(r"object (is not|has no)|unsupported operand|not supported between|positional")


class Case(BaseModel):
    name: str
    is_shape: bool = False
    streamed: bool = False
    text: str | None = None  # that was played
    finding: Finding | None = None  # None if it came out right
    certain: bool = False  # the fault is the recipe's, and not a doubt about what was played
    doubtful: bool = False  # the model would not write what was played
    evidence: Evidence | None = None


class Rehearsal(BaseModel):
    version: str | None = None  # of vLLM, if it went through all the cases
    arguments: list[str] | None = None  # as vLLM parsed them
    known_flags: list[str] = []
    refusal: str | None = None  # in vLLM's words
    failure: str | None = None  # why it showed nothing more
    cases: list[Case] = []
    log: str = ""
    is_recalled: bool = False  # from an earlier run

    @property
    def args(self) -> EngineArgs:
        return EngineArgs(["vllm", "serve", *(self.arguments or [])], {})


class _Stop(BaseModel):
    message: str
    kinds: list[str]
    module: str | None


class _Played(BaseModel):
    prompt: str  # its end
    text: str
    replies: dict[int, Response]  # by tokens a chunk, and unstreamed at 0
    readers: list[str]  # tool parsers that read the text rightly, if the recipe's own does not


class _Report(BaseModel):
    version: str | None = None
    arguments: list[str] | None = None
    known_flags: list[str] = []
    stop: _Stop | None = None
    shapes: list[Response] = []
    turns: list[_Played | None] = []


def read_report(content: bytes, true_cards: bool, client_settings: Json) -> Rehearsal:
    try:
        report = _Report.model_validate_json(content)
    except ValueError:
        return Rehearsal(failure="its report cannot be read")
    found = Rehearsal(**report.model_dump(include={"version", "arguments", "known_flags"}))
    if report.stop:
        words = clip(" ".join(report.stop.message.split()), 400).rstrip(".")
        if _is_refusal(report.stop, true_cards):
            found.refusal = words
        else:
            found.failure = f"it stopped with {words!r}"
        return found
    for turn, played in zip(TURNS, report.turns, strict=True):
        if played and _holds(played.text, turn):
            found.cases += _turn_cases(turn, played, found.args.settings, client_settings)
    responses = iter(report.shapes)
    for shape in SHAPES:
        requests = requests_of(shape, client_settings)
        found.cases.append(_shape_case(shape, requests, list(islice(responses, len(requests)))))
    return found


def _is_refusal(stop: _Stop, true_cards: bool) -> bool:
    if stop.module == "argparse":
        return True
    cause = stop.message.partition(". ")[0]  # what follows is advice, which may name anything
    return bool(
        _CHECKS.match(stop.module or "")
        and stop.kinds[0] in _REFUSING
        and set(stop.kinds) <= _REFUSING | {"FileNotFoundError"}
        and not (_OUR_DOING.search(stop.message) or _A_BUG.search(stop.message))
        and (true_cards or not _OF_THE_CARDS.search(cause))
    )


def _holds(text: str, turn: Turn) -> bool:
    """Tells whether the template wrote the whole turn. Some drop calls, or all but the first."""
    names = [call.name for call in turn.calls]
    return turn.text in text and all(text.count(name) >= names.count(name) for name in names)


def _turn_cases(turn: Turn, played: _Played, flags: Flags, settings: Json) -> Iterator[Case]:
    request, parses_reasoning = turn.request(settings), bool(flags.get("--reasoning-parser"))
    thinks = THOUGHT in played.text

    def case(chunk: int) -> Case:
        asked, response = request | {"stream": bool(chunk)}, played.replies[chunk]
        finding = _fault(turn, asked, _reply(CHAT, response), thinks and parses_reasoning)
        result = Case(name=turn.name, streamed=bool(chunk), text=played.text, finding=finding)
        if finding:
            how = f"streamed at {count(chunk, 'token')} a chunk" if chunk else "unstreamed"
            finding.message = f"{turn.name}, {how}: {finding.message}"
            result.evidence = Evidence(request=asked, status=response[0], response=response[1])
        return result

    whole, *streams = map(case, sorted(played.replies))
    # A model may open its reasoning by itself, though its template leaves that out of a history.
    may_think = parses_reasoning and not (thinks or played.prompt.rstrip().endswith("</think>"))
    swallowed = may_think and _reply(CHAT, played.replies[0]).reasoning.strip()
    if whole.finding and not swallowed:
        whole.certain = bool(played.readers) or played.text.strip() == turn.text
        if others := [name for name in played.readers if [name] != flags.get("--tool-call-parser")]:
            whole.finding.message += (
                f"; its template suits --tool-call-parser {' or '.join(others[:3])}"
            )
    stream = next((each for each in streams if each.finding), streams[0])
    whole.doubtful = stream.doubtful = bool(swallowed)
    yield whole
    stream.certain = not whole.finding  # its parser reads this very text when it comes whole
    yield stream


def _fault(turn: Turn, request: Json, reply: Reply, wants_reasoning: bool) -> Finding | None:
    if not wants_reasoning:  # an empty block of reasoning may be all that the template wrote
        reply.content = reply.answer
    findings = [f for f in check_reply(request, reply, turn.calls) if f.severity == "fault"]
    if findings:
        return findings[0]
    if wants_reasoning and THOUGHT not in reply.reasoning:
        return Finding(code="markup_leak", message="the reasoning does not come as reasoning")
    if turn.text and reply.content.strip() != turn.text:
        return Finding(code="wrong_text", message=f"the answer comes as {clip(reply.content)!r}")
    return None


def _shape_case(shape: Accepted, requests: list[Json], responses: list[Response]) -> Case:
    replies = [_reply(shape.dialect, each) for each in responses]
    for request, reply in zip(requests, replies, strict=True):
        problem = f"it is refused ({reply.error})" if reply.error else None
        if not problem and reply is not replies[0]:
            problem = unread(replies[0], reply).get("read")
        if problem:
            message = f"{shape.name}: {problem}; sent by {shape.senders}"
            evidence = Evidence(request=request, status=reply.status, response=reply.raw)
            return Case(
                name=shape.name,
                is_shape=True,
                finding=Finding(code="shape_lost", message=message),
                certain=400 <= reply.status < 500 or bool(reply.prompt_tokens and not reply.error),
                evidence=evidence.model_copy(update={"path": shape.dialect.path}),
            )
    return Case(name=shape.name, is_shape=True)


def _reply(dialect: Dialect, response: Response) -> Reply:
    return dialect.read(response[0], [(0, response[1].encode(errors="replace"))])

"""Assembles a chat completion, streamed or not, the way a client would."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from gates.common.units import clip

MAX_REPLY_BYTES = 16 * 2**20

Received = tuple[float, bytes]  # when, and what

_LINE = re.compile(rb"(?:\A\xef\xbb\xbf)?([^\r\n]*)(?:\r\n|\n|\r|\Z)")
_STREAM_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(data:|event:|id:|retry:|:)")


@dataclass
class Call:
    id: str = ""
    type: str = ""
    name: str = ""
    arguments: Any = ""  # a string, unless the server is at fault
    pieces: list[str] = field(default_factory=list, repr=False, compare=False)

    def parsed(self) -> dict[str, Any] | None:
        """Returns the arguments, if they are a string that holds exactly one JSON object."""
        if not isinstance(self.arguments, str):
            return None
        try:
            value = json.loads(self.arguments or "{}", parse_constant=_refuse_constant)
        except (ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) else None


@dataclass
class Reply:
    status: int
    raw: str
    content: str = ""
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    finish_reason: str | None = None
    finished_early: bool = False  # output came after a finish_reason
    completion_tokens: int | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    sent: float = 0
    seconds: float = 0
    streamed: bool = False
    error: str | None = None
    lost: bool = False  # the engine hung or the connection failed, so no whole response came
    clashes: list[str] = field(default_factory=list)
    # For each chunk with output: its arrival, and the running token count if it had one.
    arrivals: list[tuple[float, int | None]] = field(default_factory=list)

    @property
    def answer(self) -> str:
        """Returns the content without the thinking that is left in it with no reasoning parser."""
        return self.content.rpartition("</think>")[2].strip()

    def as_message(self) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant", "content": self.content}
        if self.calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments or "{}"},
                }
                for call in self.calls
            ]
        return message


def read_reply(status: int, received: Sequence[Received], failure: str | None = None) -> Reply:
    """Parses a whole response. That waits for the last byte, so as not to disturb timing."""
    body = b"".join(data for _, data in received)
    reply = Reply(status, body[:MAX_REPLY_BYTES].decode(errors="replace"), error=failure)
    reply.lost = failure is not None
    if len(body) > MAX_REPLY_BYTES:
        reply.error = f"the reply is larger than the limit of {MAX_REPLY_BYTES // 2**20} MiB"
    elif status != 200:
        reply.error = failure or f"HTTP {status}: {_error_text(reply.raw)}"
    else:
        try:
            if _STREAM_START.match(body):
                reply.streamed = True
                _read_stream(reply, body, received)
            else:
                _read_whole(reply, _decode(reply.raw.removeprefix("\ufeff")))
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
            reply.error = reply.error or f"the reply is not a chat completion: {clip(reply.raw)!r}"
    return reply


def _read_whole(reply: Reply, document: dict[str, Any]) -> None:
    if _read_envelope(reply, document):
        choice = document["choices"][0]
        reply.content, reply.reasoning = _texts(choice["message"])
        reply.finish_reason = choice.get("finish_reason")
        for entry in choice["message"].get("tool_calls") or []:
            function = entry.get("function") or {}
            names = (entry.get("id"), entry.get("type"), function.get("name"))
            call_id, kind, name = (str(value or "") for value in names)
            reply.calls.append(Call(call_id, kind, name, function.get("arguments")))


def _read_stream(reply: Reply, body: bytes, received: Sequence[Received]) -> None:
    ends = list(accumulate(len(data) for _, data in received))
    by_index: dict[int, Call] = {}
    texts: list[tuple[str, str]] = []  # joined once: adding each piece takes quadratic time
    done = False
    for offset, kind, data in _events(body):
        if done := data.strip() == "[DONE]":
            break
        chunk: Any = {"error": _error_text(data)} if kind == b"error" else _decode(data)
        if not _read_envelope(reply, chunk):
            break
        for choice in chunk.get("choices") or []:
            if choice.get("index"):
                continue  # only the first of several choices is judged
            delta = choice.get("delta") or {}
            entries = delta.get("tool_calls") or []
            for entry in entries:
                _merge_delta(reply, by_index, entry)
            texts.append(_texts(delta))
            if any(texts[-1]) or entries:
                running = (chunk.get("usage") or {}).get("completion_tokens")
                reply.arrivals.append((received[bisect_left(ends, offset)][0], running))
                reply.finished_early |= bool(reply.finish_reason)
            if reply.finish_reason not in ("length", "abort", "error"):  # never to be papered over
                reply.finish_reason = choice.get("finish_reason") or reply.finish_reason
    reply.content = "".join(content for content, _ in texts)
    reply.reasoning = "".join(reasoning for _, reasoning in texts)
    for call in reply.calls:
        call.arguments = "".join(call.pieces) if call.arguments == "" else call.arguments
    if sorted(by_index) != list(range(len(by_index))):
        reply.clashes.append(f"call indexes {sorted(by_index)} do not count up from 0")
    if not done and not reply.finish_reason:
        reply.error = reply.error or "the stream ended before the reply was finished"


def _events(body: bytes) -> Iterator[tuple[int, bytes, str]]:
    """Yields each server-sent event's offset at the end of its data, its kind and its data."""
    lines: list[bytes] = []
    end, kind = 0, b""
    for match in _LINE.finditer(body):
        if match[1].startswith(b"data:"):
            lines.append(match[1][5:])
            end = match.end(1)
        elif match[1].startswith(b"event:"):
            kind = match[1][6:].strip()
        elif not match[1]:
            if (data := b"\n".join(lines)).strip() and kind not in (b"ping", b"heartbeat"):
                yield end, kind, data.decode(errors="replace")
            lines, kind = [], b""


def _merge_delta(reply: Reply, by_index: dict[int, Call], entry: dict[str, Any]) -> None:
    index = entry.get("index")
    if not isinstance(index, int):
        reply.clashes.append("a tool call delta has no index")
        index = next(reversed(by_index), 0)
    call = by_index.get(index)
    if call and call.id and entry.get("id") not in (None, "", call.id):
        reply.clashes.append(f"two calls share index {index}")
        call = None
    if call is None:
        call = by_index[index] = Call()
        reply.calls.append(call)
    function = entry.get("function") or {}
    if not isinstance(entry.get("id") or "", str):
        reply.clashes.append("a call's id is not a string")
    call.id = str(entry.get("id") or call.id)
    call.type = str(entry.get("type") or call.type)
    if call.name and function.get("name") == call.name:
        reply.clashes.append("a call's name is sent again, and clients join the two")
    elif call.name and call.pieces and function.get("name"):
        reply.clashes.append(f"a second name follows the arguments at index {index}")
    call.name += function.get("name") or ""
    arguments = function.get("arguments")
    if isinstance(arguments, str):
        if arguments:
            call.pieces.append(arguments)
    elif arguments is not None:
        call.arguments = arguments


def _read_envelope(reply: Reply, document: dict[str, Any]) -> bool:
    if document.get("error") or document.get("object") == "error":
        reply.error = f"an error inside HTTP 200: {_error_text(json.dumps(document))}"
        return False
    usage = document.get("usage") or {}
    for name, value in {**usage, **(usage.get("prompt_tokens_details") or {})}.items():
        if name in ("completion_tokens", "prompt_tokens", "cached_tokens") and isinstance(
            value, int
        ):
            setattr(reply, name, value)
    return True


def _texts(message: dict[str, Any]) -> tuple[str, str]:
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content)
    reasoning = message.get("reasoning") or message.get("reasoning_content") or ""
    if not isinstance(content, str) or not isinstance(reasoning, str):
        raise TypeError("content and reasoning are text")
    return content, reasoning


def _decode(text: str) -> Any:
    value = json.loads(text)
    if "\\ud" in text.lower():  # half a surrogate pair could be neither stored nor printed
        value = json.loads(
            re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(value, ensure_ascii=False))
        )
    return value


def _error_text(raw: str) -> str:
    try:
        document = _decode(raw)
        error = document.get("error") or document
        raw = str(error.get("message", error) if isinstance(error, dict) else error)
    except (ValueError, AttributeError, RecursionError):
        pass
    return clip(raw, 200) or "no body"


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")

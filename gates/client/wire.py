"""What the three APIs share on the wire: JSON, server-sent events and errors."""

import codecs
import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from gates.client.reply import Received
from gates.common.units import clip

Json = dict[str, Any]

STREAM_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(data:|event:|id:|retry:|:)")
DONE: Json = {"type": "[DONE]"}


class Event(NamedTuple):
    arrived: float
    name: str
    data: Json


class ErrorInside(Exception):
    """A response with the status 200 holds an error."""


def events(received: Sequence[Received]) -> Iterator[Event]:
    """Yields a stream's events up to and with [DONE], and raises at one that is an error."""
    ends = list(accumulate(len(data) for _, data in received))
    for offset, name, text in _frames(b"".join(data for _, data in received)):
        arrived = received[bisect_left(ends, offset)][0]
        if text.strip() == "[DONE]":
            yield Event(arrived, name, DONE)
            return
        if name == "error":
            raise ErrorInside(error_text(text))
        yield Event(arrived, name, document(text))


def document(text: str) -> Json:
    value: Json = decode(text)
    if value.get("error") or "error" in (value.get("object"), value.get("type")):
        raise ErrorInside(error_text(text))
    return value


def decode(text: str) -> Any:
    value = json.loads(text)
    if "\\ud" in text.lower():  # half a surrogate pair could be neither stored nor printed
        value = json.loads(
            re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(value, ensure_ascii=False))
        )
    return value


def error_text(raw: str) -> str:
    try:
        whole = decode(raw)
        error = whole.get("error") or whole
        raw = str(error.get("message", error) if isinstance(error, dict) else error)
    except (ValueError, AttributeError, RecursionError):
        pass
    return clip(raw, 200) or "no body"


def text_of(content: Any) -> str:
    """Returns the text of a message's content, which is a string, a list of parts, or nothing."""
    if isinstance(content, list):
        return "".join(part.get("text") or part.get("refusal") or "" for part in content)
    if not isinstance(content := content or "", str):
        raise TypeError("content is text")
    return content


def whole_number(value: Any) -> int | None:
    return value if isinstance(value, int) else None


def _frames(body: bytes) -> Iterator[tuple[int, str, str]]:
    """Yields each event's offset at the end of its data, its name and its data."""
    lines: list[bytes] = []
    text = body.removeprefix(codecs.BOM_UTF8)
    position, end, name = len(body) - len(text), 0, b""
    for whole in (*text.splitlines(keepends=True), b""):
        line, start, position = whole.rstrip(b"\r\n"), position, position + len(whole)
        if line.startswith(b"data:"):
            lines.append(line[5:])
            end = start + len(line)
        elif line.startswith(b"event:"):
            name = line[6:].strip()
        elif not line:
            if (data := b"\n".join(lines)).strip() and name not in (b"ping", b"heartbeat"):
                yield end, name.decode(errors="replace"), data.decode(errors="replace")
            lines, name = [], b""

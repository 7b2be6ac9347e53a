"""Request bodies of any of the three APIs, from a file or from a router's capture."""

import json
import random
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from gates.client.dialects.base import Dialect
from gates.client.dialects.chat import CHAT
from gates.client.dialects.known import DIALECTS, dialect_of, known_path
from gates.common.documents import validate
from gates.common.errors import InputError
from gates.common.files import read_records
from gates.evaluations.asking import chosen
from gates.results import Finding

MAX_FILE_BYTES = 32 * 2**20

Body = dict[str, Any]


class _Function(BaseModel):
    name: str


class _Tool(BaseModel):
    function: _Function


class _Allowed(BaseModel):
    tools: list[_Tool]


class _Choice(BaseModel):
    function: _Function = _Function(name="")
    allowed_tools: _Allowed | None = None


class _Chat(BaseModel, strict=True):
    """What the reply checker relies on. The rest is for the engine to refuse."""

    messages: list[dict[str, Any]] = Field(min_length=1)
    tools: list[_Tool] | None = None
    tool_choice: str | _Choice | None = None
    max_tokens: float | None = None
    max_completion_tokens: float | None = None


def unwrapped(request: Body) -> tuple[Dialect, Body]:
    """Takes a request apart. One for chat stands bare, and any other as in OpenAI's batch files."""
    if "body" in request:
        return DIALECTS[request["url"]], request["body"]
    return CHAT, request


def to_send_again(dialect: Dialect, original: Body, max_tokens: int) -> Body:
    """Returns a request for one reply from any model, with a budget of at most `max_tokens`."""
    budgets = [original.get(key) or 0 for key in ("max_completion_tokens", dialect.budget)]
    body = {k: v for k, v in original.items() if k not in ("model", "n", "max_completion_tokens")}
    return body | {dialect.budget: int(min(each for each in (*budgets, max_tokens) if each > 0))}


def hide_content(findings: Iterable[Finding], status: int, request: str) -> None:
    """Whoever may read a run must not get to read what the lane's users wrote."""
    for finding in findings:
        finding.message, finding.excerpt = f"{finding.code} (HTTP {status}) on {request}", None


def _checked(record: Body, place: str) -> Body:
    body = record.get("body", record)
    try:
        named = record.get("url") if body is not record else None
        dialect = DIALECTS[known_path(named)] if named else dialect_of(body)
        chat = dialect.as_chat(body)
    except ValueError as error:
        raise InputError(f"{place}: url: {error}") from None
    except (LookupError, TypeError, AttributeError):
        raise InputError(f"{place}: not the body of a request to any of the three APIs.") from None
    validate(chat, _Chat, place)
    return body if dialect is CHAT else {"url": dialect.path, "body": body}


def read_requests(path: Path, limit: int) -> dict[str, Body]:
    """Reads a sample of the distinct requests, each named for its line."""
    distinct: dict[str, tuple[str, Body]] = {}
    on_line: Counter[int] = Counter()
    for line, record in read_records(path, MAX_FILE_BYTES):
        body = _checked(record, f"{path}, line {line}")
        # An array may have all of its requests on one line.
        on_line[line] += 1
        name = f"line {line}, no. {on_line[line]}" if on_line[line] > 1 else f"line {line}"
        distinct.setdefault(json.dumps(body, sort_keys=True), (name, body))
    if not distinct:
        raise InputError(f"{path}: it has no request. Write one JSON body a line.")
    return dict(chosen(distinct, limit))


def sample_capture(folder: Path, limit: int) -> list[str]:
    """Returns captured requests as lines, passing over odd ones and files that are replaced."""
    lines: dict[str, None] = {}
    room, paths = MAX_FILE_BYTES, list(folder.glob("*.json"))
    for path in random.sample(paths, len(paths)):
        with suppress(InputError):
            for _, record in read_records(path, MAX_FILE_BYTES):
                line = json.dumps(_checked(record, path.name)) + "\n"
                if line not in lines and len(line) <= room:
                    lines[line], room = None, room - len(line)
        if len(lines) >= limit:
            break
    return list(lines)

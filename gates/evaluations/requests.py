"""Chat request bodies, from a file or from a router's capture."""

import json
import random
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from gates.common.documents import validate
from gates.common.errors import InputError
from gates.common.files import read_records
from gates.evaluations.asking import chosen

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


def read_requests(path: Path, limit: int) -> dict[str, Body]:
    """Reads a sample of the distinct requests, each named for its line."""
    distinct: dict[str, tuple[str, Body]] = {}
    on_line: Counter[int] = Counter()
    for line, record in read_records(path, MAX_FILE_BYTES):
        body = record.get("body", record)  # OpenAI's batch format wraps it
        validate(body, _Chat, f"{path}, line {line}")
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
            for _, body in read_records(path, MAX_FILE_BYTES):
                validate(body, _Chat, path.name)
                line = json.dumps(body) + "\n"
                if line not in lines and len(line) <= room:
                    lines[line], room = None, room - len(line)
        if len(lines) >= limit:
            break
    return list(lines)

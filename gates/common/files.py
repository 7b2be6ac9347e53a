"""Finds and reads the text files that people name."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gates.common.errors import InputError

MAX_BYTES = 1024 * 1024
_FENCED = re.compile(r"(\s*)```\w*(\n.*\n)```\s*", re.DOTALL)
_NEXT_RECORD = re.compile(r"[^\s,\ufeff]")  # files joined with `cat` have a BOM in the middle


def located(folder: Path, name: str | Path) -> Path:
    """Finds a name under a folder. `Path.expanduser` would raise for one like ~draft.yaml."""
    return folder / os.path.expanduser(name)  # noqa: PTH111


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
    if len(raw) > limit:
        raise InputError(f"{path}: larger than the limit of {limit // 2**20} MiB.")
    try:
        return raw.decode(json.detect_encoding(raw)).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = raw[: error.start].count(b"\n") + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text. Save it as UTF-8.") from None


def read_records(
    path: Path, limit: int, to_send: bool = True
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields JSON objects with their line numbers: one a line, indented, or in arrays.

    With `to_send`, it refuses what could be neither sent nor stored.
    """
    text, decoder = unfenced(read_text(path, limit)), json.JSONDecoder()
    line, start, end, in_array = 1, 0, 0, False
    while found := _NEXT_RECORD.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        if found[0] == ("]" if in_array else "["):
            in_array, end = not in_array, found.end()
            continue
        try:
            record, end = decoder.raw_decode(text, start)
            if to_send:
                json.dumps(record, ensure_ascii=False, allow_nan=False).encode()
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at {error.lineno}:{error.colno}"
            raise InputError(f"{path}, line {line}: not JSON ({cause}).") from None
        except (ValueError, RecursionError):
            cause = "holds NaN, half a character or endless nesting, which cannot be sent or stored"
            raise InputError(f"{path}, line {line}: {cause}.") from None
        if not isinstance(record, dict):
            raise InputError(f"{path}, line {line}: should be a JSON object, in braces.")
        yield line, record
    if in_array:
        raise InputError(f"{path}, line {line}: not JSON (it ends before its array does).")


def unfenced(text: str) -> str:
    """Removes a Markdown fence around the whole of it. Line numbers stay as they were."""
    return match[1] + match[2] if (match := _FENCED.fullmatch(text)) else text

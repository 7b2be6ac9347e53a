"""Reads flags as an engine does: their spellings, their values, and the keys of JSON flags."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from gates.engine.registry import SYNONYMS
from gates.engine.vllm.flags import SEVERAL_VALUES, SWITCH

Flags = dict[str, list[str]]


def canonical(flag: str) -> str:
    """Returns a flag's usual spelling. vLLM takes underscores for dashes before a JSON key."""
    name, dot, key = flag.partition(".")
    name = name.replace("_", "-")
    return SYNONYMS.get(name, name) + dot + key


def setting_of(flag: str) -> str:
    """Returns the flag that `--x.key`, `--no-x` and `--x` all set: `--x`."""
    return re.sub("^--no-", "--", canonical(flag).partition(".")[0])


def opposite(flag: str) -> str:
    name = canonical(flag)
    return setting_of(name) if name.startswith("--no-") else f"--no-{name.removeprefix('--')}"


def takes_value(flag: str, position: int) -> bool:
    """Tells whether the word at that position after a flag, counted from 0, is its value.

    It goes by vLLM's flags, since no other engine takes its model among them.
    """
    return bool(SEVERAL_VALUES.fullmatch(flag) or not (position or SWITCH.fullmatch(flag)))


def effective(given: Iterable[tuple[str, list[str]]]) -> Flags:
    """Returns what vLLM makes of flags in that order.

    The last of each counts, and `--x.key` flags together replace any `--x` with its JSON.
    """
    last: dict[str, tuple[str, list[str]]] = {}
    by_keys: dict[str, dict[str, Any]] = {}
    for flag, values in given:
        name, _, path = flag.partition(".")
        if path:
            put(by_keys.setdefault(name, {}), path, values)
        else:
            last[setting_of(flag)] = flag, values
    return dict(last.values()) | {name: [json.dumps(keys)] for name, keys in by_keys.items()}


def json_object(values: Sequence[str] | None) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(" ".join(values or [])), dict):
            return parsed
    return None


def put(document: dict[str, Any], path: str, values: Sequence[str]) -> None:
    """Sets a key as `--x.path value` would. With `+` after the path, it adds to a list."""
    *parents, key = path.split(".")
    for parent in parents:
        if not isinstance(document.get(parent), dict):
            document[parent] = {}
        document = document[parent]
    text = " ".join(values)
    if key.endswith("+"):
        had = document.get(key := key.removesuffix("+"))
        document[key] = [*(had if isinstance(had, list) else []), *text.split(",")]
        return
    try:
        document[key] = json.loads(text)
    except (ValueError, RecursionError):
        document[key] = suffixed_number(text) or text


def suffixed_number(text: str) -> int | None:
    """Reads `1.5k` as 1,500 and `2K` as 2,048, as vLLM does."""
    if not (found := re.fullmatch(r"(\d{1,15}(?:\.\d+(?=[kmgt]))?)([kmgtKMGT])", text)):
        return None
    base = 1024 if found[2].isupper() else 1000
    return int(float(found[1]) * base ** ("kmgt".index(found[2].lower()) + 1))


def delete(document: dict[str, Any], path: str) -> None:
    key, _, rest = path.partition(".")
    if not rest:
        document.pop(key, None)
    elif isinstance(document.get(key), dict):
        delete(document[key], rest)


def by_key(flags: Flags) -> Flags:
    """Returns them with each JSON object taken apart into `--x.key` flags."""
    parts: Flags = {}
    for flag, values in flags.items():
        document = json_object(values)
        parts |= _leaves(flag, document) if document else {flag: values}
    return parts


def _leaves(prefix: str, document: dict[str, Any], levels: int = 4) -> Flags:
    leaves: Flags = {}
    for key, value in document.items():
        if isinstance(value, dict) and value and levels:
            leaves |= _leaves(f"{prefix}.{key}", value, levels - 1)
        else:
            leaves[f"{prefix}.{key}"] = [value if isinstance(value, str) else json.dumps(value)]
    return leaves

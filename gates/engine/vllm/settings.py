"""The settings that an engine really runs with, from the lines that vLLM logs as it starts."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from gates.common.units import clip

MAX_LITERAL = 10_000

_CONFIG = re.compile(r"LLM engine \((?P<version>[^)]+)\) with config: (?P<settings>.+)")
_ARGUMENTS = re.compile(r"non-default args: \{(?P<settings>.+)\}")
KV_TOKENS = re.compile(r"KV cache size: ([\d,]+) tokens")
_FACTS = {
    "KV cache tokens": KV_TOKENS,
    "attention backend": re.compile(
        r"Using (\S+(?: Attention| MLA)?) (?:attention backend|backend(?:\.| on V1| \(selected))"
    ),
    "quantized kernel": re.compile(r"Using (\w+Kernel)"),
}
_SAMPLING = re.compile(
    r"Default (?:vLLM )?sampling parameters have .*?: `\{(.+?)\}`"
    r"|Using default chat sampling params from \w+: \{(.+)\}"
)
_PLACE = {"host", "port", "api_key", "hf_token", "model_tag"}


def engine_settings(log: str) -> dict[str, str]:
    settings = {}
    if config := _CONFIG.search(log):
        settings = {"version": config["version"], **dict(_pairs(config["settings"], "="))}
        settings["attention backend"] = "not logged"  # from 0.36 on, that takes the level DEBUG
    elif arguments := _ARGUMENTS.search(log):
        settings = dict(_pairs(arguments["settings"], ":"))
    settings |= {name: found[1] for name, fact in _FACTS.items() if (found := fact.search(log))}
    if sampling := _SAMPLING.search(log):
        settings |= dict(_pairs(sampling[1] or sampling[2], ":", "default "))
    return {name: value for name, value in settings.items() if name not in _PLACE}


def arguments_line(log: str) -> str:
    return line["settings"] if (line := _ARGUMENTS.search(log)) else ""


def logged_arguments(log: str) -> dict[str, Any] | None:
    """Reads the arguments that vLLM says it parsed. One that is no plain literal is Ellipsis."""
    if not (line := _ARGUMENTS.search(log)):
        return None
    arguments: dict[str, Any] = {}
    for item in _split(line["settings"]):
        name, _, text = item.partition(":")
        try:
            value = ast.literal_eval(text.strip()[:MAX_LITERAL])
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            value = ...
        arguments[name.strip(" '")] = value
    return arguments


def _pairs(text: str, separator: str, prefix: str = "") -> Iterator[tuple[str, str]]:
    for item in _split(text):
        key, found, value = item.partition(separator)
        name, value = prefix + key.strip(" '\""), value.strip()
        if value.startswith("{'") and not prefix:  # one level down, to show what differs inside
            yield from _pairs(value[1:-1], ":", f"{name}.")
        elif found:
            yield name, clip(value.strip("'"), 200)


def _split(text: str) -> Iterator[str]:
    """Splits at the commas outside brackets and quotes."""
    depth = start = 0
    for match in re.finditer(r"'[^']*'|[\[\](){},]", text):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if match[0] == "," and not depth:
            yield text[start : match.start()]
            start = match.end()
    yield text[start:]

"""Guesses at the value of a Compose variable, and sets it in the text of a .env file."""

import json
import re

from gatekeeper.recipes.recipe import Change

_PARTS = re.compile(r"(?<=[/:=, ])")


def guesses(change: Change) -> list[str | None]:
    """Returns the values that might make that change. None takes the variable out."""
    if change.after == "-":
        return [None, ""]
    whole = change.after.removeprefix("'").removesuffix("'")
    if change.setting == "image":
        whole = whole.partition(" (")[0]
    if change.setting.startswith("mount "):
        whole = whole.partition(":")[0]
    parts = _PARTS.split(whole)
    endings = ["".join(parts[start:]) for start in range(len(parts))]
    return [*dict.fromkeys([*endings, *(part.rstrip("/:=, ") for part in parts), "1"]), None]


def with_variable(text: str, name: str, value: str | None) -> str:
    line = re.compile(
        rf"""^(\ufeff?[ \t]*(?:export[ \t]+)?{re.escape(name)}[ \t]*[=:][ \t]*)"""
        r"""("(?:\\.|[^"\\])*"|'[^']*'|[^\r\n]*?)([ \t]+#[^\r\n]*|[ \t]*)(\r?\n|\Z)""",
        re.MULTILINE,
    )
    if value is None:
        return line.sub("", text)
    if found := list(line.finditer(text)):
        return text[: found[-1].start(2)] + _quoted(value) + text[found[-1].end(2) :]
    newline = "\r\n" if "\r\n" in text else "\n"
    if text and not text.endswith("\n"):
        text += newline
    return f"{text}{name}={_quoted(value)}{newline}"


def _quoted(value: str) -> str:
    if re.fullmatch(r"[\w./:@,+=-]*", value):
        return value
    return json.dumps(value).replace("$", "$$") if "'" in value else f"'{value}'"

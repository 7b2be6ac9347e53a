"""Guesses at the value of a Compose variable, and sets it in a .env file or as its default."""

import json
import re
from collections import Counter
from collections.abc import Iterator

from gatekeeper.recipes.recipe import Change
from gatekeeper.setup.patch.yaml_text import Path, YamlText

_PARTS = re.compile(r"(?<=[/:=, ])")
_DEFAULT = re.compile(r"(?<!\$)\$\{\w+:?-([^${}]+)\}")
_PORT_PART = re.compile(r"(?:\$\{(?:[^{}]|\{[^{}]*\})*\}|\[[^]]*\]|[^:])+")


def references(text: str) -> Counter[str]:
    return Counter(re.findall(r"\$\{?(\w+)", text.replace("$$", "")))


def changed_names(before: str, after: str) -> set[str]:
    """Returns the variables whose defaults or whose lines in a .env file differ."""
    settings = re.compile(r"\$\{\w+:?-[^}]*\}|^\W*(?:export )?\w+=.*", re.MULTILINE)
    changed = " ".join(set(settings.findall(after)) - set(settings.findall(before)))
    return set(re.findall(r"(\w+)(?::?-|=)", changed))


def with_other_default(text: str, change: Change) -> Iterator[str]:
    """Yields the text with one variable's default changed, wherever that may make the change."""
    for found in _DEFAULT.finditer(text):
        for value in guesses(change) if found[1] in change.before else ():
            if value and re.fullmatch(r"[\w./:@+=-]+", value):
                yield text[: found.start(1)] + value + text[found.end(1) :]


def with_moved_port(
    file: YamlText, service: Path, change: Change
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yields the text with one port moved and its variables kept, and the values that they need."""
    for new in set(change.after.split()) - set(change.before.split()):
        host, _, port = new.rpartition(":")[0].rpartition(":")
        for at, item in enumerate(file.get(*service, "ports") or []):
            *outside, inside = _PORT_PART.findall(str(item)) or [""]
            if not (isinstance(item, str) and "$" in item and outside):
                continue
            parts, values = [], dict[str, str]()
            for old, value in zip(["", *outside][-2:], (host, port), strict=True):
                if "$" in old:
                    values |= dict.fromkeys(references(old), value := value or "0.0.0.0")
                    value = re.sub(r"(?<=-)[^${}]*(?=\})", value, old)
                parts.append(value)
            line = ":".join(filter(None, [*parts, inside]))
            yield file.set((*service, "ports", at), line).text, values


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

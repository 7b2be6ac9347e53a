"""Names a candidate after what it changes."""

import re
from collections.abc import Iterable

from gatekeeper.recipes.credentials import is_secret, spans
from gatekeeper.recipes.recipe import Change
from gatekeeper.recipes.redaction import Redactor

MAX_NAME = 120
MAX_VALUE = 40  # characters
_LONG_WORD = re.compile(r"[A-Za-z0-9]{32}")  # which is likelier to be a key than a setting


def may_show(name: str, value: str) -> bool:
    """Tells whether a value is plain text that does not look like a secret."""
    text = f"{name}={value}"
    is_secret_like = is_secret(name) or any(spans(text)) or Redactor().text(text) != text
    return bool(value) and value.isprintable() and not (is_secret_like or _LONG_WORD.search(value))


def setting_title(name: str, value: str) -> str:
    """Writes a flag or a variable with its value, if that may be shown."""
    text = f"{name} {value}" if name.startswith("-") else f"{name}={value}"
    stays_whole = len(value) <= MAX_VALUE and ", " not in value  # where a long name is cut
    return text if stays_whole and may_show(name, value) else name


def joined(parts: Iterable[str | None], last: str = "") -> str:
    """Leaves out whole parts to fit, since a piece of a secret could not be masked.

    `last` stays. A model's name that comes first keeps its end, which tells it apart.
    """
    given = list(filter(None, parts))
    for number in range(len(given), 0, -1):
        title = ", ".join(filter(None, [*given[:number], "…" * (number < len(given)), last]))
        if len(title) <= MAX_NAME or (number == 1 and not re.search(r"[\s=]", given[0])):
            return title[-MAX_NAME:]
    title = ", ".join(filter(None, ["…" * bool(given), last]))
    return title if len(title) <= MAX_NAME else last


def titles_of(changes: Iterable[Change]) -> list[str]:
    titles = []
    in_order = sorted(changes, key=lambda each: (each.setting != "model", each.after == "-"))
    for setting, _, after in in_order:
        name = setting.removeprefix("env ")
        if setting in ("model", "image"):
            titles.append(after.removesuffix(" (not fetched)"))
        elif after == "-":
            titles.append(f"no {name}")
        else:
            titles.append(setting_title(name, "" if after == "on" else after))
    return titles


def mitigations(system_prompt: str | None, hook: str | None) -> list[str | None]:
    return [system_prompt and "a system prompt", hook and f"the hook {hook}"]

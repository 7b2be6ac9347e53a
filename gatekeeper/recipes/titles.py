"""Names a candidate after what it changes."""

import re
from collections.abc import Iterable

from gatekeeper.recipes.credentials import is_secret, spans
from gatekeeper.recipes.recipe import Change
from gatekeeper.recipes.redaction import Redactor
from gates.common.units import clip

MAX_VALUE = 40  # characters
_LONG_WORD = re.compile(r"[A-Za-z0-9]{32}")  # once clipped, a known secret could not be masked


def may_show(name: str, value: str) -> bool:
    """Tells whether a value is plain text that does not look like a secret."""
    text = f"{name}={value}"
    is_secret_like = is_secret(name) or any(spans(text)) or Redactor().text(text) != text
    return bool(value) and value.isprintable() and not (is_secret_like or _LONG_WORD.search(value))


def setting_title(name: str, value: str) -> str:
    """Writes a flag or a variable with its value, if that may be shown."""
    text = f"{name} {value}" if name.startswith("-") else f"{name}={value}"
    return clip(text, len(name) + 1 + MAX_VALUE) if may_show(name, value) else name


def extended(name: str, more: str) -> str:
    """Adds to a name. An empty one stays so, for the controller to make from every change."""
    return clip(f"{clip(name, 60)}, {more}", 120) if name and more else name


def title_of_changes(changes: Iterable[Change]) -> str:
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
    return clip(", ".join(titles), 120)

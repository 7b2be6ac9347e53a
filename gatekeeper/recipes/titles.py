"""Names a candidate after what it changes."""

from collections.abc import Iterable

from gatekeeper.recipes.credentials import is_secret, spans
from gatekeeper.recipes.recipe import Change
from gates.common.units import clip

MAX_VALUE = 40  # characters


def setting_title(name: str, value: str) -> str:
    """Writes a flag or a variable with its value, unless that may be a secret."""
    text = f"{name} {value}" if name.startswith("-") else f"{name}={value}"
    if not value or is_secret(name) or any(spans(text)):
        return name
    return clip(text, len(name) + 1 + MAX_VALUE)


def title_of_changes(changes: Iterable[Change]) -> str:
    titles = []
    for setting, _, after in sorted(changes, key=lambda each: each.setting != "model"):
        name = setting.removeprefix("env ")
        if setting in ("model", "image"):
            titles.append(after.removesuffix(" (not fetched)"))
        elif after == "-":
            titles.append(f"no {name}")
        else:
            titles.append(setting_title(name, "" if after == "on" else after))
    return clip(", ".join(titles), 120)

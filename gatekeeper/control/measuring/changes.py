"""What a candidate may change about the model, by its recipe, its files and the engines' logs."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.measuring.adapters import changed_in
from gatekeeper.control.measuring.loaded_files import LoadedFiles
from gatekeeper.recipes.recipe import Recipe, differences
from gates.results import ModelChanges


class Started(NamedTuple):
    recipe: Recipe
    log: str


def model_changes(
    lane: Lane, old: Started, new: Started, old_boot: float, revision: str
) -> ModelChanges:
    """`revision` is the one that the candidate's model was pinned to, if any."""
    profile, files = new.recipe.profile, LoadedFiles(lane, old.recipe, new.recipe, old_boot)
    logged = _in_logs(old, new)
    names = list(dict.fromkeys([*_in_recipes(old.recipe, new.recipe), *(logged or [])]))
    changes = ModelChanges(
        numerical=_among(profile.numerical_settings, names, new.recipe),
        behavioural=_among(profile.behavioural_settings, names, new.recipe),
    )
    for flag in ("--model", "--tokenizer", "--chat-template"):
        kind = changes.behavioural if flag == "--chat-template" else changes.numerical
        states = {files.state(path, flag, revision) for path in _paths(lane, new, flag)}
        if "may differ" in states and flag.lstrip("-") not in (each.lstrip("-") for each in kind):
            kind.append(f"the files of {flag}")
        elif "unseen" in states:
            changes.behavioural.append(f"the files of {flag}, which cannot be seen from here")
    changes.numerical += [
        f"the adapter {name!r}" for name in changed_in(lane, old.recipe, new.recipe, old_boot)
    ]
    if logged is None:  # a script may turn any of its inputs into any flag
        changes.numerical += _inputs_of_scripts(lane, new.recipe, names)
        changes.numerical += ["its scripts"] * files.has_other_scripts()
        changes.behavioural.append("arguments that a log does not show")
    before, after = (profile.settings(side.log) for side in (old, new))
    defaults = (name for name in before | after if name.startswith("default "))
    changes.behavioural += [name for name in defaults if before.get(name) != after.get(name)]
    return changes


def _in_recipes(old: Recipe, new: Recipe) -> Iterator[str]:
    for name, _, _ in differences(old, new):
        yield name.partition(".")[0] if name.startswith("-") else name


def _in_logs(old: Started, new: Started) -> list[str] | None:
    """Names the arguments that differ as the engines parsed them. None unless both logged them."""
    before, after = (side.recipe.profile.logged_arguments(side.log) for side in (old, new))
    if before is None or after is None:
        return None
    pins = {name for name in after if "revision" in name and before.get(name) in (None, "main")}
    return [
        "model" if name in ("model", "model_tag") else f"--{name.replace('_', '-')}"
        for name in before | after
        if before.get(name) != after.get(name) and name not in pins
    ]


def _among(patterns: Sequence[str], settings: list[str], recipe: Recipe) -> list[str]:
    """Keeps the flags that match, and the engine's own variables that would as flags."""
    prefixes = "|".join(recipe.profile.variable_prefixes)
    kept = []
    for setting in settings:
        if found := re.fullmatch(rf"(?:-+|env (?:{prefixes})(?:ARG_)?|(?=model$))(.+)", setting):
            spelled = found[1].lower().replace("_", "-")
            kept += [setting] * any(re.search(each, spelled) for each in patterns)
    return kept


def _inputs_of_scripts(lane: Lane, recipe: Recipe, names: list[str]) -> list[str]:
    scripts = "\n".join(lane.scripts_of(recipe))
    read = [name for name in names if name.startswith("env ") and name[4:] in scripts]
    return [*read, *(name for name in names if name in ("command", "entrypoint", "--config"))]


def _paths(lane: Lane, side: Started, flag: str) -> set[str]:
    given = lane.arguments_of(side.recipe, side.log)
    values = ([args.model] if flag == "--model" else args.get(flag) or [] for args in given)
    return {path for each in values for path in each if path and len(path) < 250}

"""What a candidate changes about the model, by its recipe, its files and the two engines' logs."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from gatekeeper.control.lane.lane import Lane
from gatekeeper.host.fingerprint import files_in
from gatekeeper.recipes.recipe import Recipe, differences
from gates.results import ModelChanges


class Started(NamedTuple):
    recipe: Recipe
    log: str


def model_changes(lane: Lane, old: Started, new: Started, old_boot: float) -> ModelChanges:
    """The candidate's recipe must be the one from before its models were pinned."""
    profile = new.recipe.profile
    names = dict.fromkeys([*_in_recipes(old.recipe, new.recipe), *_in_logs(old, new)])
    numerical = [name for name in names if _matches(profile.numerical_settings, name, new.recipe)]
    others = [name for name in names if _matches(profile.behavioural_settings, name, new.recipe)]
    has_logs = all(profile.logged_arguments(side.log) is not None for side in (old, new))
    if not has_logs:  # a script may turn any of these into any flag
        numerical += _inputs_of_scripts(lane, new.recipe, list(names))
    for flag, changed in (
        ("--model", numerical),
        ("--tokenizer", numerical),
        ("--chat-template", others),
    ):
        paths = _paths(lane, new, flag)
        if any(_is_replaced(lane, old.recipe, new.recipe, path, old_boot) for path in paths):
            changed.append(f"the files of {flag}")
    before, after = (profile.settings(side.log) for side in (old, new))
    defaults = (name for name in before | after if name.startswith("default "))
    others += [name for name in defaults if before.get(name) != after.get(name)]
    return ModelChanges(numerical=numerical, behavioural=others)


def _in_recipes(old: Recipe, new: Recipe) -> Iterator[str]:
    for name, _, _ in differences(old, new):
        yield name.partition(".")[0] if name.startswith("-") else name


def _in_logs(old: Started, new: Started) -> Iterator[str]:
    """Names the arguments that differ as the engines parsed them, whatever script gave them."""
    before, after = (side.recipe.profile.logged_arguments(side.log) for side in (old, new))
    if before is None or after is None:
        return
    for name in before | after:
        is_our_pin = name.endswith("revision") and before.get(name) in (None, "main")
        if before.get(name) != after.get(name) and not is_our_pin:
            yield "model" if name in ("model", "model_tag") else f"--{name.replace('_', '-')}"


def _matches(pattern: str, setting: str, recipe: Recipe) -> bool:
    if setting.startswith("env "):
        prefixes = [f"env {each}" for each in recipe.profile.variable_prefixes]
        if not (prefix := next(filter(setting.startswith, prefixes), None)):
            return False
        setting = setting.removeprefix(prefix).removeprefix("ARG_")
    elif not setting.startswith("-") and setting != "model":
        return False
    return bool(re.search(pattern, setting.lstrip("-").lower().replace("_", "-")))


def _inputs_of_scripts(lane: Lane, recipe: Recipe, names: list[str]) -> list[str]:
    scripts = "\n".join(lane.scripts_of(recipe))
    read = [name for name in names if name.startswith("env ") and name[4:] in scripts]
    return [*read, *(name for name in names if name in ("command", "entrypoint", "--config"))]


def _paths(lane: Lane, side: Started, flag: str) -> set[str]:
    given = lane.arguments_of(side.recipe, side.log)
    values = ([args.model] if flag == "--model" else args.get(flag) or [] for args in given)
    return {path for each in values for path in each if path and len(path) < 250}


def _is_replaced(lane: Lane, old: Recipe, new: Recipe, path: str, boot: float) -> bool:
    """Tells whether a path leads elsewhere, or was written to after the baseline had read it."""
    if _source(old, path) != _source(new, path):
        return True
    files = lane.files_of(new)
    if not (files and (found := files.on_host(path)) and os.path.exists(found)):
        return False
    links = [each for each in (found, *found.parents) if each.is_symlink()]
    return any(_changed_at(each) > boot for each in (*links, *files_in(found)))


def _changed_at(file: Path) -> float:
    """Goes by the inode's time, which a copy that keeps its times or a rename changes too."""
    return max(file.lstat().st_ctime, file.stat().st_ctime if file.is_file() else 0)


def _source(recipe: Recipe, path: str) -> list[str]:
    """Lists the mounts that hold a path or a part of it."""
    inside, pairs = PurePosixPath(path), (mount.split(":")[:2] for mount in recipe.mounts)
    return sorted(
        f"{source}:{target}"
        for source, target in pairs
        if inside.is_relative_to(target) or PurePosixPath(target).is_relative_to(inside)
    )

"""Finds the LoRA adapters that a candidate gives other weights than the baseline does."""

import asyncio
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.measuring.loaded_files import LoadedFiles
from gatekeeper.recipes.recipe import Recipe


async def changed_adapters(lane: Lane, candidates: Sequence[Recipe]) -> set[str]:
    baseline = lane.journal.baseline.recipe
    if not await asyncio.to_thread(_declared, lane, baseline):
        return set()
    engine = await lane.find(lane.journal.baseline.id)
    boot = engine.boot if engine else 0
    found = [await asyncio.to_thread(changed_in, lane, baseline, each, boot) for each in candidates]
    return {name for names in found for name in names}


def changed_in(lane: Lane, baseline: Recipe, candidate: Recipe, baseline_boot: float) -> list[str]:
    """Names those that have another path, or files that are newer than the baseline's start."""
    old, new = _declared(lane, baseline), _declared(lane, candidate)
    files = LoadedFiles(lane, baseline, candidate, baseline_boot)
    return [
        name
        for name, path in new.items()
        if name in old and (path != old[name] or files.state(path, "", "") == "may differ")
    ]


def edited_in_place(lane: Lane, baseline_boot: float) -> list[str]:
    """Names the baseline's own whose files are newer than its start."""
    recipe = lane.journal.baseline.recipe
    files, paths = lane.files_of(recipe), _declared(lane, recipe)
    found = {
        name: files and files.on_host(paths[name])
        for name in changed_in(lane, recipe, recipe, baseline_boot)
    }
    return [name for name, path in found.items() if path and os.path.exists(path)]


def _declared(lane: Lane, recipe: Recipe) -> dict[str, str]:
    flags = recipe.profile.adapter_flags
    values = (args.get(flag) or [] for args in lane.arguments_of(recipe) for flag in flags)
    return {name: path for each in values for value in each for name, path in _read(value)}


def _read(value: str) -> Iterator[tuple[str, str]]:
    """Reads `NAME=PATH`, or a JSON object with those two."""
    if value.startswith("{"):
        with suppress(ValueError, LookupError):
            entry = json.loads(value)
            yield str(entry["name"]), str(entry["path"])
    elif "=" in value:
        name, _, path = value.partition("=")
        yield name, path

"""Tells whether a name in two recipes means the files that the baseline loaded as it started."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from gatekeeper.control.lane.lane import Lane
from gatekeeper.host.fingerprint import files_in
from gatekeeper.recipes.formats.pod import lasting_mounts
from gatekeeper.recipes.recipe import Recipe

# "unseen" is the same volume on both sides, which someone may have written to.
State = Literal["same", "unseen", "may differ"]


@dataclass(frozen=True)
class LoadedFiles:
    lane: Lane
    old: Recipe
    new: Recipe
    old_boot: float

    def state(self, name: str, flag: str, revision: str) -> State:
        files = self.lane.files_of(self.new)
        found = files.on_host(name) if files else None
        is_path = name.startswith(("/", ".", "~")) or flag == "--chat-template"
        if not (is_path or (found and os.path.exists(found))):
            return self._of_repository(name, revision)
        if _sources(self.old, name) != _sources(self.new, name):
            return "may differ"
        if found and os.path.exists(found):
            links = [each for each in found.parents if os.path.islink(each)]  # noqa: PTH114
            inside, is_whole = files_in(found)
            is_same = is_whole and not self._is_newer([found, *links, *inside])
            return "same" if is_same else "may differ"
        if _sources(self.new, name):
            return "unseen"
        is_same_image = (self.old.pinned or self.old.image) == (self.new.pinned or self.new.image)
        return "same" if is_same_image else "may differ"

    def has_other_scripts(self) -> bool:
        files = self.lane.files_of(self.new)
        named = files.named() if files else {}
        scripts = [path for path in named.values() if path.suffix in (".sh", ".bash")]
        are_others = self.lane.scripts_of(self.old) != self.lane.scripts_of(self.new)
        return are_others or self._is_newer(scripts)

    def _of_repository(self, name: str, revision: str) -> State:
        """The candidate has started by now, so a download of its own has moved the branch."""
        files = self.lane.files_of(self.new)
        cache = files.hub_cache() if files else None
        with suppress(PermissionError):
            if cache:
                branches = cache / f"models--{name.replace('/', '--')}" / "refs"
                is_moved = branches.exists() and self._is_newer(branches.iterdir())
                return "may differ" if is_moved else "same"
        return "same" if re.fullmatch("[0-9a-f]{40}", revision) else "may differ"

    def _is_newer(self, paths: Iterable[Path]) -> bool:
        """Goes by the inodes' times, which a rename or a copy that keeps its times changes too."""
        stats = (stat for path in paths for stat in (path.lstat(), path.stat()))
        return any(each.st_ctime > self.old_boot for each in stats)


def _sources(recipe: Recipe, name: str) -> list[str]:
    """Lists the mounts that hold a path, or a part of it."""
    pairs = [mount.split(":")[:2] for mount in recipe.mounts]
    pairs += [[mount["name"], target] for target, mount in lasting_mounts(recipe).items()]
    path = PurePosixPath(recipe.options.get("config", {}).get("WorkingDir", "/"), name)
    return sorted(
        f"{source}:{target}"
        for source, target in pairs
        if path.is_relative_to(target) or PurePosixPath(target).is_relative_to(path)
    )

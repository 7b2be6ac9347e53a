"""Reads another checkout of a lane's Compose project, such as a pull request's.

A checkout lacks what is not committed: weights, caches and `.env`. The lane's folder gives those.
"""

import filecmp
import os
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from gatekeeper.recipes.candidate import WholeRecipe
from gatekeeper.recipes.formats.compose import Project
from gates.common.errors import InputError


def is_checkout(given: Project, lanes: Project) -> bool:
    """Tells whether it is the lane's first file under the same name, in another folder."""
    file, own = given.files[0], lanes.files[0]
    is_elsewhere = file.parent.resolve() != own.parent.resolve()
    return file.name == own.name and is_elsewhere and os.access(own, os.R_OK)


def read_checkout(
    given: Project, lanes: Project, environ: Mapping[str, str], variables: Mapping[str, str]
) -> WholeRecipe:
    checkout, own = given.files[0].parent.resolve(), lanes.folder or lanes.files[0].parent

    def newest(file: Path) -> Path:
        theirs = checkout / os.path.relpath(file, own)
        return theirs if theirs.exists() else file

    with TemporaryDirectory() as scratch:
        merged = Path(scratch, *checkout.parts[1:])  # as deep, so that `..` stays inside
        merged.mkdir(parents=True)
        _link_into(merged, [own, checkout])
        files = [given.files[0], *map(newest, lanes.files[1:])]
        env_files = given.env_files or [*map(newest, lanes.env_files)]
        project = replace(lanes, files=files, env_files=env_files, folder=merged)
        project.service = given.service or lanes.service
        if project.service not in replace(project, files=files[:1]).services(
            {**environ, **variables}
        ):
            return given.recipe(environ, variables)  # it is another project
        recipe = project.recipe(environ, variables)

    def at_home(mount: str) -> str:
        source, _, rest = mount.partition(":")
        if Path(source).is_relative_to(scratch):
            relative = os.path.relpath(source, merged)
        elif Path(source).is_relative_to(checkout) and not Path(source).is_relative_to(own):
            relative = os.path.relpath(source, checkout)
        else:
            return mount
        theirs, ours = (Path(os.path.normpath(each / relative)) for each in (checkout, own))
        try:
            deletes = any(not os.path.lexists(checkout / each) for each in _committed(own, ours))
            return f"{theirs if deletes or _changes(theirs, ours) else ours}:{rest}"
        except OSError as error:
            raise InputError(f"{theirs} cannot be compared with {ours} ({error}).") from None

    return recipe.model_copy(update={"mounts": [*map(at_home, recipe.mounts)]})


def _link_into(merged: Path, folders: list[Path]) -> None:
    """Links to what is in the folders and above them, level by level. The last folder wins."""
    for level in range(len(folders[-1].parts)):
        entries: dict[str, Path] = {}
        for folder in folders:
            with suppress(OSError):  # a parent that this user may not list
                entries |= {each.name: each for each in _above(folder, level).iterdir()}
        for name, entry in entries.items():
            with suppress(FileExistsError):  # the way down to `merged`
                (_above(merged, level) / name).symlink_to(entry)


def _above(folder: Path, levels: int) -> Path:
    return Path(os.path.normpath(folder.joinpath(*[".."] * levels)))


def _committed(project: Path, path: Path) -> list[str]:
    """Lists what the project's repository has at a path, relative to the project's folder."""
    # The lane's folder may belong to another user than a pull request's runner.
    git = ["git", "-C", str(project), "-c", "safe.directory=*", "--literal-pathspecs"]
    if not shutil.which("git"):
        return []
    listed = subprocess.run([*git, "ls-files", "-z", "--", str(path)], capture_output=True)
    return os.fsdecode(listed.stdout).split("\0")[:-1]


def _changes(theirs: Path, ours: Path) -> bool:
    """Tells whether the checkout has a file there that the lane's folder lacks or has otherwise."""
    if not theirs.exists() or (ours.exists() and theirs.samefile(ours)):
        return False
    if not theirs.is_dir():
        return not (ours.is_file() and filecmp.cmp(theirs, ours, shallow=False))
    names = [each.name for each in theirs.iterdir() if not each.name.startswith(".git")]
    return any(_changes(theirs / name, ours / name) for name in names)

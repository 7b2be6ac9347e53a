"""Turns a candidate's `line` or `compose` into its `recipe`."""

from collections.abc import Callable, Mapping
from pathlib import Path

from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.formats.checkout import is_checkout, read_checkout
from gatekeeper.recipes.formats.command_line import read_line
from gatekeeper.recipes.formats.compose import Project
from gatekeeper.recipes.formats.pasted_shell import Shell
from gatekeeper.recipes.recipe import Recipe
from gates.common.files import located

Serving = Callable[[], Recipe | None]  # looks up the lane's baseline


def resolve_source(
    candidate: Candidate,
    environ: Mapping[str, str],
    folder: Path,
    read_files: bool,
    serving: Serving | None = None,
) -> Candidate:
    """`serving` is asked only about a Compose file, which may be a checkout of the lane's own."""
    if candidate.line:
        recipe = read_line(candidate.line, Shell(environ, folder), read_files)
    elif source := candidate.compose:
        files = [located(folder, name) for name in (source.file, source.env_file) if name]
        given = Project(files[:1], source.service, files[1:])
        lanes = Project.of(baseline) if serving and (baseline := serving()) else None
        if lanes and is_checkout(given, lanes):
            recipe = read_checkout(given, lanes, environ, candidate.variables)
        else:
            recipe = given.recipe(environ, candidate.variables)
    else:
        return candidate
    resolved: dict[str, object] = {"recipe": recipe, "line": None, "compose": None, "variables": {}}
    return candidate.model_copy(update=resolved)

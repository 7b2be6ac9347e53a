"""Turns a candidate's `line` or `compose` into its `recipe`."""

from collections.abc import Mapping
from pathlib import Path

from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.formats.command_line import read_line
from gatekeeper.recipes.formats.compose import Project
from gatekeeper.recipes.formats.pasted_shell import Shell
from gates.common.files import located


def resolve_source(
    candidate: Candidate, environ: Mapping[str, str], folder: Path, read_files: bool
) -> Candidate:
    if candidate.line:
        recipe = read_line(candidate.line, Shell(environ, folder), read_files)
    elif source := candidate.compose:
        files = [located(folder, name) for name in (source.file, source.env_file) if name]
        recipe = Project(files[:1], source.service, files[1:]).recipe(environ, candidate.variables)
    else:
        return candidate
    resolved: dict[str, object] = {"recipe": recipe, "line": None, "compose": None, "variables": {}}
    return candidate.model_copy(update=resolved)

"""Candidates in whatever form the user has them: a file, a pasted line, or a model's name."""

import os
import re
import sys
from pathlib import Path
from typing import Annotated

import typer
from pydantic import RootModel

from gatekeeper.recipes.candidate import Candidate, ComposeSource
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.recipes.sources import resolve_source
from gates.common.documents import load, peek
from gates.common.errors import InputError
from gates.common.files import MAX_BYTES, read_text

_FILE_NAME = re.compile(r".*\.(ya?ml|json|txt|sh|service)", re.IGNORECASE)

Service = Annotated[str | None, typer.Option(help="The engine's service in a Compose file.")]
EnvFile = Annotated[str | None, typer.Option(help="Compose's variables, from a file.")]
Variables = Annotated[
    list[str] | None, typer.Option("--var", metavar="NAME=VALUE", help="A Compose variable.")
]


def pairs(entries: list[str] | None) -> dict[str, str]:
    for entry in entries or []:
        if "=" not in entry:
            raise InputError(f"'{entry}' has no value. Write it as NAME=VALUE.")
    return dict(entry.split("=", 1) for entry in entries or [])


def read_candidates(
    source: str, service: str | None, env_file: str | None, variables: dict[str, str]
) -> list[Candidate]:
    """Lines and Compose files are resolved here, with the user's own variables and folders."""
    path, folder = Path(source), Path.cwd()
    if source == "-":
        found = [Candidate.model_construct(name="", line=sys.stdin.read(MAX_BYTES))]
    elif path.suffix.lower() == ".gguf" and os.path.isfile(path):  # a model in one file
        found = [Candidate.model_construct(name=path.name[-120:], model=str(path.absolute()))]
    elif os.path.isfile(path) or (_FILE_NAME.fullmatch(source) and " " not in source):
        found, folder = _from_file(path, service, env_file), path.absolute().parent
    elif len(source.split()) > 1:
        found = [Candidate.model_construct(name="", line=source)]
    else:
        found = [Candidate.model_construct(name=source[-120:], model=source)]
    if (service or env_file) and not any(each.compose for each in found):
        raise InputError("--service and --env-file are for a Compose file, and none is given.")
    if any(each.line is not None and not each.line.strip() for each in found):
        raise InputError(f"{source}: is empty. Give a `docker run` or `vllm serve` command.")
    given = [each.model_copy(update={"variables": each.variables | variables}) for each in found]
    if variables and any(each.line for each in given):
        raise InputError("--var is for a Compose file. For the engine's environment, use --env.")
    resolved = [resolve_source(each, os.environ, folder, read_files=True) for each in given]
    for each in resolved:
        each.name = each.name or (understood(each).args.model or "candidate")[-120:]
    return resolved


def understood(candidate: Candidate) -> Recipe:
    """Returns its recipe. With no image to ask, the entrypoint is taken to be `vllm serve`."""
    whole = candidate.recipe
    if whole is None:
        return Recipe(image=candidate.image, command=["vllm", "serve", candidate.model or "$"])
    recipe = Recipe(**whole.model_dump(include={"image", "entrypoint", "command", "env", "mounts"}))
    if whole.entrypoint is None and not (recipe.args.is_engine or recipe.args.in_script):
        recipe.entrypoint = ["vllm", "serve"]
    return recipe


def _from_file(path: Path, service: str | None, env_file: str | None) -> list[Candidate]:
    top = None if path.suffix == ".service" else peek(path)
    if isinstance(top, list):
        return load(path, RootModel[list[Candidate]]).root
    if isinstance(top, dict) and {"services", "include"} & top.keys():
        variables = env_file and str(Path(env_file).absolute())
        source = ComposeSource(file=path.name, service=service, env_file=variables)
        return [Candidate.model_construct(name="", compose=source)]
    named = isinstance(top, dict) and top.keys() & Candidate.model_fields
    if named or path.suffix.lower() in (".yaml", ".yml", ".json"):
        return [load(path, Candidate)]
    return [Candidate.model_construct(name="", line=read_text(path))]

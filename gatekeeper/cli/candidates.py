"""Candidates in whatever form the user has them: a file, a pasted line, or a model's name."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from gatekeeper.cli.candidate_files import candidates_in
from gatekeeper.recipes.candidate import Candidate, flag_changes, split_arguments
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.recipes.sources import Serving, resolve_source
from gatekeeper.recipes.titles import MAX_NAME, joined, mitigations, setting_title
from gates.common.documents import validate
from gates.common.errors import InputError
from gates.common.files import MAX_BYTES

_FILE_NAME = re.compile(r".*\.(ya?ml|json|txt|sh|service|container)", re.IGNORECASE)

Service = Annotated[str | None, typer.Option(help="The engine's service in a Compose file.")]
EnvFile = Annotated[str | None, typer.Option(help="Compose's variables, from a file.")]
Variables = Annotated[
    list[str] | None, typer.Option("--var", metavar="NAME=VALUE", help="A Compose variable.")
]
Sources = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[CANDIDATE]...",
        help="Each a model, a quoted command, a file with one, a Compose or candidate file, or -.",
    ),
]
Arguments = Annotated[
    str, typer.Option(help="Engine flags to set: --args='--max-model-len 32768'.")
]
Removed = Annotated[list[str] | None, typer.Option(metavar="FLAG", help="An engine flag to drop.")]
Environment = Annotated[list[str] | None, typer.Option("--env", "-e", metavar="NAME=VALUE")]


@dataclass(frozen=True, kw_only=True)
class CandidateOptions:
    """What a command's options say of every candidate that it names."""

    image: str | None
    args: str
    remove: list[str] | None
    env: list[str] | None
    service: str | None
    env_file: str | None
    variables: list[str] | None
    name: str | None = None
    expect_log: list[str] | None = None
    system_prompt: str | None = None
    hook: str | None = None
    serving: Serving | None = None

    def candidates(
        self, sources: list[str] | None, varied: dict[str, str] | None = None
    ) -> list[Candidate]:
        """With no source, the options are changes to the baseline. `varied` are more variables."""
        variables, changes = pairs(self.variables) | (varied or {}), self._changes()
        found = [
            each
            for source in sources or []
            for each in read_candidates(
                source, self.service, self.env_file, variables, self.serving
            )
        ]
        for each in found:  # the controller names one that has no name after all its changes
            each.name = each.name and joined([each.name, *changes])
        if not (found or self.name or any(changes) or varied is not None):
            raise InputError(
                "Name a candidate: a model, a file, a command, or a change such as --args."
            )
        found = found or [Candidate.model_construct(name=joined(changes), variables=variables)]
        return [self._applied(each) for each in found]

    def _changes(self) -> list[str | None]:
        flags = flag_changes(split_arguments(self.args)).items()
        variables = (pairs(self.env) | pairs(self.variables)).items()
        return [
            self.image,
            *(setting_title(flag, "" if its is True else " ".join(its)) for flag, its in flags),
            *(f"no {flag}" for flag in self.remove or []),
            *(setting_title(name, value) for name, value in variables),
            *mitigations(self.system_prompt, self.hook),
        ]

    def _applied(self, candidate: Candidate) -> Candidate:
        body = candidate.model_dump(mode="json")
        body |= {"name": self.name or body["name"], "image": self.image or body["image"]}
        if self.system_prompt is not None:
            body["system_prompt"] = self.system_prompt
        if self.hook is not None:
            body["hook"] = self.hook
        body["env"] |= pairs(self.env)
        body["args"]["set"] |= flag_changes(split_arguments(self.args))
        body["args"]["remove"] += self.remove or []
        body["expect_log"] += self.expect_log or []
        return validate(body, Candidate, "candidate")


def pairs(entries: list[str] | None) -> dict[str, str]:
    for entry in entries or []:
        if "=" not in entry:
            raise InputError(f"'{entry}' has no value. Write it as NAME=VALUE.")
    return dict(entry.split("=", 1) for entry in entries or [])


def read_candidates(
    source: str,
    service: str | None,
    env_file: str | None,
    variables: dict[str, str],
    serving: Serving | None = None,
) -> list[Candidate]:
    """Lines and Compose files are resolved here, with the user's own variables and folders."""
    path, folder = Path(source), Path.cwd()
    if source == "-":
        found = [Candidate.model_construct(name="", line=sys.stdin.read(MAX_BYTES))]
    elif path.suffix.lower() == ".gguf" and os.path.isfile(path):  # a model in one file
        found = [Candidate.model_construct(name=path.name[-MAX_NAME:], model=str(path.absolute()))]
    elif os.path.isfile(path) or (_FILE_NAME.fullmatch(source) and " " not in source):
        found, folder = candidates_in(path, service, env_file), path.absolute().parent
    elif len(source.split()) > 1:
        found = [Candidate.model_construct(name="", line=source)]
    else:
        found = [Candidate.model_construct(name=source[-MAX_NAME:], model=source)]
    if (service or env_file) and not any(each.compose for each in found):
        fix = "Name the file."
        raise InputError(
            f"--service and --env-file are for a Compose file, and none is given. {fix}"
        )
    if any(each.line is not None and not each.line.strip() for each in found):
        raise InputError(f"{source}: is empty. Give a `docker run` or `vllm serve` command.")
    given = [each.model_copy(update={"variables": each.variables | variables}) for each in found]
    if variables and any(each.line for each in given):
        raise InputError("--var is for a Compose file. For the engine's environment, use --env.")
    # A file that someone else wrote could otherwise hand the operator's token to its engine.
    environ = {k: v for k, v in os.environ.items() if not k.startswith("GATEKEEPER_")}
    return [
        resolve_source(each, environ, folder, read_files=True, serving=serving) for each in given
    ]


def understood(candidate: Candidate) -> Recipe:
    """Returns its recipe. With no image to ask, the entrypoint is taken to be `vllm serve`."""
    whole = candidate.recipe
    if whole is None:
        return Recipe(image=candidate.image, command=["vllm", "serve", candidate.model or "$"])
    recipe = Recipe(**whole.model_dump(include={"image", "entrypoint", "command", "env", "mounts"}))
    if whole.entrypoint is None and not (recipe.args.is_engine or recipe.args.in_script):
        recipe.entrypoint = ["vllm", "serve"]
    return recipe

"""`gatekeeper recipe` and `gatekeeper schema`."""

from typing import Annotated, Any, Literal

import typer
from pydantic import BaseModel

from gatekeeper.cli.api import Api
from gatekeeper.cli.candidates import (
    EnvFile,
    Service,
    Variables,
    pairs,
    read_candidates,
    understood,
)
from gatekeeper.cli.options import DEFAULT_CONFIG, AsJson, ConfigFile, err, out, print_json
from gatekeeper.config.file import Config
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.formats.compose import Project
from gatekeeper.recipes.formats.export import as_command, as_compose
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.recipes.redaction import MASK, Redactor
from gatekeeper.records.lanes import LaneView
from gatekeeper.reports import terminal
from gatekeeper.reports.figures import printable
from gates.packs.pack import Pack
from gates.policy import Policy

SCHEMAS: dict[str, type[BaseModel]] = {
    "config": Config,
    "policy": Policy,
    "pack": Pack,
    "candidate": Candidate,
}


def recipe(
    source: Annotated[
        str | None, typer.Option("--from", help="A file or a quoted command.")
    ] = None,
    lane: Annotated[str | None, typer.Option("--lane", "-l", help="Print what it serves.")] = None,
    form: Annotated[Literal["docker", "compose"] | None, typer.Option("--format", "-f")] = None,
    service: Service = None,
    env_file: EnvFile = None,
    variables: Variables = None,
    as_json: AsJson = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Show how a candidate is understood, or what a lane serves. Secrets are masked."""
    if source:
        found = [
            _read(each) for each in read_candidates(source, service, env_file, pairs(variables))
        ]
        if as_json:
            print_json(found[0] if len(found) == 1 else {"items": found})
            return
        for facts in found:
            rows = [[key.replace("_", " "), _shown(value)] for key, value in facts.items() if value]
            out.print(terminal.table("", "as understood", rows=rows))
        return
    api = Api.connect(config)
    baseline = LaneView(**api.get("lanes", api.choose_lane(lane))).baseline
    assert baseline and baseline.recipe
    serving = baseline.recipe
    if as_json:
        print_json(_facts(serving))
        return
    compose = serving.image and (form == "compose" or (form is None and Project.of(serving)))
    print(text := printable((as_compose if compose else as_command)(serving)), end="")
    if MASK in text:
        err.print(terminal.text(f"Put the real secrets in place of {MASK}.", "yellow"))


def schema(kind: Literal["config", "policy", "pack", "candidate"]) -> None:
    """Print the JSON Schema of a file format, for an editor."""
    print_json(json_schema(kind))


def json_schema(kind: str) -> dict[str, Any]:
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **SCHEMAS[kind].model_json_schema()}


def _read(candidate: Candidate) -> dict[str, Any]:
    redactor, whole = Redactor(), candidate.recipe
    facts = _facts(redactor.recipe(understood(candidate)))
    if whole:
        facts |= {
            "settings": whole.settings.model_dump(exclude_defaults=True) | whole.fixed_settings,
            "left_out": whole.left_out,
        }
    changes = candidate.model_dump(include={"model", "image", "env", "args"}, exclude_defaults=True)
    redactor.learn(Recipe(env={name: value or "" for name, value in candidate.env.items()}))
    name = candidate.name or facts["model"] or "candidate"
    return {"name": name, **facts, "changes": redactor.settings(changes)}


def _facts(recipe: Recipe) -> dict[str, Any]:
    args = recipe.args
    return {
        "image": recipe.image,
        "model": args.model,
        "served_names": args.served_names,
        "tensor_parallel": args.tensor_parallel,
        "flags": args.flags,
        "env": recipe.env,
        "mounts": recipe.mounts,
    }


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return "\n".join(
            f"{key} {' '.join(_shown(item).splitlines())}" for key, item in value.items()
        )
    return "\n".join(map(str, value)) if isinstance(value, list) else str(value)

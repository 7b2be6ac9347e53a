"""Reads the settings file of `vllm serve --config` as the flags that it stands for."""

import os
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

from gatekeeper.recipes.candidate import Candidate, WholeRecipe
from gatekeeper.recipes.engine_args import EngineArgs
from gatekeeper.recipes.flags import canonical, opposite, setting_of
from gatekeeper.recipes.formats.pasted_shell import Shell
from gatekeeper.recipes.remote_code import TRUST, repositories
from gatekeeper.recipes.values import as_text
from gates.common.documents import documents_in, validate
from gates.common.errors import InputError
from gates.engine.vllm.flags import SWITCH

_SERVE = ["vllm", "serve"]
# One of these tells a settings file from a candidate's file with a misspelt key.
_TELLING = """--served-model-name --tensor-parallel-size --pipeline-parallel-size --max-model-len
    --max-num-seqs --gpu-memory-utilization --dtype --kv-cache-dtype --quantization --host --port
    --tool-call-parser --reasoning-parser --speculative-config --uvicorn-log-level""".split()
_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}  # vLLM reads YAML 1.1


def is_engine_config(document: dict[str, Any]) -> bool:
    flags = [canonical(f"--{key}") for key in document]
    is_candidate = document.keys() & Candidate.model_fields.keys() - {"model"}
    return not is_candidate and any(flag in _TELLING or SWITCH.fullmatch(flag) for flag in flags)


def read_engine_config(path: Path) -> WholeRecipe:
    command = _with_settings(_SERVE, path)
    if {"--model-path", "--model_path"} & set(command):
        raise InputError(f"{path}: is SGLang's settings file. Submit the command that names it.")
    if not EngineArgs(command, {}).model:
        raise InputError(
            f"{path}: names no model. Add `model:`, or submit the command that has it."
        )
    return validate({"command": command}, WholeRecipe, str(path))


def with_its_config(recipe: WholeRecipe, shell: Shell) -> WholeRecipe:
    """Writes the `--config` file's flags into the command, if that file is on this machine."""
    head = recipe.entrypoint or ([] if EngineArgs(recipe.command, {}).is_engine else _SERVE)
    args = EngineArgs([*head, *recipe.command], {})
    name = "".join(args.get("--config") or [])
    in_command = any(word.partition("=")[0] == "--config" for word in recipe.command)
    path = _on_this_machine(name, recipe) if recipe.image else shell.folder / name
    is_unsure = args.in_script or (shell.has_moved and not Path(name).is_absolute())
    if is_unsure or not (args.is_engine and in_command and path and os.path.isfile(path)):
        return recipe
    args.remove("--config")
    command = _with_settings(args.argv, path)[len(head) :]
    return validate(recipe.model_dump() | {"command": command}, WholeRecipe, str(path))


def _on_this_machine(name: str, recipe: WholeRecipe) -> Path | None:
    inside = PurePosixPath(recipe.settings.working_dir or "", name)
    mounts = {target: source for source, target, *_ in (each.split(":") for each in recipe.mounts)}
    for target in sorted(mounts, key=len, reverse=True):
        if inside.is_relative_to(target):
            source = Path(mounts[target])
            return source / inside.relative_to(target) if source.is_absolute() else None
    return None


def _with_settings(command: list[str], path: Path) -> list[str]:
    """Adds each setting that the command does not give itself, as the command's own win."""
    documents = documents_in(path) or [{}]
    if len(documents) > 1 or not isinstance(documents[0], dict):
        raise InputError(f"{path}: should be one mapping of `flag: value` lines.")
    if empty := [key for key, value in documents[0].items() if value is None]:
        raise InputError(f"{path}: {empty[0]} has no value. Give it one, or delete the line.")
    args = EngineArgs(command, {})
    given = set(map(_name, args.flags)) | ({"--model"} if args.model else set())
    filed = {f"--{key}": value for key, value in documents[0].items()}
    words = {_name(flag): _words(flag, value, args) for flag, value in filed.items()}
    added = {name: each for name, each in words.items() if name not in given}
    own = EngineArgs([*_SERVE, *chain(*words.values())], {})
    trusts = TRUST in map(canonical, added.get(TRUST, []))
    if trusts and (new := repositories(args) - repositories(own)):
        fix = f"If you have read that code, add {TRUST} to the command"
        raise InputError(f"{path} would let {min(new)} run its own code. {fix}.")
    start = len(args.launcher)
    is_positional = args.launcher[-1] == "serve" and "--model" in filed
    model = added.pop("--model", [])[1:] if is_positional else []
    return [*command[:start], *model, *command[start:], *chain(*added.values())]


def _name(flag: str) -> str:
    return canonical(flag) if "." in flag else setting_of(flag)


def _words(flag: str, value: Any, args: EngineArgs) -> list[str]:
    if isinstance(value, str) and SWITCH.fullmatch(canonical(flag)):
        value = _BOOLEANS.get(value.lower(), value)
    if value is True:
        return [flag]
    if value is False:
        can_be_negated = args.profile.has_negation(canonical(flag)) and not flag.startswith("--no")
        return [opposite(flag)] if can_be_negated else []
    values = value if isinstance(value, list) else [value]
    return [flag, *(str(as_text(each)) for each in values)] if values else []

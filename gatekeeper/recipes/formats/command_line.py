"""Reads a pasted `docker run` or `vllm serve` line as a recipe."""

import argparse
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path, PurePosixPath
from typing import Any, NoReturn

from gatekeeper.recipes.candidate import HUB_TOKENS, WholeRecipe
from gatekeeper.recipes.container_settings import SETTINGS, is_gpu
from gatekeeper.recipes.engine_args import EngineArgs
from gatekeeper.recipes.fixed_settings import FIXED, SWITCHES
from gatekeeper.recipes.formats.engine_config import with_its_config
from gatekeeper.recipes.formats.pasted_shell import Line, Shell
from gatekeeper.recipes.formats.quadlet import is_quadlet, read_quadlet
from gatekeeper.recipes.formats.systemd import is_unit, read_unit
from gates.common.documents import validate
from gates.common.errors import InputError
from gates.common.files import read_text
from gates.common.shell import script_position
from gates.common.units import clip

_LANES_OWN = {
    "name": "--name",
    "ports": "-p --publish --expose",
    "network": "--network --net --network-alias",
    "restart policy": "--restart",
    "GPUs": "--gpus --runtime",
    "host name": "-h --hostname",
    "labels": "-l --label",
    "logging": "--log-driver --log-opt",
    "stop settings": "--stop-timeout --stop-signal",
}
_OF_NO_MATTER = "-d --detach --rm -i --interactive -t --tty -q --quiet -P --publish-all"
# What a guide writes where a value goes, besides an unquoted `<name>`.
_BLANK = re.compile(
    r"<[A-Z][A-Z_ -]+>|<your.*>|<[\d.|]+>|" r"\{\{ ?\w+ ?\}\}|\{\w+\}|\[[A-Z_]+\]|\.\.\.|\u2026"
)
# A flag, a number, a JSON value or a model's name.
_NO_PROGRAM = re.compile(
    r"--?[A-Za-z]|\{|[\d.]*\d[kKmM]?$|(?!\S*(?:bin/|\.sh$|\.py$))\w[\w.-]*/[\w.-]+$"
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"docker run: {message}.")


def read_line(text: str, shell: Shell, read_files: bool) -> WholeRecipe:
    """Reads the first command that starts an engine, and passes over any others."""
    lines = _lines(text, shell, read_files)
    for line, following in pairwise(chain(lines, [Line([], {})])):
        _unwrap(line)
        program = PurePosixPath(line.words[0]).name if line.words else ""
        in_docker = program in ("docker", "podman") and "run" in line.words[1:3]
        if in_docker or EngineArgs(line.words, {}).is_engine:
            _require_whole(line, following)
            document = {"command": line.words, "env": line.env}
            document = _docker_run(line, shell, read_files) if in_docker else document
            recipe = _recipe(document, line, shell)
            return with_its_config(recipe, shell) if read_files else recipe
    fix = "Give the whole command, or only its flags with --args."
    raise InputError(f"There is no `docker run` or `vllm serve` command in this text. {fix}")


def _lines(text: str, shell: Shell, read_files: bool) -> Iterable[Line]:
    if is_quadlet(text):
        return [read_quadlet(text, shell, read_files)]
    return _lines_of_unit(text, shell, read_files) if is_unit(text) else shell.lines(text)


def _lines_of_unit(text: str, shell: Shell, read_files: bool) -> Iterator[Line]:
    unit = read_unit(text, shell, read_files)
    if (script := script_position(unit.words)) is None:
        yield unit
        return
    shell.require_known(unit.words)
    shell.variables |= unit.env
    for line in shell.lines(unit.words[script]):
        yield replace(line, env=unit.env | line.env, left_out=unit.left_out + line.left_out)


def _require_whole(line: Line, following: Line) -> None:
    """Refuses a command that was never filled in, or that has lost some of its words."""
    blanks = [*line.placeholders, *filter(_BLANK.fullmatch, line.words)]
    if blanks := [word for word in blanks if word.partition("=")[0] not in HUB_TOKENS]:
        raise InputError(f"{clip(blanks[0])} is a placeholder. Write its value instead.")
    if following.words and _NO_PROGRAM.match(following.words[0]):
        raise InputError(
            f"A line of flags follows the command's end, from {clip(following.words[0])}. "
            "Is a backslash missing, or is a comment or an empty line in the way?"
        )


def _unwrap(line: Line) -> None:
    while line.words and (
        PurePosixPath(line.words[0]).name in ("sudo", "-E", "env", "exec", "nohup")
        or "=" in line.words[0]
    ):
        name, equals, value = line.words.pop(0).partition("=")
        if equals:
            line.env[name] = value


def _recipe(document: dict[str, Any], line: Line, shell: Shell) -> WholeRecipe:
    """Validates it. A variable that is passed on but not set, such as a token, is the lane's."""
    unset = [name for name, value in document["env"].items() if shell.is_unset(value)]
    document["env"] = {name: value for name, value in document["env"].items() if name not in unset}
    shell.require_known(_texts(document))
    left_out = [*document.get("left_out", []), *line.left_out, *(f"unset {n}" for n in unset)]
    return validate(document | {"left_out": left_out}, WholeRecipe, "the command")


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        return _texts(list(value.items()))
    if isinstance(value, list | tuple):
        return [text for each in value for text in _texts(each)]
    return [value] if isinstance(value, str) else []


def _parser() -> _Parser:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument(*_OF_NO_MATTER.split(), action="store_true")
    for name, flags in (_LANES_OWN | {"entrypoint": "--entrypoint", "pull": "--pull"}).items():
        parser.add_argument(*flags.split(), dest=name)
    for flags in ("-e --env", "--env-file", "-v --volume", "--mount"):
        parser.add_argument(*flags.split(), action="append", default=[])
    for name, setting in SETTINGS.items():
        if setting.form == "value":
            parser.add_argument(*setting.flags.split(), dest=name)
        elif setting.form == "switch":
            parser.add_argument(*setting.flags.split(), dest=name, action="store_const", const=True)
        else:
            parser.add_argument(*setting.flags.split(), dest=name, action="append", default=[])
    for flag in (each.flag for each in FIXED.values()):
        parser.add_argument(flag, dest=flag, action="store_true" if flag in SWITCHES else "append")
    parser.add_argument("rest", nargs=argparse.REMAINDER)
    return parser


def _docker_run(line: Line, shell: Shell, read_files: bool) -> dict[str, Any]:
    parsed, unknown = _parser().parse_known_args(line.words[line.words.index("run") + 1 :])
    if unknown:
        flag = unknown[0].partition("=")[0]
        raise InputError(f"docker run: {flag} cannot be honoured for a candidate. Leave it out.")
    if not parsed.rest:
        raise InputError("docker run: no image is named. Is a backslash missing at a line's end?")
    if parsed.env_file and not read_files:
        raise InputError("docker run: --env-file cannot be read here. Use -e, or the CLI.")
    options, known = vars(parsed), shell.variables | line.env
    filed = [each for name in parsed.env_file for each in _env_lines(shell.folder / name)]
    pairs = [entry.partition("=") for entry in (*filed, *parsed.env)]
    settings = {name: options[name] for name in SETTINGS}
    settings["devices"] = [each for each in parsed.devices if not is_gpu(each)]
    options["GPUs"] = options["GPUs"] or settings["devices"] != parsed.devices
    return {
        "image": parsed.rest[0],
        "command": parsed.rest[1:],
        "entrypoint": None if parsed.entrypoint is None else _entrypoint(parsed.entrypoint),
        "env": {k: v if equals else known.get(k, shell.unset(k)) for k, equals, v in pairs},
        "mounts": [
            _mount(each, shell) for each in (*parsed.volume, *map(_short_mount, parsed.mount))
        ],
        "settings": settings | {"ulimits": dict(map(_ulimit, parsed.ulimits))},
        "fixed_settings": {e.flag: options[e.flag] for e in FIXED.values() if options[e.flag]},
        "left_out": [name for name in _LANES_OWN if options[name]],
    }


def _entrypoint(text: str) -> list[str]:
    """Reads one program, or Podman's JSON list of words. An empty text clears the image's."""
    if not text.startswith("["):
        return [text] if text else []
    try:
        return list(json.loads(text))
    except (ValueError, RecursionError):
        raise InputError('Entrypoint: write a list of words like ["vllm", "serve"].') from None


def _env_lines(path: Path) -> list[str]:
    lines = (line.lstrip() for line in read_text(path).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _short_mount(long: str) -> str:
    fields = {key: value for key, _, value in (field.partition("=") for field in long.split(","))}
    source = fields.pop("source", None) or fields.pop("src", None)
    target = (
        fields.pop("target", None) or fields.pop("dst", None) or fields.pop("destination", None)
    )
    read_only = fields.pop("readonly", fields.pop("ro", "false")) not in ("false", "0")
    if fields.pop("type", "volume") not in ("bind", "volume") or fields or not (source and target):
        raise InputError(f"docker run: --mount {long} cannot be honoured. Write it with -v.")
    return f"{source}:{target}:ro" if read_only else f"{source}:{target}"


def _mount(short: str, shell: Shell) -> str:
    source, colon, rest = short.partition(":")
    if not colon:
        raise InputError(f"docker run: -v {short} has no source. Name a volume or a folder.")
    source = re.sub(r"^~(?=/|$)", lambda _: shell.variables["HOME"], source)
    return f"{os.path.normpath(shell.folder / source) if source.startswith('.') else source}:{rest}"


def _ulimit(text: str) -> tuple[str, tuple[str, str]]:
    name, _, limits = text.partition("=")
    soft, _, hard = limits.partition(":")
    return name, (soft, hard or soft)

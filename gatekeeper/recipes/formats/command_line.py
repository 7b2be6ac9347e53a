"""Reads a pasted `docker run` or `vllm serve` line as a recipe."""

import argparse
import os
import re
from pathlib import Path, PurePosixPath
from typing import Any, NoReturn

from gatekeeper.recipes.candidate import WholeRecipe
from gatekeeper.recipes.container_settings import SETTINGS
from gatekeeper.recipes.engine_args import EngineArgs
from gatekeeper.recipes.formats.pasted_shell import UNSET, Line, Shell
from gates.common.documents import validate
from gates.common.errors import InputError
from gates.common.files import read_text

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


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"docker run: {message}.")


def read_line(text: str, shell: Shell, read_files: bool) -> WholeRecipe:
    """Reads the first command that starts an engine, and passes over any others."""
    for line in shell.lines(text):
        _unwrap(line)
        program = PurePosixPath(line.words[0]).name if line.words else ""
        if program in ("docker", "podman") and "run" in line.words[1:3]:
            return _recipe(_docker_run(line, shell, read_files))
        if EngineArgs(line.words, {}).is_engine:
            return _recipe({"command": line.words, "env": line.env})
    raise InputError("There is no `docker run` or `vllm serve` command in this text.")


def _unwrap(line: Line) -> None:
    while line.words and (
        line.words[0] in ("sudo", "-E", "env", "exec", "nohup") or "=" in line.words[0]
    ):
        name, equals, value = line.words.pop(0).partition("=")
        if equals:
            line.env[name] = value


def _recipe(document: dict[str, Any]) -> WholeRecipe:
    """Validates it. A variable that is passed on but not set, such as a token, is the lane's."""
    unset = [name for name, value in document["env"].items() if re.fullmatch(r"\0\w+\0", value)]
    document["env"] = {name: value for name, value in document["env"].items() if name not in unset}
    if match := re.search(r"\\x00(\w+)\\x00", repr(document)):
        raise InputError(
            f"The command uses ${match[1]}, which is not set. Write its value instead."
        )
    document["left_out"] = [*document.get("left_out", []), *(f"unset {name}" for name in unset)]
    return validate(document, WholeRecipe, "the command")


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
    entrypoint = None
    if parsed.entrypoint is not None:  # an empty one clears the image's
        entrypoint = [parsed.entrypoint] if parsed.entrypoint else []
    return {
        "image": parsed.rest[0],
        "command": parsed.rest[1:],
        "entrypoint": entrypoint,
        "env": {k: v if equals else known.get(k, f"{UNSET}{k}{UNSET}") for k, equals, v in pairs},
        "mounts": [
            _mount(each, shell) for each in (*parsed.volume, *map(_short_mount, parsed.mount))
        ],
        "settings": settings | {"ulimits": dict(map(_ulimit, parsed.ulimits))},
        "left_out": [name for name in _LANES_OWN if options[name]],
    }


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

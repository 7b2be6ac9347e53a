"""Reads a quadlet, Podman's kind of systemd unit, as the `podman run` line that it stands for."""

import re
from dataclasses import replace

from gatekeeper.recipes.formats.pasted_shell import Line, Shell
from gatekeeper.recipes.formats.systemd import as_service, section, words_of
from gates.common.errors import InputError

_QUADLET = re.compile(r"^\s*\[Container\]", re.MULTILINE)
_ONE_VALUE_A_LINE = {
    "Entrypoint": "--entrypoint",
    "GroupAdd": "--group-add",
    "Memory": "--memory",
    "PidsLimit": "--pids-limit",
    "ShmSize": "--shm-size",
    "Tmpfs": "--tmpfs",
    "Ulimit": "--ulimit",
    "User": "--user",
    "Volume": "--volume",
    "WorkingDir": "--workdir",
}
_SEVERAL_A_LINE = {
    "AddCapability": "--cap-add",
    "AddDevice": "--device",
    "DropCapability": "--cap-drop",
    "Environment": "--env",
    "EnvironmentFile": "--env-file",
    "Mount": "--mount",
}
_SWITCHES = {
    "NoNewPrivileges": "--security-opt=no-new-privileges",
    "ReadOnly": "--read-only",
    "RunInit": "--init",
    "SecurityLabelDisable": "--security-opt=label=disable",
}
_READ = {"Image", "Exec", "PodmanArgs", "Group", *_ONE_VALUE_A_LINE, *_SEVERAL_A_LINE, *_SWITCHES}
_LANES_OWN = re.compile(
    r"""AddHost | AutoUpdate | ContainerName | ExposeHostPort | Health\w+ | HostName | IP6? | Label
    | Log\w+ | Network\w* | Notify | Pod | PublishPort | Pull | Secret | ServiceName | Stop\w+""",
    re.VERBOSE,
)
_OTHER_UNIT = re.compile(r"(?:^|source=|src=)([\w.@-]+\.(?:volume|image|build))(?:[:,]|$)")


def is_quadlet(text: str) -> bool:
    return bool(_QUADLET.search(text))


def read_quadlet(text: str, shell: Shell, read_files: bool) -> Line:
    keys = {key: found for key, found in section(text, "Container", shell, _READ).items() if found}
    _require_readable(keys)
    if group := keys.get("Group"):
        keys["User"] = [f"{user}:{group[-1]}" for user in keys.get("User", [])]
    options = [word for each in keys.get("PodmanArgs", []) for word in words_of(each)]
    given = [
        f"{flag}={each}" for key, flag in _ONE_VALUE_A_LINE.items() for each in keys.get(key, [])
    ]
    for key, flag in _SEVERAL_A_LINE.items():
        given += [f"{flag}={word}" for each in keys.get(key, []) for word in words_of(each)]
    for key, flag in _SWITCHES.items():
        if keys.get(key, [""])[-1].lower() in ("1", "yes", "true", "on"):
            given.append(flag)
    command = [keys["Image"][-1], *words_of(keys.get("Exec", [""])[-1])]
    line = as_service(["podman", "run", *given, *options, *command], text, shell, read_files)
    return replace(line, left_out=[*filter(_LANES_OWN.fullmatch, keys), *line.left_out])


def _require_readable(keys: dict[str, list[str]]) -> None:
    if "Image" not in keys:
        raise InputError("The quadlet has no Image. Name one under [Container].")
    for key in keys:
        if key not in _READ and not _LANES_OWN.fullmatch(key):
            raise InputError(
                f"The quadlet's {key} cannot be honoured for a candidate. Leave it out."
            )
    for value in (keys["Image"][-1], *keys.get("Volume", []), *keys.get("Mount", [])):
        if unit := _OTHER_UNIT.search(value):
            raise InputError(
                f"The quadlet's {unit[1]} is another unit. Write the name that it makes."
            )

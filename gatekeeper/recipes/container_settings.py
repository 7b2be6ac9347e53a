"""A candidate's container settings in Docker's own terms, and the privileges among them."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from gatekeeper.recipes.recipe import Recipe
from gatekeeper.recipes.values import Text
from gates.common.documents import Strict
from gates.common.errors import InputError

SHARED_MEMORY = 16 * 2**30  # in place of the host's IPC; it is used only as far as it is needed


@dataclass(frozen=True)
class InDocker:
    """A setting's key in Docker's API, and its flags for `docker run`, the long one last."""

    key: str
    flags: str
    form: Literal["value", "switch", "list", "ulimits"] = "value"


class ContainerSettings(Strict):
    """Under Compose's names. What is not given stays as the baseline has it."""

    shm_size: Annotated[Text | None, InDocker("ShmSize", "--shm-size")] = None
    mem_limit: Annotated[Text | None, InDocker("Memory", "-m --memory")] = None
    memswap_limit: Annotated[Text | None, InDocker("MemorySwap", "--memory-swap")] = Field(
        None, exclude_if=lambda limit: limit is None
    )
    # Each has its soft and its hard limit.
    ulimits: Annotated[dict[str, tuple[int, int]], InDocker("Ulimits", "--ulimit", "ulimits")] = {}
    working_dir: Annotated[Text | None, InDocker("WorkingDir", "-w --workdir")] = None
    init: Annotated[bool | None, InDocker("Init", "--init", "switch")] = None
    ipc: Annotated[Text | None, InDocker("IpcMode", "--ipc")] = None
    user: Annotated[Text | None, InDocker("User", "-u --user")] = None
    privileged: Annotated[bool | None, InDocker("Privileged", "--privileged", "switch")] = None
    cap_add: Annotated[list[Text], InDocker("CapAdd", "--cap-add", "list")] = []
    security_opt: Annotated[list[Text], InDocker("SecurityOpt", "--security-opt", "list")] = []
    group_add: Annotated[list[Text], InDocker("GroupAdd", "--group-add", "list")] = []
    devices: Annotated[list[Text], InDocker("Devices", "--device", "list")] = []


# Every format is read and written from this one table.
SETTINGS = {
    name: mark
    for name, info in ContainerSettings.model_fields.items()
    for mark in info.metadata
    if isinstance(mark, InDocker)
}
_DOCKERS_DEFAULTS = {"IpcMode": "private", "ShmSize": 64 * 2**20}


def is_gpu(device: str) -> bool:
    """Tells whether a device is a GPU by its CDI name, such as nvidia.com/gpu=all."""
    return bool(re.match(r"\w[\w.-]*/gpu=", device))


def settings_of(recipe: Recipe) -> dict[str, Any]:
    """Returns the settings that a recipe has beyond Docker's defaults, as Compose writes them."""
    given = recipe.options.get("host", {}) | recipe.options.get("config", {})
    settings = {
        name: given[setting.key]
        for name, setting in SETTINGS.items()
        if given.get(setting.key) not in (None, _DOCKERS_DEFAULTS.get(setting.key))
    }
    if settings.get("memswap_limit") == 2 * settings.get("mem_limit", 0):  # Docker's default
        del settings["memswap_limit"]
    if limits := settings.get("ulimits"):
        settings["ulimits"] = {u["Name"]: {"soft": u["Soft"], "hard": u["Hard"]} for u in limits}
    if devices := settings.get("devices"):
        settings["devices"] = ["{PathOnHost}:{PathInContainer}".format(**each) for each in devices]
    return settings


def apply_settings(recipe: Recipe, settings: ContainerSettings, privileges: bool) -> list[str]:
    """Changes the recipe, and returns a note for each setting that had to be met in another way."""
    if settings == ContainerSettings():
        return []
    from docker.utils import parse_devices  # slow to import, and every command needs this module

    host, config = recipe.options.setdefault("host", {}), recipe.options.setdefault("config", {})
    notes = []
    if settings.ipc and settings.ipc != host.get("IpcMode"):
        if settings.ipc == "host" and not privileges:
            host["ShmSize"] = max(host.get("ShmSize", 0), SHARED_MEMORY)
            notes.append("It gets 16 GiB of shared memory in place of the host's IPC.")
        else:
            _permit("ipc", privileges or settings.ipc in ("private", "shareable"))
            host["IpcMode"] = settings.ipc
    if settings.privileged and not host.get("Privileged"):
        host["Privileged"] = _permit("privileged", privileges)
    if settings.user and settings.user != config.get("User"):
        _permit("user", privileges or not config.get("User"))
        config["User"] = settings.user
    for name, key in ((name, each.key) for name, each in SETTINGS.items() if each.form == "list"):
        wanted = parse_devices(settings.devices) if name == "devices" else getattr(settings, name)
        if more := [each for each in wanted if each not in host.get(key, [])]:
            _permit(name, privileges)
            host[key] = [*host.get(key, []), *more]
    host |= _limits(settings, host)
    if settings.working_dir:
        config["WorkingDir"] = settings.working_dir
    return notes


def _limits(settings: ContainerSettings, host: dict[str, Any]) -> dict[str, Any]:
    from docker.errors import DockerException
    from docker.utils import parse_bytes

    ulimits = {each["Name"]: (each["Soft"], each["Hard"]) for each in host.get("Ulimits", [])}
    ulimits |= settings.ulimits
    try:
        memory = int(parse_bytes(settings.mem_limit or 0))
        shared = int(parse_bytes(settings.shm_size or 0))
        with_swap = int(parse_bytes(settings.memswap_limit or 0))
    except DockerException:
        raise InputError("recipe.settings: write a size of memory like 16g.") from None
    if not with_swap:  # Docker's default is as much swap as memory
        with_swap = host.get("MemorySwap", 0) if memory == host.get("Memory") else 2 * memory
    limits = {
        "ShmSize": shared,
        "Memory": memory,
        "MemorySwap": with_swap,
        "Init": settings.init,
        "Ulimits": [
            {"Name": name, "Soft": soft, "Hard": hard} for name, (soft, hard) in ulimits.items()
        ],
    }
    return {key: value for key, value in limits.items() if value}


def _permit(setting: str, allowed: bool) -> bool:
    if not allowed:
        raise InputError(
            f"The candidate asks for `{setting}`, which the baseline does not have. "
            "Leave it out, or set `allow_privileges: true` in the lane's config."
        )
    return True

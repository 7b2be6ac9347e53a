"""A candidate's container settings in Docker's own terms, and the privileges among them."""

from typing import Any

from docker.errors import DockerException
from docker.utils import parse_bytes, parse_devices

from gatekeeper.recipes.candidate import ContainerSettings
from gatekeeper.recipes.recipe import Recipe
from gates.common.errors import InputError

SHARED_MEMORY = 16 * 2**30  # in place of the host's IPC; it is used only as far as it is needed

_LISTS = {
    "cap_add": "CapAdd",
    "security_opt": "SecurityOpt",
    "group_add": "GroupAdd",
    "devices": "Devices",
}


def apply_settings(recipe: Recipe, settings: ContainerSettings, privileges: bool) -> list[str]:
    """Returns a note for each setting that had to be met in another way."""
    if settings == ContainerSettings():
        return []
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
    for name, key in _LISTS.items():
        wanted = parse_devices(settings.devices) if name == "devices" else getattr(settings, name)
        if more := [each for each in wanted if each not in host.get(key, [])]:
            _permit(name, privileges)
            host[key] = [*host.get(key, []), *more]
    host |= _limits(settings, host)
    config |= {"WorkingDir": settings.working_dir} if settings.working_dir else {}
    return notes


def _limits(settings: ContainerSettings, host: dict[str, Any]) -> dict[str, Any]:
    ulimits = {each["Name"]: (each["Soft"], each["Hard"]) for each in host.get("Ulimits", [])}
    ulimits |= settings.ulimits
    try:
        memory = int(parse_bytes(settings.mem_limit or 0))
        shared = int(parse_bytes(settings.shm_size or 0))
    except DockerException:
        raise InputError("recipe.settings: write shm_size and mem_limit like 16g.") from None
    limits = {
        "ShmSize": shared,
        "Memory": memory,
        "MemorySwap": host.get("MemorySwap") if memory == host.get("Memory") else 2 * memory,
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

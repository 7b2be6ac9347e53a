"""Reads this machine's NVIDIA GPUs, and waits for a stopped engine's memory to come back."""

import asyncio
import os
import platform
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pynvml

from gatekeeper.recipes.recipe import Recipe

SLACK_BYTES = 512 * 2**20
POLL_SECONDS = 0.1
THROTTLING = 0x8 | 0x20 | 0x40 | 0x80  # heat and brakes; a power cap is routine under load


@dataclass(frozen=True)
class Gpu:
    uuid: str
    total: int  # 0 if it has no reading, as with the unified memory of a DGX Spark
    used: int
    owned: int  # the part of `used` that living processes account for
    throttled: bool = False
    name: str = ""
    capability: tuple[int, int] | None = None


GpuReader = Callable[[], list[Gpu]]


def read_gpus() -> list[Gpu]:
    """Reads every GPU. There are none without a driver."""
    try:
        pynvml.nvmlInit()
        try:
            return [_read(index) for index in range(pynvml.nvmlDeviceGetCount())]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return []


def _read(index: int) -> Gpu:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    uuid, name = str(pynvml.nvmlDeviceGetUUID(handle)), str(pynvml.nvmlDeviceGetName(handle))
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    return Gpu(uuid, *_memory(handle), _throttled(handle), name, (major, minor))


def _memory(handle: object) -> tuple[int, int, int]:
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
    except pynvml.NVMLError:
        return 0, 0, 0
    processes = []
    with suppress(pynvml.NVMLError):  # a container may not be told whose the memory is
        # Version 1 counts the driver's own reservation as used, but only it is in every driver.
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2)
        processes += pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
        processes += pynvml.nvmlDeviceGetGraphicsRunningProcesses(handle)
    living = {p.pid: p.usedGpuMemory or 0 for p in processes if _is_alive(p.pid)}
    return int(memory.total), int(memory.used), sum(living.values())


def _is_alive(pid: int) -> bool:
    """Tells whether a process lives. A killed one keeps its GPU memory, but not its command."""
    with suppress(OSError):
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    return False


def _throttled(handle: object) -> bool:
    for read in (
        pynvml.nvmlDeviceGetCurrentClocksEventReasons,
        pynvml.nvmlDeviceGetCurrentClocksThrottleReasons,
    ):
        with suppress(pynvml.NVMLError):
            return bool(read(handle) & THROTTLING)
    return False


def hardware(gpus: list[Gpu]) -> list[str]:
    """Measurements compare only while this stays the same."""
    return [platform.machine(), str(os.cpu_count()), *(gpu.uuid for gpu in gpus)]


async def wait_until_freed(read: GpuReader, before: list[Gpu], timeout: float) -> bool:
    """Waits for a stopped engine's memory to be freed, and tells whether it was.

    `before` was read while the engine ran. Other tenants' memory is not waited for.
    """
    deadline, last = time.monotonic() + timeout, None
    while before:
        gpus = await asyncio.to_thread(read)
        accounted_for = all(gpu.used - gpu.owned < SLACK_BYTES for gpu in gpus)
        # Inside a container other tenants' processes are invisible, so a drop has to do.
        dropped = _used(before) - _used(gpus) > SLACK_BYTES
        at_rest = last is not None and _used(gpus) >= _used(last)
        if _used(gpus) < SLACK_BYTES or (at_rest and (accounted_for or dropped)):
            break
        if time.monotonic() > deadline:
            return False
        last = gpus
        await asyncio.sleep(POLL_SECONDS)
    return True


def _used(gpus: list[Gpu]) -> int:
    return sum(gpu.used for gpu in gpus)


def unknown_gpus(names: Sequence[str], gpus: Sequence[Gpu]) -> list[str]:
    """Returns the indexes and UUIDs that name no card, if cards can be read at all."""
    known = {name for at, gpu in enumerate(gpus) for name in (str(at), gpu.uuid)}
    return [name for name in names if gpus and name not in known]


def visible_gpus(recipe: Recipe, gpus: Sequence[Gpu]) -> list[Gpu]:
    """Returns the GPUs that an engine can see, or all of them where that cannot be told."""
    visible = _given_by_docker(recipe, list(gpus)) if recipe.image or recipe.options else list(gpus)
    names = recipe.env.get("CUDA_VISIBLE_DEVICES", "").split(",")
    if any(map(str.isdecimal, names)) and not has_known_order(recipe, visible):
        return visible
    return _named(names, visible)


def gpus_in_use(recipe: Recipe, gpus: Sequence[Gpu], needed: int) -> list[Gpu]:
    """Returns the GPUs that it may be using, since it can see more than it needs."""
    visible = visible_gpus(recipe, gpus)
    return visible[:needed] if has_known_order(recipe, visible) else visible


def has_known_order(recipe: Recipe, gpus: Sequence[Gpu]) -> bool:
    """Tells whether CUDA numbers the cards as NVML does. By default it puts the fastest first."""
    are_alike = len({(gpu.name, gpu.total) for gpu in gpus}) <= 1
    return are_alike or recipe.env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"


def _given_by_docker(recipe: Recipe, gpus: list[Gpu]) -> list[Gpu]:
    """Returns a container's cards. `--gpus` overrides NVIDIA_VISIBLE_DEVICES."""
    host = recipe.options.get("host", {})
    requests = host.get("DeviceRequests") or []
    if host.get("Privileged"):
        return gpus
    # By CDI, a card is named as nvidia.com/gpu=0.
    if named := [n.rpartition("=")[2] for each in requests for n in each.get("DeviceIDs") or []]:
        return sorted(_named(named, gpus), key=gpus.index)
    if number := next((each["Count"] for each in requests if each.get("Count")), None):
        return gpus[:number] if number > 0 else gpus
    names = recipe.env.get("NVIDIA_VISIBLE_DEVICES", "").split(",")
    return sorted(_named(names, gpus), key=gpus.index)


def _named(names: Sequence[str], gpus: list[Gpu]) -> list[Gpu]:
    """Returns the cards with these indexes or UUIDs, or all if one of them names none."""
    known = {name: gpu for at, gpu in enumerate(gpus) for name in (str(at), gpu.uuid)}
    chosen = [known[name] for name in dict.fromkeys(map(str.strip, names)) if name in known]
    return chosen if len(chosen) == len(names) else gpus

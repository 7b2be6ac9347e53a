"""Runs a task in a throwaway container that is made like an engine's."""

import asyncio
import io
import secrets
import tarfile
from collections.abc import Mapping
from contextlib import suppress

import docker
from docker.errors import APIError

from gatekeeper.recipes.recipe import Placement, Recipe
from gatekeeper.runtimes.aside import (
    CPUS,
    LOG_BYTES,
    MAX_REPORT_BYTES,
    MEMORY_BYTES,
    POLL_SECONDS,
    REPORT_FILE,
    Ended,
    SideTask,
)
from gatekeeper.runtimes.base import uninterrupted
from gatekeeper.runtimes.docker import spec
from gatekeeper.runtimes.docker.harness import LABEL, MAX_PROCESSES, Harnesses, watched
from gatekeeper.runtimes.docker.spec import Json

FOLDER = "/gatekeeper-job"
# What decides which files it may use, and what it can reach. No device or privilege is carried.
_CARRIED = ("GroupAdd", "UsernsMode", "SecurityOpt", "Tmpfs", "ExtraHosts", "Dns", "DnsSearch")


async def run_aside(
    api: docker.APIClient, owner: Harnesses, recipe: Recipe, env: Mapping[str, str], task: SideTask
) -> Ended:
    """`env` holds the image's own variables too."""
    name = f"{owner.lane_container}-gatekeeper-job-{secrets.token_hex(6)}"

    def start() -> None:
        request = _request(recipe, env, task, min(CPUS, api.info()["NCPU"]))
        request["Labels"][LABEL] = owner.lane_container
        api.create_container_from_config(request, name)
        api.put_archive(name, "/", task.archive(FOLDER))
        api.start(name)

    def look() -> tuple[Json, str]:
        state = api.inspect_container(name)["State"]
        return state, api.logs(name, tail=500)[-LOG_BYTES:].decode(errors="replace")

    def remove() -> None:
        with suppress(APIError):  # it was never made, or a prune got there first
            api.remove_container(name, force=True, v=True)

    with watched(name, owner.host):
        try:
            await uninterrupted(start)
            state, log = await asyncio.to_thread(look)
            while state["Running"] and not task.is_over(log):
                await asyncio.sleep(POLL_SECONDS)
                state, log = await asyncio.to_thread(look)
            return Ended(await asyncio.to_thread(_report, api, name), log, state["OOMKilled"])
        finally:
            await uninterrupted(remove)


def _request(recipe: Recipe, env: Mapping[str, str], task: SideTask, cpus: int) -> Json:
    assert recipe.pinned
    host, config = (recipe.options.get(part, {}) for part in ("host", "config"))
    network = None if task.confined else spec.first_network(recipe)
    mounts = [each for each in recipe.mounts if not each.split(":")[0].endswith(".sock")]
    special = host.get("Mounts", [])
    if task.confined:
        mounts = [":".join([*each.split(":")[:2], "ro"]) for each in mounts]
        special = [each | {"ReadOnly": each["Type"] != "tmpfs"} for each in special]
    limits = {
        "Mounts": special,
        "NetworkMode": "none" if task.confined else network or "default",
        "NanoCpus": cpus * 10**9,
        "CpuShares": 64,  # the engine that serves has 1,024
        "Memory": MEMORY_BYTES,
        "MemorySwap": MEMORY_BYTES,
        "OomScoreAdj": 1000,
        "PidsLimit": MAX_PROCESSES,
        "LogConfig": {"Type": "json-file", "Config": {"max-size": "10m"}},
    }
    aside = recipe.model_copy(deep=True)
    aside.env, aside.mounts = task.environment(env, FOLDER), mounts
    aside.placement = Placement(networks={network: {}} if network else {})
    aside.options = {
        "host": {key: host[key] for key in _CARRIED if key in host} | limits,
        "config": {key: config[key] for key in ("User", "WorkingDir") if key in config},
    }
    aside.options["config"]["Healthcheck"] = {"Test": ["NONE"]}
    if argv := task.argv(FOLDER):
        aside.entrypoint, aside.command = argv[:1], argv[1:]
    return spec.create_request(aside, recipe.pinned.id, {})


def _report(api: docker.APIClient, container: str) -> bytes | None:
    try:
        chunks, facts = api.get_archive(container, f"{FOLDER}/{REPORT_FILE}")
    except APIError:
        return None
    if not facts or facts["size"] > MAX_REPORT_BYTES:
        return None
    with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
        file = archive.extractfile(REPORT_FILE)
        return file.read() if file else None

"""Runs an evaluation harness in a disposable container, on the network of the model's own."""

import asyncio
import io
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import docker
from docker.errors import APIError, NotFound

from gatekeeper.runtimes.docker.client import connect, explained, fetch_image
from gates.gate import CannotMeasure
from gates.harness import CONTAINER_OUT, LOG_TAIL_BYTES, ContainerJob, Ended

LABEL = "lane-gatekeeper.harness"
MAX_OUTPUT_BYTES = 2**30
MAX_PROCESSES = 4096


@dataclass
class Harnesses:
    """The harness containers of one lane."""

    host: str | None  # Docker's
    lane_container: str

    @contextmanager
    def api(self) -> Iterator[docker.APIClient]:
        with explained(self.host, CannotMeasure), closing(connect(self.host)) as api:
            yield api

    def remove_all(self) -> None:
        with self.api() as api:
            for each in api.containers(
                all=True, filters={"label": f"{LABEL}={self.lane_container}"}
            ):
                with suppress(APIError):  # its watchdog got there first
                    api.remove_container(each["Id"], force=True, v=True)


@dataclass
class ModelNeighbour:
    harnesses: Harnesses
    model: str  # its container
    network: str
    port: str  # inside that container

    async def pin(self, image: str) -> str:
        def fetch() -> str:
            with self.harnesses.api() as api:
                return str(fetch_image(api, image)["Id"])

        return await asyncio.to_thread(fetch)

    async def model_url(self) -> str:
        """Returns its URL by address: a trial has no alias, and the default bridge has no DNS."""

        def look() -> str:
            with self.harnesses.api() as api:
                networks = api.inspect_container(self.model)["NetworkSettings"]["Networks"]
            if not (address := networks.get(self.network, {}).get("IPAddress")):
                raise CannotMeasure(f"the engine has no address on the network {self.network}")
            return f"http://{address}:{self.port}"

        return await asyncio.to_thread(look)

    async def run(self, job: ContainerJob, out: Path) -> Ended:
        unwanted = threading.Event()
        task = asyncio.create_task(asyncio.to_thread(self._run, job, out, unwanted))
        try:
            return await asyncio.shield(task)
        finally:
            # It must be gone before a restore, since it may hold the baseline's fixed address.
            unwanted.set()
            await asyncio.gather(task, return_exceptions=True)

    def _run(self, job: ContainerJob, out: Path, unwanted: threading.Event) -> Ended:
        with self.harnesses.api() as api:
            container = self._create(api, job)
            with watched(container, self.harnesses.host):
                try:
                    api.put_archive(container, "/", _empty_output_folder())
                    api.start(container)
                    while (state := api.inspect_container(container)["State"])["Running"]:
                        if unwanted.wait(0.1):
                            raise CannotMeasure("the harness was stopped")
                    if state["OOMKilled"]:
                        raise CannotMeasure(
                            f"the harness ran out of {job.memory} MiB; raise `memory`"
                        )
                    _copy_output(api, container, out)
                    log = api.logs(container, tail=20)[-LOG_TAIL_BYTES:]
                    return Ended(state["ExitCode"], log.decode(errors="replace"))
                finally:
                    with suppress(NotFound):
                        api.remove_container(container, force=True, v=True)

    def _create(self, api: docker.APIClient, job: ContainerJob) -> str:
        request = {
            "Image": job.image,
            "Cmd": list(job.command) or None,
            "Env": ["NVIDIA_VISIBLE_DEVICES=void", *map("=".join, job.env.items())],
            "Labels": {LABEL: self.harnesses.lane_container},
            "Healthcheck": {"Test": ["NONE"]},
            "HostConfig": {
                "NetworkMode": self.network,
                "Binds": list(job.mounts),
                "Memory": job.memory * 2**20,
                "MemorySwap": job.memory * 2**20,
                "PidsLimit": MAX_PROCESSES,
                "CapDrop": ["NET_RAW"],  # it shares a network with the lane's clients
                "SecurityOpt": ["no-new-privileges"],
                "LogConfig": {"Type": "json-file", "Config": {"max-size": "10m"}},
            },
        }
        return str(api.create_container_from_config(request)["Id"])


@contextmanager
def watched(container: str, host: str | None) -> Iterator[None]:
    """Starts a process that removes the container if this one is killed."""
    command = [
        sys.executable,
        "-m",
        "gatekeeper.runtimes.docker.harness_watchdog",
        container,
        host or "",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


def _empty_output_folder() -> bytes:
    """Returns it as an archive. It is not mounted, since we may be in a container ourselves."""
    folder, packed = tarfile.TarInfo(CONTAINER_OUT.lstrip("/")), io.BytesIO()
    folder.type, folder.mode = tarfile.DIRTYPE, 0o777
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(folder)
    return packed.getvalue()


def _copy_output(api: docker.APIClient, container: str, out: Path) -> None:
    """Copies out the plain files. A link would lead to the host's own."""
    with tempfile.TemporaryFile() as packed:
        for chunk in api.get_archive(container, CONTAINER_OUT)[0]:
            packed.write(chunk)
            if packed.tell() > MAX_OUTPUT_BYTES:
                raise CannotMeasure(f"the harness wrote over {MAX_OUTPUT_BYTES // 2**30} GiB")
        packed.seek(0)
        with tarfile.open(fileobj=packed) as archive:
            for member in archive:
                parts = PurePosixPath(member.name).parts[1:]
                source = archive.extractfile(member) if member.isfile() else None
                if source and parts and ".." not in parts:
                    (path := out.joinpath(*parts)).parent.mkdir(parents=True, exist_ok=True)
                    with path.open("wb") as file:
                        shutil.copyfileobj(source, file)

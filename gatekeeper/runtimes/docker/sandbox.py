"""Disposable Docker containers, in which a model's commands run."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

import docker
from docker.errors import APIError
from docker.types import LogConfig
from docker.utils.socket import frames_iter

from gatekeeper.runtimes.docker.client import connect, explained, fetch_image
from gates.common.units import clip
from gates.sandbox import (
    MAX_OUTPUT_BYTES,
    WORKSPACE,
    Container,
    NoSandbox,
    Output,
    Sandbox,
    SandboxError,
)

T = TypeVar("T")

LABEL = "lane-gatekeeper.sandbox"
AGENT = 65534  # nobody
MEMORY = "256m"
DISK = "32m"
PROCESSES = 128
COMMAND_SECONDS = 30
LIFE_SECONDS = 3600
GRACE_SECONDS = 10
PROGRAMS = ("cat", "mkdir", "rm", "tar")  # beside sh and timeout, without which nothing starts

# Not the loop's own few threads, which a slow command would take from the lane's restore.
_THREADS = ThreadPoolExecutor(max_workers=256, thread_name_prefix="sandbox")


async def find_sandbox(host: str | None, image: str, needs: Iterable[str]) -> Sandbox | NoSandbox:
    """Fetches the image and tries it, so that what is missing is known before it is needed."""
    try:
        sandbox = await _in_thread(host, lambda: _connect(host, image))
        async with sandbox.open() as container:
            script = 'for each; do command -v "$each" > /dev/null || echo "$each"; done'
            output = await container.run(["sh", "-c", script, "sh", *PROGRAMS, *needs])
    except SandboxError as error:
        return NoSandbox(str(error))
    if output.data or output.status != 0:
        return NoSandbox(f"the image {image} lacks {clip(', '.join(output.text.splitlines()))}")
    return sandbox


@dataclass(frozen=True)
class DockerSandbox:
    api: docker.APIClient
    image_id: str
    host: str | None = None
    command_seconds: float = COMMAND_SECONDS

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Container]:
        cleanup = ExitStack()
        starting = asyncio.ensure_future(_in_thread(self.host, lambda: self._start(cleanup)))

        async def remove() -> None:
            await asyncio.gather(starting, return_exceptions=True)
            with suppress(SandboxError):
                await _in_thread(self.host, cleanup.close)

        try:
            yield _Running(self, await asyncio.shield(starting))
        finally:
            # A slow Docker must not hold up a restore. The removal goes on without us.
            await asyncio.wait([asyncio.create_task(remove())], timeout=GRACE_SECONDS)

    def _start(self, cleanup: ExitStack) -> str:
        scratch = f"exec,size={DISK},uid={AGENT},gid={AGENT},mode=755"
        limits = self.api.create_host_config(
            auto_remove=True,
            network_mode="none",
            read_only=True,
            tmpfs={WORKSPACE: scratch, "/tmp": scratch},
            mem_limit=MEMORY,
            memswap_limit=MEMORY,
            nano_cpus=10**9,
            pids_limit=PROCESSES,
            cap_drop=["ALL"],
            cap_add=["DAC_OVERRIDE"],  # for root's snapshot; the agent's user has none
            security_opt=["no-new-privileges"],
            log_config=LogConfig(type="none"),
        )
        # It waits on a connection to this process, so it ends with us, even after kill -9.
        created = self.api.create_container(
            self.image_id,
            ["-c", f"timeout {LIFE_SECONDS} cat; exit"],
            entrypoint=["sh"],
            stdin_open=True,
            user="0",
            working_dir="/",
            # Where the NVIDIA runtime is the default, an image could otherwise ask for the GPUs.
            environment={"HOME": "/tmp", "NVIDIA_VISIBLE_DEVICES": "void"},
            use_config_proxy=False,  # the user's proxy settings may hold a password
            healthcheck={"test": ["NONE"]},
            labels={LABEL: "1"},
            host_config=limits,
        )
        name: str = created["Id"]
        cleanup.callback(self.api.remove_container, name, v=True, force=True)
        cleanup.enter_context(_closing(self.api.attach_socket(name, {"stdin": 1, "stream": 1})))
        self.api.start(name)
        return name


@dataclass(frozen=True)
class _Running:
    sandbox: DockerSandbox
    id: str

    async def run(
        self, argv: Sequence[str], max_bytes: int = MAX_OUTPUT_BYTES, as_root: bool = False
    ) -> Output:
        user = "0" if as_root else f"{AGENT}:{AGENT}"
        try:  # a command can kill its own `timeout`
            async with asyncio.timeout(self.sandbox.command_seconds + GRACE_SECONDS):
                return await _in_thread(
                    self.sandbox.host, lambda: self._execute(argv, max_bytes, user)
                )
        except TimeoutError:
            return self._too_slow(b"")

    def _execute(self, argv: Sequence[str], max_bytes: int, user: str) -> Output:
        api, seconds = self.sandbox.api, self.sandbox.command_seconds
        command = ["timeout", "-s", "KILL", f"{seconds:g}", *argv]
        job = api.exec_create(self.id, command, user=user, workdir=WORKSPACE)["Id"]
        data, started = bytearray(), time.monotonic()
        with _closing(api.exec_start(job, socket=True)) as connection:
            for _, chunk in frames_iter(connection, tty=False):
                data += chunk
                if len(data) > max_bytes:
                    limit = f"cut off after {max_bytes} bytes of output"
                    return Output(bytes(data[:max_bytes]), None, limit)
        status = api.exec_inspect(job)["ExitCode"]
        if status != 0 and time.monotonic() - started >= seconds:
            return self._too_slow(bytes(data))
        if status != 0 and not api.inspect_container(self.id)["State"]["Running"]:
            raise SandboxError("a sandbox was stopped in the middle of a command")
        return Output(bytes(data), status)

    def _too_slow(self, data: bytes) -> Output:
        return Output(data, None, f"stopped after {self.sandbox.command_seconds:g} s")


@contextmanager
def _closing(connection: T) -> Iterator[T]:
    """Closes a connection that the SDK would leave open. A run makes thousands."""
    try:
        yield connection
    finally:
        getattr(connection, "_response", connection).close()  # type: ignore[union-attr]


def _connect(host: str | None, image: str) -> DockerSandbox:
    api = connect(host)
    # One that was created but never started, when a controller was killed, cannot end by itself.
    for left in api.containers(all=True, filters={"label": LABEL, "status": "created"}):
        if time.time() - left["Created"] > GRACE_SECONDS:
            with suppress(APIError):
                api.remove_container(left["Id"], v=True)
    return DockerSandbox(api, fetch_image(api, image)["Id"], host)


async def _in_thread(host: str | None, work: Callable[[], T]) -> T:
    try:
        with explained(host, SandboxError):
            return await asyncio.get_running_loop().run_in_executor(_THREADS, work)
    except OSError as error:  # a command's output comes over a bare socket
        raise SandboxError(f"the connection to a sandbox failed ({error})") from None

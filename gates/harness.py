"""Runs someone else's evaluation program, and leaves nothing of it behind."""

import asyncio
import fcntl
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gates.common.supervisor import supervised

LOG_TAIL_BYTES = 4096
CONTAINER_OUT = "/gatekeeper-out"


@dataclass(frozen=True)
class Ended:
    code: int
    log: str  # its end


@dataclass(frozen=True)
class ContainerJob:
    image: str
    command: Sequence[str]
    env: Mapping[str, str]
    mounts: Sequence[str]
    memory: int  # MiB


class Containers(Protocol):
    """Disposable containers on the model's network, from whoever runs the model."""

    async def pin(self, image: str) -> str:
        """Fetches it if need be, and returns its id."""

    async def model_url(self) -> str:
        """Returns where such a container finds the model."""

    async def run(self, job: ContainerJob, out: Path) -> Ended:
        """Runs it, and copies CONTAINER_OUT to `out`. Cancelling removes it too."""


async def run_command(command: Sequence[str], env: Mapping[str, str], folder: Path) -> Ended:
    """Runs a command. However that ends, even by our own death, all its processes are killed."""
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            supervised(list(command)),
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=env,
            cwd=folder,
            start_new_session=True,
        ) as process,
    ):
        fcntl.fcntl(log, fcntl.F_SETFL, os.O_APPEND)
        while (code := process.poll()) is None:
            await asyncio.sleep(0.05)
        log.seek(max(0, log.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
        return Ended(code, log.read().decode(errors="replace"))

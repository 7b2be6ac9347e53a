"""Runs a task as a process lane's command would run, in namespaces that keep it from the engine."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import psutil

from gatekeeper.runtimes.aside import (
    CPUS,
    LOG_BYTES,
    MAX_REPORT_BYTES,
    MEMORY_BYTES,
    POLL_SECONDS,
    Ended,
    SideTask,
)
from gatekeeper.runtimes.base import RuntimeFailure, uninterrupted
from gatekeeper.runtimes.process import confine
from gates.common.supervisor import supervised

FOLDER = "/dev/shm/gatekeeper-job"
REPORT_SECONDS = 10
_NAMESPACES = "--map-root-user --net --ipc --pid --fork --kill-child --mount-proc".split()


async def run_aside(argv: list[str], env: Mapping[str, str], cwd: Path, task: SideTask) -> Ended:
    if not (unshare := shutil.which("unshare")):
        raise RuntimeFailure("It would be confined with Linux's `unshare`, which is not installed.")
    settings = {"cpus": sorted(os.sched_getaffinity(0))[-CPUS:], "sockets": _sockets()}
    with TemporaryFile() as files, TemporaryFile() as report, TemporaryFile("a+b") as log:
        files.write(task.archive(FOLDER))
        files.seek(0)
        shared = [files.fileno(), report.fileno()]
        first = [sys.executable, "-I", "-S", confine.__file__, FOLDER, *map(str, shared)]
        process = subprocess.Popen(
            supervised([unshare, *_NAMESPACES, *first, *(task.argv(FOLDER) or argv)]),
            stdin=subprocess.PIPE,  # its supervisor ends it when this closes, as when we are killed
            stdout=log,
            stderr=log,
            cwd=cwd,
            env=task.environment(env, FOLDER) | {"GATEKEEPER_CONFINE": json.dumps(settings)},
            pass_fds=shared,
            start_new_session=True,
        )
        too_large = False
        try:
            while process.poll() is None and not (too_large or task.is_over(_end_of(log))):
                await asyncio.sleep(POLL_SECONDS)
                too_large = await asyncio.to_thread(_memory, process.pid) > MEMORY_BYTES
        finally:
            await uninterrupted(lambda: _stop(process))
        if (said := _end_of(log)).startswith(("unshare:", confine.FAILED)):
            cause = said.removeprefix(confine.FAILED).strip()
            raise RuntimeFailure(f"This user cannot confine it in namespaces ({cause}).")
        return Ended(os.pread(report.fileno(), MAX_REPORT_BYTES, 0) or None, said, too_large)


def _sockets() -> list[str]:
    """Lists those by which a script could reach Docker, systemd or the engine itself."""
    rows = [line.split(maxsplit=7) for line in Path("/proc/net/unix").read_text().splitlines()]
    return sorted({row[-1] for row in rows if row[-1].startswith("/")})[:500]


def _end_of(log: IO[bytes]) -> str:
    start = max(os.fstat(log.fileno()).st_size - LOG_BYTES, 0)
    return os.pread(log.fileno(), LOG_BYTES, start).decode(errors="replace")


def _memory(pid: int) -> int:
    with suppress(psutil.Error):
        sizes = [each.memory_info() for each in psutil.Process(pid).children(recursive=True)]
        return sum(size.rss - size.shared for size in sizes)
    return 0


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """Has the first process in the namespaces hand over the report, which ends all the others."""
    with suppress(psutil.Error, subprocess.TimeoutExpired):
        for unshare in psutil.Process(process.pid).children():
            for first in unshare.children():
                first.terminate()
                process.wait(REPORT_SECONDS)
    process.communicate()

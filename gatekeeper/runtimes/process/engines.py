"""One engine's folder and its processes, which are found by the files that they hold open."""

import fcntl
import signal
import subprocess
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from gatekeeper.common.disk import is_locked
from gatekeeper.runtimes.base import RuntimeFailure
from gates.common.supervisor import supervised

KILL_SECONDS = 60
POLL_SECONDS = 0.01
RESCAN_SECONDS = 1.0


@dataclass(frozen=True)
class Engine:
    """Its standard input is a locked file, so it is alive for as long as that lock is held."""

    folder: Path

    @property
    def is_alive(self) -> bool:
        return is_locked(self.folder / "lock")

    @property
    def was_signalled(self) -> bool:
        return (self.folder / "signalled").exists()

    def number(self, name: str) -> int | None:
        """Reads `pid` or `exit`, if its supervisor has written that whole."""
        with suppress(FileNotFoundError, ValueError):
            text = (self.folder / name).read_text()
            return int(text) if text.endswith("\n") else None
        return None

    def start(self, argv: list[str], env: Mapping[str, str], cwd: Path) -> int:
        """Starts it, once anything left of its last start has gone, and returns its process id."""
        self.stop(grace=0)
        for name in ("pid", "exit", "signalled"):
            (self.folder / name).unlink(missing_ok=True)
        with (self.folder / "lock").open("a+") as lock, (self.folder / "log").open("a+b") as log:
            log.truncate(0)
            fcntl.flock(lock, fcntl.LOCK_EX)
            process = subprocess.Popen(
                supervised(argv, str(self.folder)),
                stdin=lock,
                stdout=log,
                stderr=log,
                cwd=cwd,
                env=env,
                start_new_session=True,
            )
        threading.Thread(target=process.wait, daemon=True).start()  # leaves no zombie
        return process.pid

    def stop(self, grace: float) -> None:
        """Ends every one of its processes, however they have regrouped."""
        if not (left := self._processes()) and not self.is_alive:
            return
        if grace:
            _signal(left, signal.SIGTERM)
            deadline = time.monotonic() + grace
            while self.is_alive and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
        deadline = time.monotonic() + KILL_SECONDS
        while (left := _living(left) | self._processes()) or self.is_alive:
            if time.monotonic() > deadline:
                who = ", ".join(str(each.pid) for each in left) or "which this user cannot see"
                fix = "Check the GPU's driver in `dmesg`, and reboot if it hangs."
                raise RuntimeFailure(f"The engine's processes ({who}) survived SIGKILL. {fix}")
            _signal(left, signal.SIGKILL)
            rescan = time.monotonic() + RESCAN_SECONDS
            while _living(left) and time.monotonic() < rescan:
                time.sleep(POLL_SECONDS)
            time.sleep(POLL_SECONDS)

    def _processes(self) -> set[psutil.Process]:
        """Finds those with its lock as their input or its log as their output, and their offspring.

        No process id from a file is trusted alone, since it may have been given out again.
        """
        found, leader = set(), self.number("pid")
        for pid in psutil.pids():
            with suppress(psutil.Error):
                if self._holds_its_files(pid) or (pid == leader and self._is_supervisor(pid)):
                    found.add(psutil.Process(pid))
        for process in list(found):
            with suppress(psutil.Error):
                if process.parent() not in found:
                    found.update(process.children(recursive=True))
        return _living(found)

    def _holds_its_files(self, pid: int) -> bool:
        for descriptor, name in enumerate(("lock", "log", "log")):
            with suppress(OSError):
                # By its name, since a look at the file itself could hang on a dead mount.
                if Path(f"/proc/{pid}/fd/{descriptor}").readlink() == self.folder / name:
                    return True
        return False

    def _is_supervisor(self, pid: int) -> bool:
        return str(self.folder) in psutil.Process(pid).cmdline()


def _living(processes: set[psutil.Process]) -> set[psutil.Process]:
    living = set()
    for each in processes:
        with suppress(psutil.Error):
            # A dead leader is a zombie even while its other threads still hold the GPU.
            if each.is_running() and (each.status() != "zombie" or each.num_threads() > 1):
                living.add(each)
    return living


def _signal(processes: set[psutil.Process], number: int) -> None:
    """Signals the oldest first, so that the supervisor learns of a stop before the engine ends."""
    for each in sorted(processes, key=lambda process: (process.create_time(), process.pid)):
        with suppress(psutil.Error):
            each.send_signal(number)

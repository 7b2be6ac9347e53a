"""Ends a router from 0.1.0, which cannot hand its socket over."""

import signal
from pathlib import Path

import psutil

from gatekeeper.control.errors import RouterFailure


def make_way(pid: int, folder: Path) -> None:
    """Has it stop listening and finish its replies, and frees its place for another meanwhile."""
    try:
        process = psutil.Process(pid)
        is_here = "gatekeeper.router" in process.cmdline()
        groups = Path(f"/proc/{pid}/cgroup")
        is_a_unit = groups.exists() and "gatekeeper-router@" in groups.read_text()
        if is_a_unit or not is_here:
            raise RouterFailure(
                "This router is from 0.1.0, and systemd or a container runs it. Restart it there."
            )
        process.send_signal(signal.SIGTERM)
    except psutil.Error as error:
        raise RouterFailure(f"The router from 0.1.0 cannot be stopped from here: {error}") from None
    (folder / "lock").unlink(missing_ok=True)  # it holds that until its last reply has ended

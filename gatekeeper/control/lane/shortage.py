"""Notices that the controller itself is out of open files, which says nothing of an engine."""

import asyncio
import socket
import time
from contextlib import ExitStack

from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter

NEEDED_FILES = 32
POLL_SECONDS = 0.5


def is_short_of_files() -> bool:
    try:
        with ExitStack() as opened:
            for _ in range(NEEDED_FILES):
                opened.enter_context(socket.socket())
    except OSError:
        return True
    return False


async def outwait_shortage(lane: Lane, reporter: Reporter) -> bool:
    """Waits for free file descriptors. True if the caller should retry."""
    if not is_short_of_files():
        return False
    reporter.note("The controller has run out of open files. Waiting for that to pass.")
    deadline = time.monotonic() + lane.config.max_offline
    while is_short_of_files():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(POLL_SECONDS)
    return True

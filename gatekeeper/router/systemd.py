"""Speaks to systemd as sd_notify(3) does."""

import os
import socket
from contextlib import suppress

NOTIFY_VARIABLE = "NOTIFY_SOCKET"


def announce_main_process() -> None:
    """Makes this the unit's main process, so that the unit outlives the router before it."""
    if not (address := os.environ.get(NOTIFY_VARIABLE)):
        return
    if address.startswith("@"):  # an abstract socket
        address = f"\0{address[1:]}"
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify:
        notify.sendto(f"MAINPID={os.getpid()}\nREADY=1".encode(), address)

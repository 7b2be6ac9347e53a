"""How a running router gives its place to a new one, over a Unix socket in their folder.

    new: {"ask": "sockets", ...}    old: its lock and its listening sockets, or a refusal
    new: {"url": ...}               old: stops accepting, and sends its state
    new: hangs up once it accepts

Until the second step the old router serves as before, so a new one that fails costs nothing.
Afterwards it sends {"ask": "adopt"} with its clients' connections, as each falls idle.
Two releases speak this to each other, so keys may only be added.
"""

import json
import os
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

SOCKET_FILE = "handover"  # relative, since a socket's path may have only about 100 bytes
PATIENCE_SECONDS = 10
MAX_DESCRIPTORS = 200  # in one message; Linux allows 253
MAX_MESSAGE_BYTES = 64 * 1024

Json = dict[str, Any]


class Channel:
    """Lines of JSON with file descriptors, in strict turns. Its calls block."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        connection.settimeout(PATIENCE_SECONDS)

    @classmethod
    def connect(cls) -> Self:
        """Connects to whichever router has the lane now, or raises at once."""
        connection = socket.socket(socket.AF_UNIX)
        connection.setblocking(False)
        try:
            connection.connect(SOCKET_FILE)
        except OSError:
            connection.close()
            raise
        return cls(connection)

    def send(self, message: Json, descriptors: Sequence[int] = ()) -> None:
        socket.send_fds(self._connection, [json.dumps(message).encode() + b"\n"], descriptors)

    def receive(self) -> tuple[Json, list[int]]:
        line, descriptors = b"", []
        while not line.endswith(b"\n"):
            data, more, _, _ = socket.recv_fds(self._connection, MAX_MESSAGE_BYTES, MAX_DESCRIPTORS)
            if not data:
                raise ConnectionResetError("the other router hung up")
            line += data
            descriptors += more
        for each in descriptors:
            os.set_inheritable(each, False)  # or the checker would keep them open
        return json.loads(line), descriptors

    def close(self) -> None:
        self._connection.close()


def listen_for_successors() -> socket.socket:
    """Binds the socket afresh. The caller holds the router's lock."""
    Path(SOCKET_FILE).unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(SOCKET_FILE)
    listener.listen()
    listener.setblocking(False)
    return listener

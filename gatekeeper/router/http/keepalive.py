"""TCP keepalive, which notices within a minute a peer that has gone without a word."""

import socket

_OPTIONS = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


def keep_alive(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _OPTIONS.items():
        if option := getattr(socket, name, None):  # macOS lacks the first
            connection.setsockopt(socket.IPPROTO_TCP, option, value)

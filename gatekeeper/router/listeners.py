"""The router's listening sockets: binds new ones, and keeps those that it was handed."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress

from gatekeeper.router.http.keepalive import keep_alive

BACKLOG = 4096
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class CannotListen(Exception):
    pass


def listen_on(host: str, port: int, handed: Sequence[socket.socket]) -> list[socket.socket]:
    """Returns a socket for each of a host's addresses. Port 0 is any port, such as the last."""
    try:
        found = socket.getaddrinfo(
            host.strip("[]") or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
        wanted = {(family, str(address[0])) for family, *_, address in found}
        return [_listener(family, address, port, handed) for family, address in sorted(wanted)]
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise CannotListen(f"The router cannot listen on {host}:{port}: {cause}.") from None


def url_of(listener: socket.socket) -> str:
    """Returns where this machine reaches it."""
    host, port = listener.getsockname()[:2]
    host = _LOOPBACK.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def waiting_at(listener: socket.socket) -> Iterator[socket.socket]:
    """Accepts the connections that closing it would reset."""
    with suppress(OSError):
        while True:
            yield listener.accept()[0]


def _listener(
    family: socket.AddressFamily, host: str, port: int, handed: Sequence[socket.socket]
) -> socket.socket:
    for each in handed:
        if each.getsockname()[0] == host and port in (0, each.getsockname()[1]):
            return each
    # From 127.0.0.1 to 0.0.0.0, say, the old socket and the new must share the port for a moment.
    sharing = [each for each in handed if each.getsockname()[1] == port]
    _share_port(sharing, True)
    try:
        made = socket.create_server(
            (host, port), family=family, backlog=BACKLOG, reuse_port=bool(sharing)
        )
    finally:
        _share_port(sharing, False)
    _share_port([made], False)
    made.setblocking(False)
    keep_alive(made)  # accepted connections inherit it
    return made


def _share_port(listeners: Sequence[socket.socket], share: bool) -> None:
    for each in listeners:
        each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, share)

"""Refuses a Docker whose trials could not be reached, since they listen on its own loopback."""

import os
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import Instance, RuntimeFailure

CONNECT_SECONDS = 3
_FIX = "Run the controller on the engine's machine, and on the host's network if in a container"


def require_local(host: str | None, engine_url: str, baseline: Instance | None) -> None:
    daemon = urlsplit(host or os.environ.get("DOCKER_HOST", ""))
    if daemon.hostname and daemon.scheme != "unix" and not is_this_machine(daemon.hostname):
        raise RuntimeFailure(
            f"Docker is on another machine, {daemon.hostname}, "
            f"where a trial could not be reached. {_FIX}."
        )
    # Its socket may be a tunnel, or be mounted in a container with a loopback of its own.
    engine = urlsplit(engine_url).hostname or ""
    port = _loopback_port(baseline.recipe) if baseline and baseline.running else None
    if port and not is_this_machine(engine) and not _accepts(port):
        raise RuntimeFailure(
            f"The engine's published port {port} is not on this loopback, "
            f"so a trial could not be reached. {_FIX}."
        )


def is_this_machine(name: str) -> bool:
    """Tells whether a name or an address is one that can be listened on here."""
    with suppress(OSError):
        for family, kind, _, _, address in socket.getaddrinfo(name, 0, type=socket.SOCK_STREAM):
            with suppress(OSError), socket.socket(family, kind) as probe:
                probe.bind(address)
                return True
    return False


def _loopback_port(recipe: Recipe) -> int | None:
    for bindings in recipe.placement.ports.values():
        for each in bindings or []:
            if each.get("HostIp", "") in ("", "0.0.0.0", "127.0.0.1"):
                port = each.get("HostPort") or ""
                return int(port) if port.isdecimal() else None
    return None


def _accepts(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), CONNECT_SECONDS):
        return True
    return False

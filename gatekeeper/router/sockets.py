"""A lane has one router at a time. This is what that one holds, and how a new one gets it."""

import os
import socket
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal, Self

from gatekeeper.common.disk import try_lock
from gatekeeper.router.handover import Channel, Json, listen_for_successors
from gatekeeper.router.listeners import listen_on

RETRIES = 20  # the router before may be just starting, just leaving, or just being replaced
RETRY_SECONDS = 0.05

# Who would start it again: the controller, systemd, or whoever runs it in the foreground.
Owner = Literal["background", "systemd", "foreground"]


class Occupied(Exception):
    """Another router keeps the place. The message says why."""


@dataclass(frozen=True)
class Options:
    lane: str
    listen: str
    engine_url: str
    hold: float
    idle_timeout: float
    control_port: int
    owner: Owner
    replace: Literal["background", "any"] | None  # which routers it is to take the place of


@dataclass
class RouterSockets:
    lock: IO[str]
    handover: socket.socket
    traffic: list[socket.socket]
    control: list[socket.socket]

    def offer(self, channel: Channel) -> None:
        sockets = [each.fileno() for each in (self.handover, *self.traffic, *self.control)]
        channel.send({"traffic": len(self.traffic)}, [self.lock.fileno(), *sockets])

    @classmethod
    def from_offer(cls, offer: Json, descriptors: list[int]) -> Self:
        handover, *listeners = (socket.socket(fileno=each) for each in descriptors[1:])
        for each in (handover, *listeners):
            each.setblocking(False)
        traffic, control = listeners[: offer["traffic"]], listeners[offer["traffic"] :]
        return cls(os.fdopen(descriptors[0], "a"), handover, traffic, control)

    def bind(self, options: Options) -> list[socket.socket]:
        """Listens where the options say, and returns the old traffic sockets that are left over."""
        host, _, port = options.listen.rpartition(":")
        old_traffic, old_control = self.traffic, self.control
        self.traffic = listen_on(host, int(port), old_traffic)
        control_host = host if options.control_port else "127.0.0.1"
        self.control = listen_on(control_host, options.control_port, old_control)
        for each in set(old_control) - set(self.control):
            each.close()
        return [each for each in old_traffic if each not in self.traffic]


def take_sockets(folder: Path, options: Options) -> tuple[RouterSockets, Channel | None]:
    """Takes the empty place, or asks its router for it. That one waits on the channel."""
    for _ in range(RETRIES):
        if lock := try_lock(folder / "lock"):
            return RouterSockets(lock, listen_for_successors(), [], []), None
        try:
            channel = Channel.connect()
            channel.send({"ask": "sockets", "owner": options.owner, "replace": options.replace})
            answer, descriptors = channel.receive()
        except TimeoutError:
            raise Occupied("This lane's router is running, but hangs. Kill it.") from None
        except OSError:
            time.sleep(RETRY_SECONDS)
            continue
        if "refused" in answer:
            raise Occupied(answer["refused"])
        return RouterSockets.from_offer(answer, descriptors), channel
    raise Occupied(
        "This lane's router is already running, and cannot hand its socket over. Stop it."
    )


def refusal(owner: Owner, request: Json) -> str | None:
    """Says why a router that is not stopping keeps its place from the one that asks."""
    if request["replace"] not in ("any", owner):
        return "This lane's router is already running."
    if owner == "systemd" and request["owner"] != "systemd":
        return "systemd runs this lane's router. Replace it with `systemctl reload`."
    return None

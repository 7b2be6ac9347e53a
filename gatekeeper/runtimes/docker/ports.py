"""Chooses a trial's port, which has to be free both on this machine and in its container."""

import random
import socket
from collections.abc import Sequence
from contextlib import suppress

from gatekeeper.runtimes.base import RuntimeFailure

# Above the ports that Linux hands out. Docker's DNS listens on one of those in each container.
PORTS = range(61000, 65536)


def trial_port(besides: int | None, ports: Sequence[int] = PORTS) -> int:
    """Returns a free port. `besides` is the baseline's, which only looks free while it is down."""
    for port in random.sample(ports, len(ports)):
        if port == besides:
            continue
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeFailure(f"No port from {ports[0]} to {ports[-1]} is free for the trial. Free one.")

"""Chooses a trial's port, which has to be free both on this machine and in its container."""

import random
import socket
from contextlib import suppress

from gatekeeper.runtimes.base import RuntimeFailure

# Above the ports that Linux hands out. Docker's DNS listens on one of those in each container.
PORTS = range(61000, 65536)


def trial_port(besides: int | None) -> int:
    """Returns a free port. `besides` is the baseline's, which only looks free while it is down."""
    for port in random.sample(PORTS, len(PORTS)):
        if port == besides:
            continue
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeFailure(f"No port from {PORTS[0]} to {PORTS[-1]} is free for the trial.")

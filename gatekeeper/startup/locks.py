"""Keeps a second controller on this machine off the state folder and off each lane's engine."""

import hashlib
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from gatekeeper.common.disk import is_locked, try_lock
from gatekeeper.config.file import Config
from gatekeeper.config.values import one_spelling
from gates.common.errors import InputError

LOCK_FILE = "controller.lock"


@contextmanager
def sole_controller(config: Config) -> Iterator[None]:
    with ExitStack() as held:
        try:
            lock = try_lock(config.make_state_folder() / LOCK_FILE)
        except OSError as error:
            cause = f"state_dir: {config.state}: {error.strerror}"
            raise InputError(f"{config.path}: {cause}.") from None
        if not lock:
            raise InputError(
                f"A controller is already running on {config.state}. Stop it first, with Ctrl-C "
                "in its terminal or `systemctl stop gatekeeper`. Traffic goes on without it."
            )
        held.enter_context(lock)
        with suppress(OSError):  # for `controlled_lanes`
            lock.truncate(0)
            print(*config.lanes, file=lock, flush=True)
        if sys.platform == "linux":
            for name in config.lanes:
                _claim_engine(config, name, held.enter_context(socket.socket(socket.AF_UNIX)))
        yield


def is_controlled(config: Config) -> bool:
    return is_locked(config.state / LOCK_FILE)


def controlled_lanes(config: Config) -> list[str]:
    """Returns the lanes of the running controller, whose config may since have been edited."""
    path = config.state / LOCK_FILE
    return path.read_text(errors="replace").split() if is_locked(path) else []


def _claim_engine(config: Config, name: str, claim: socket.socket) -> None:
    """Binds an abstract socket, which every user sees, as do containers on the host's network."""
    url = config.lanes[name].engine_url
    try:
        claim.bind(f"\0gatekeeper {hashlib.sha256(one_spelling(url).encode()).hexdigest()}")
    except OSError:
        cause = f"another controller already has the engine at {url}"
        raise InputError(f"{config.path}: lanes.{name}: {cause}. Stop it first.") from None

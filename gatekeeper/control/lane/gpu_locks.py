"""Lanes that share a GPU take turns, since one's swap would spoil the other's measurements."""

from collections.abc import Callable
from itertools import takewhile


class GpuLocks:
    """One table for all lanes. The first to ask for a GPU has it."""

    def __init__(self) -> None:
        self._claims: dict[str, set[str]] = {}  # each lane's GPUs, in the order of asking
        self._granted: dict[str, None] = {}  # in the order of granting
        self._interrupt: dict[str, Callable[[str], None]] = {}

    def register(self, lane: str, interrupt: Callable[[str], None]) -> None:
        """Takes the function that ends that lane's measuring, with a reason."""
        self._interrupt[lane] = interrupt

    def claimed_by(self, lane: str) -> set[str]:
        return self._claims.get(lane, set())

    def request(self, lane: str, gpus: set[str]) -> str | None:
        """Joins the line for these GPUs. Returns the lane to wait for, or None once it has them."""
        if self._claims.get(lane) != gpus:
            self.release(lane)
            self._claims[lane] = gpus
        first = next(name for name, held in self._claims.items() if name == lane or held & gpus)
        if first != lane:
            return first
        self._granted[lane] = None
        return None

    def seize(self, lane: str, gpus: set[str]) -> None:
        """Goes to the front of the line, to mend production."""
        self.release(lane)
        for name, held in self._claims.items():
            if held & gpus:  # what it measured from here on would be wrong
                self._interrupt[name](f"The lane {lane} needed a GPU that they share.")
        self._claims = {lane: gpus} | self._claims
        self._granted[lane] = None

    def still_used_by(self, lane: str) -> str | None:
        """Names a lane that had these GPUs before this one seized them, and has yet to leave."""
        others = takewhile(lambda name: name != lane, self._granted)
        return next((name for name in others if self._claims[name] & self._claims[lane]), None)

    def keep_only(self, lane: str, gpus: set[str]) -> None:
        """Lets go of its other GPUs, and keeps its place in the line for these."""
        self._claims[lane] = gpus
        self._granted[lane] = None

    def release(self, lane: str) -> None:
        self._claims.pop(lane, None)
        self._granted.pop(lane, None)

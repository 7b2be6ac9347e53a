"""Tells a new baseline that fails its clients from a client that any engine would fail."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass

from gatekeeper.config.lane import WatchConfig
from gatekeeper.control.lane.journal_format import Traffic
from gatekeeper.control.lane.router_client import Counts, RouterState
from gates.stats.counts import binomial_at_most

BY_CHANCE = 0.01


@dataclass(frozen=True)
class Failing:
    """One client whose requests on one path fail clearly more often than they used to."""

    path: str
    client: str
    errors: int
    requests: int


class ErrorRate:
    """Follows the router's counters, over the latest requests of each client on each path."""

    def __init__(self, settings: WatchConfig, before: Traffic) -> None:
        self._settings, self._before = settings, before
        self._last: RouterState | None = None
        self._steps: dict[str, deque[tuple[int, int]]] = defaultdict(deque)
        self._served: Counter[str] = Counter()  # by shape
        self._refused: Counter[str] = Counter()

    def add(self, state: RouterState) -> None:
        last, self._last = self._last, state
        if not last or last.pid != state.pid:
            return
        for key, step in _growth(last.outcomes, state.outcomes).items():
            (steps := self._steps[key]).append(step)
            while sum(map(sum, steps)) - sum(steps[0]) >= self._settings.replies:
                steps.popleft()
        for key in self._steps.keys() - state.outcomes.keys():
            del self._steps[key]
        for shape, (served, refused) in _growth(last.shapes, state.shapes).items():
            if shape in self._before.shapes:
                self._served[shape] += served
                self._refused[shape] += refused

    def failing(self) -> list[Failing]:
        found = []
        for key, steps in self._steps.items():
            errors, requests = sum(failed for _, failed in steps), sum(map(sum, steps))
            allowed = min(self._usual_rate(key) + self._settings.max_fault_rate, 1)
            chance = 1 - binomial_at_most(errors - 1, requests, allowed) if errors else 1
            if errors >= self._settings.min_faults and chance <= BY_CHANCE:
                path, client = key.split()
                found.append(Failing(path, client, errors, requests))
        return found

    def refuses_a_known_shape(self, path: str) -> bool:
        """Tells whether a kind of request that the old baseline always served now always fails."""
        return any(
            shape.startswith(f"{path} ")
            and refused >= self._settings.min_faults
            and not (self._served[shape] or self._before.shapes[shape][1])
            for shape, refused in self._refused.items()
        )

    def _usual_rate(self, key: str) -> float:
        """Returns the old baseline's rate of errors for that client, or else on that path."""
        known, path = self._before.outcomes, key.split()[0]
        counts = [known[key]] if key in known else []
        counts = counts or [each for other, each in known.items() if other.split()[0] == path]
        return sum(failed for _, failed in counts) / max(sum(map(sum, counts)), 1)


def _growth(before: Counts, after: Counts) -> Counts:
    grown = {}
    for key, (served, failed) in after.items():
        was_served, was_failed = before.get(key, (0, 0))
        if (
            served >= was_served
            and failed >= was_failed
            and (served, failed) != (was_served, was_failed)
        ):
            grown[key] = served - was_served, failed - was_failed
    return grown

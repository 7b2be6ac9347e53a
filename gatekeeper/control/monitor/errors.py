"""Tells a new baseline that fails its clients from a client that any engine would fail."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

from gatekeeper.config.lane import WatchConfig
from gatekeeper.control.lane.journal_format import Traffic
from gatekeeper.control.lane.router_client import Counts, RouterState
from gates.stats.counts import binomial_at_most

BY_CHANCE = 0.01
NEARLY_ALL = 0.9


def is_excess(settings: WatchConfig, bad: int, total: int, usual: float) -> bool:
    """Tells whether a count is over the old baseline's rate by the limit, and beyond chance."""
    if bad < settings.min_faults:
        return False
    allowed = usual + settings.max_fault_rate
    if not 0 < allowed < 1:
        return not allowed
    return 1 - binomial_at_most(bad - 1, total, allowed) <= BY_CHANCE


class Tally(NamedTuple):
    """The latest requests of one client on one path, or of several."""

    errors: int
    requests: int
    expected: float  # errors, at the old baseline's rate

    @classmethod
    def of(cls, tallies: Iterable["Tally"]) -> "Tally":
        errors, requests, expected = zip(*tallies, cls(0, 0, 0), strict=True)
        return cls(sum(errors), sum(requests), sum(expected))


class ErrorRate:
    """Follows the router's counters. Each of its tests is for one path."""

    def __init__(self, settings: WatchConfig, before: Traffic) -> None:
        self._settings, self._before = settings, before
        self._last: RouterState | None = None
        self._steps: dict[str, deque[tuple[int, int]]] = defaultdict(deque)
        self._served: Counter[str] = Counter()  # by shape
        self._refused: Counter[str] = Counter()

    def add(self, state: RouterState) -> list[str]:
        """Takes a reading, and returns the paths that have had errors since the last."""
        last, self._last = self._last, state
        if not last or last.pid != state.pid:
            return []
        outcomes, shapes = (
            _growth(last.outcomes, state.outcomes),
            _growth(last.shapes, state.shapes),
        )
        for key, step in outcomes.items():
            (steps := self._steps[key]).append(step)
            while sum(map(sum, steps)) - sum(steps[0]) >= self._settings.replies:
                steps.popleft()
        for key in self._steps.keys() - state.outcomes.keys():
            del self._steps[key]
        for shape in shapes.keys() & self._before.shapes.keys():
            self._served[shape] += shapes[shape][0]
            self._refused[shape] += shapes[shape][1]
        return sorted({_path(key) for key, (_, failed) in (outcomes | shapes).items() if failed})

    def total(self, path: str) -> Tally:
        return Tally.of(self._clients(path).values())

    def has_excess(self, path: str) -> bool:
        tallies = [self.total(path), *self._clients(path).values()]
        return any(map(self._is_excess, tallies))

    def fails_several(self, path: str) -> bool:
        """Tells whether errors stay too high after ignoring the worst client.

        A client that the old baseline never served may only be set up wrongly. It counts only if
        nearly nothing on the path works.
        """
        clients, total = self._clients(path), self.total(path)
        if total.errors < NEARLY_ALL * total.requests:
            clients = {key: each for key, each in clients.items() if self._was_served(key)}
        return self._is_excess(Tally.of(sorted(clients.values())[:-1]))

    def refusals_of_known_shapes(self, path: str) -> int:
        """Counts refusals of any kind of request that was always served, and now never is."""
        return sum(
            refused
            for shape, refused in self._refused.items()
            if _path(shape) == path
            and refused >= self._settings.min_faults
            and not (self._served[shape] or self._before.shapes[shape][1])
        )

    def had_route(self, path: str) -> bool:
        return any(self._was_served(key) for key in self._before.outcomes if _path(key) == path)

    def _was_served(self, key: str) -> bool:
        return self._before.outcomes.get(key, (0, 0))[0] > 0

    def _is_excess(self, tally: Tally) -> bool:
        usual = tally.expected / max(tally.requests, 1)
        return is_excess(self._settings, tally.errors, tally.requests, usual)

    def _clients(self, path: str) -> dict[str, Tally]:
        clients = {}
        for key, steps in self._steps.items():
            if _path(key) == path:
                errors, requests = sum(failed for _, failed in steps), sum(map(sum, steps))
                clients[key] = Tally(errors, requests, requests * self._usual_rate(key))
        return clients

    def _usual_rate(self, key: str) -> float:
        """Returns the old baseline's rate of errors for that client, or else on that path."""
        known = self._before.outcomes
        counts = [each for other, each in known.items() if _path(other) == _path(key)]
        if key in known:
            counts = [known[key]]
        return sum(failed for _, failed in counts) / max(sum(map(sum, counts)), 1)


def _path(key: str) -> str:
    return key.partition(" ")[0]


def _growth(before: Counts, after: Counts) -> Counts:
    grown = {}
    for key, (served, failed) in after.items():
        was_served, was_failed = before.get(key, (0, 0))
        step = served - was_served, failed - was_failed
        if min(step) >= 0 and any(step):
            grown[key] = step
    return grown

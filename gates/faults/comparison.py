"""Sorts a candidate's faults into inherited, repeated and scattered ones."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property

from gates.faults.rates import Rates
from gates.faults.tally import Kind, Spot, Tally

LEAST_STREAK = 4  # a fault that comes in half of its tries on both sides seldom gets this far
MOST_STREAK = 6
MOST_NEW_STREAK = 12  # where the baseline never had it; enough for a kind in 45% of replies
BY_CHANCE = 1e-4  # for one spot, of which a run has hundreds
COMMON = 0.05  # of the baseline's replies


def longest_streak(baseline: Tally, spot: Spot) -> int:
    """Returns how many tries in a row to spend on a fault that keeps coming."""
    if baseline.tries(spot) and not baseline.share(spot):
        return MOST_NEW_STREAK
    return MOST_STREAK


class FaultComparison:
    def __init__(self, candidate: Tally, baseline: Tally, can_grow: bool) -> None:
        self.candidate = candidate
        self.baseline = baseline
        self._can_grow = can_grow

    def is_inherited(self, spot: Spot) -> bool:
        """Tells whether the baseline has it there every time. An error is never excused."""
        return self.baseline.is_regular(spot) and spot.kind.code != "server_error"

    def is_repeated(self, spot: Spot) -> bool:
        """Tells whether it came more often in a row than the baseline's own rate can explain."""
        streak = self.candidate.streak(spot)
        if streak < LEAST_STREAK or self.is_inherited(spot):
            return False
        return self._usual_rate(spot) ** streak <= BY_CHANCE

    def is_suspect(self, spot: Spot) -> bool:
        """Tells whether another try could show that it repeats."""
        unfinished = self.candidate.streak(spot) < longest_streak(self.baseline, spot)
        return unfinished and self.candidate.is_latest(spot) and not self.is_inherited(spot)

    def rates(self, spot: Spot) -> Rates:
        """Returns the rates of scattered faults that a fault at this spot counts towards."""
        return self._rates[self._group(spot.kind)]

    @cached_property
    def _rates(self) -> dict[Kind | None, Rates]:
        groups: dict[Kind | None, set[Spot]] = defaultdict(set)
        for spot in {*self.candidate.spots, *self.baseline.spots}:
            if spot.kind in self._common or not self.is_inherited(spot):
                groups[self._group(spot.kind)].add(spot)
        return {name: self._count(spots) for name, spots in groups.items()}

    def _count(self, spots: Collection[Spot]) -> Rates:
        ours, theirs = self.candidate.faulty(spots), self.baseline.faulty(spots)
        replies = max(self.candidate.replies, ours), max(self.baseline.replies, theirs)
        return Rates(ours, replies[0], theirs, replies[1], self._can_grow)

    def _group(self, kind: Kind) -> Kind | None:
        """Returns the rate that a kind counts in. A common one has its own, not to hide others."""
        return kind if kind in self._common else None

    def _usual_rate(self, spot: Spot) -> float:
        """Estimates, on the high side, how often an equal model would show it."""
        if not self.baseline.replies:
            return 0
        if not self.baseline.tries(spot):  # its replies never came to what the probe is about
            return 1
        faulty = self._baseline_faults(spot.kind, regular_too=spot.kind in self._common)
        # About half of the replies are streamed, and a kind is of one half.
        anywhere = 2 * (faulty + 1) / self.baseline.replies
        return min(max(anywhere, self.baseline.share(spot)), 1)

    @cached_property
    def _common(self) -> set[Kind]:
        """Returns the kinds that the baseline has often, but only now and then on any one probe.

        Where such a kind came at every try, that was chance, so it counts towards the rate too.
        """
        often = max(COMMON * self.baseline.replies, LEAST_STREAK)
        kinds = {spot.kind for spot in self.baseline.spots}
        return {kind for kind in kinds if self._baseline_faults(kind, regular_too=False) > often}

    def _baseline_faults(self, kind: Kind, regular_too: bool) -> int:
        spots = {spot for spot in self.baseline.spots if spot.kind == kind}
        if not regular_too:
            spots = {spot for spot in spots if not self.baseline.is_regular(spot)}
        return self.baseline.faulty(spots)

"""Counts one side's tries and failures, item by item and over whole passes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gates.counts.failures import Criterion, Failure, Spot
from gates.results import Sample

REGULAR_TRIES = 2  # at the least; a single try cannot tell a habit from a slip


class Total(NamedTuple):
    """The failures that are summed: those of one kind, or with None those of any."""

    criterion: Criterion
    kind: str | None


class Tally:
    def __init__(self) -> None:
        self.asked: Counter[str] = Counter()
        self.tries: Counter[str] = Counter()  # without those that missed what the item is about
        self.failures: dict[Spot, list[Failure]] = defaultdict(list)
        # Extra tries at one item follow its failures and would skew a sum, so these leave them out.
        self.asked_in_passes: Counter[str] = Counter()
        self.tries_in_passes: Counter[str] = Counter()
        self.replies = 0
        self.totals: dict[Total, Counter[tuple[str, int]]] = defaultdict(Counter)  # by item, turn

    def add(self, sample: Sample, failures: Sequence[Failure]) -> None:
        items, in_a_pass = sample.questions, not sample.confirming
        self.asked.update(sample.asked_items)
        self.tries.update(items)
        if in_a_pass:
            self.asked_in_passes.update(sample.asked_items)
            self.tries_in_passes.update(items)
            self.replies += sample.usage.replies
        if failures:
            self._add_failures(failures, items, in_a_pass)

    def _add_failures(self, failures: Sequence[Failure], items: list[str], in_a_pass: bool) -> None:
        distinct = {each.spot: each for each in reversed(failures) if each.item in items}
        summed: dict[tuple[Total, tuple[str, int]], None] = {}
        for spot, failure in reversed(distinct.items()):
            self.failures[spot].append(failure)
            for kind in (None, spot.kind) if in_a_pass else ():
                summed[Total(spot.criterion, kind), (spot.item, spot.turn)] = None
        for total, place in summed:
            self.totals[total][place] += 1

    def count(self, spot: Spot) -> int:
        return len(self.failures.get(spot, ()))

    def is_regular(self, spot: Spot) -> bool:
        """Tells whether every try at that item had the failure."""
        return self.count(spot) == self.tries[spot.item] >= REGULAR_TRIES

"""Compares one gate's failures with the baseline's, and plans the tries that would settle them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from gates.counts.failures import FAULTS, Allowance, Failure, Spot
from gates.counts.rule import Contrast, Standing
from gates.counts.tally import Tally, Total
from gates.results import Sample
from gates.stats.counts import Table, binomial_at_most, chance_of_excess

MORE_PASSES = 3  # times the usual passes, at most
SUM_PASSES = 5  # but so many at the least, to show a rise in a sum
FAULT_TRIES = 200  # a small gate gets more passes still, to show a rate of faults
CUT_TRIES = 4  # at an item whose replies use up their budget, which takes long
BASELINE_FACTOR = 2  # times the candidate's tries; the baseline's cost no outage
BASELINE_TRIES = 36  # at the least, before one item is held against the candidate
BATCH = 16  # tries of a further pass, between two looks at its sum

Side = Literal["candidate", "baseline"]


class Try(NamedTuple):
    item: str
    confirming: bool = False  # it is an extra try at this item, and no part of a pass


class Comparison:
    """`allowance` is None for a gate whose items cannot be asked one by one."""

    def __init__(
        self,
        failures_of: Callable[[Sample], Iterable[Failure]],
        allowance: Allowance | None,
        baseline: Sequence[Sample],
        pooled: Sequence[Sample] = (),
    ) -> None:
        self.tallies: dict[Side, Tally] = {"candidate": Tally(), "baseline": Tally()}
        self._ours, self._theirs = self.tallies.values()
        self._failures_of, self._allowance = failures_of, allowance
        for sample in baseline:
            self.add("baseline", sample)
        for sample in pooled:
            self.add("candidate", sample)
        self._pooled_tries = self._ours.asked.copy()
        self._pooled_passes = self._ours.asked_in_passes.total()

    def add(self, side: Side, sample: Sample) -> list[Failure]:
        """Counts a sample, and returns its failures."""
        self.tallies[side].add(sample, failures := list(self._failures_of(sample)))
        return failures

    def contrasts(self, about: Sequence[Failure] | None = None) -> list[Contrast]:
        """Returns those in which the candidate is behind: all, or those that these are part of."""
        spots, totals = list(self._ours.failures), list(self._ours.totals)
        if about is not None:
            spots = [each.spot for each in about if each.spot in self._ours.failures]
            touched = {Total(e.criterion, kind) for e in about for kind in (None, e.kind)}
            totals = [total for total in totals if total in touched]
        unsteady = Counter(spot.criterion for spot in self._unsteady_spots())
        found = [self._of_item(spot, unsteady[spot.criterion] or 1) for spot in spots]
        return [each for each in (*found, *map(self._of_total, totals)) if each]

    def standing(self, contrast: Contrast, may_ask: Side | None) -> Standing:
        """`may_ask` is the first side that can still be asked. The baseline comes last."""
        missing = self._missing(contrast, "candidate")
        ask_candidate = may_ask == "candidate" and missing > 0
        # The baseline's later tries may make another item look worse, on too few tries to pursue.
        is_pursued = missing <= 0 or contrast.blocks_a_pass
        ask_baseline = bool(may_ask) and is_pursued and self._missing(contrast, "baseline") > 0
        return contrast.standing(ask_candidate, ask_baseline)

    def next_tries(self, side: Side) -> list[Try]:
        """Returns what to ask that side next. It is empty once nothing there can be settled."""
        tally, extra, in_a_pass = self.tallies[side], dict[str, int](), 0
        for contrast in self.contrasts():
            if self.standing(contrast, side) != f"ask {side}":
                continue
            missing = self._missing(contrast, side)
            if (item := contrast.item) is None:
                in_a_pass = max(in_a_pass, min(missing, BATCH))
            else:
                extra[item] = max(extra.get(item, 0), min(missing, tally.asked[item]))
        least_asked = sorted(self._ours.asked_in_passes, key=tally.asked_in_passes.__getitem__)
        tries = [Try(item, confirming=True) for item, times in extra.items() for _ in range(times)]
        return [*tries, *map(Try, least_asked[:in_a_pass])]

    def _missing(self, contrast: Contrast, side: Side) -> int:
        """Returns how many more tries that side may be given for a contrast."""
        ours, theirs, item = self._ours, self._theirs, contrast.item
        if not self._allowance:
            return int(side == "candidate" and item is not None)
        if side == "baseline":
            if not contrast.table.baseline_tries:
                return 0
            if item is not None:
                return max(BASELINE_FACTOR * ours.asked[item], BASELINE_TRIES) - theirs.asked[item]
            asked = sum(theirs.asked_in_passes[each] for each in ours.asked_in_passes)
            return BASELINE_FACTOR * ours.asked_in_passes.total() - asked
        # What earlier attempts left undecided gets this attempt's whole allowance.
        afresh, tries = contrast.blocks_a_pass, self._allowance.tries
        if item is not None:
            allowed = min(tries, CUT_TRIES) if contrast.is_cut else tries
            return allowed + afresh * self._pooled_tries[item] - ours.asked[item]
        items = len(ours.asked_in_passes)
        allowed = max(MORE_PASSES * self._allowance.passes, SUM_PASSES) * items
        if contrast.criterion is FAULTS:
            allowed = max(allowed, min(FAULT_TRIES, tries * items))
        return allowed + afresh * self._pooled_passes - ours.asked_in_passes.total()

    def _unsteady_spots(self) -> Iterator[Spot]:
        """Yields the spots at which chance could make the candidate look worse."""
        for spot in {*self._ours.failures, *self._theirs.failures}:
            if self._table(spot).varies or not self._theirs.tries:
                yield spot

    def _table(self, spot: Spot) -> Table:
        ours, theirs = self._ours, self._theirs
        item = spot.item
        return Table(ours.count(spot), ours.tries[item], theirs.count(spot), theirs.tries[item])

    def _of_item(self, spot: Spot, rivals: int) -> Contrast | None:
        table, criterion = self._table(spot), spot.criterion
        if criterion.item_rise is None:
            return None
        if table.baseline_tries:
            excess, chance = _excess(table), chance_of_excess([table])
        elif self._theirs.asked or criterion.assumed is None:  # nothing to compare with
            return None
        else:
            excess, chance = _against_rate(table, criterion.assumed)
        failures = self._ours.failures[spot]
        contrast = Contrast(criterion, spot.item, table, excess, chance, rivals, failures)
        return contrast if excess > 0 else None

    def _of_total(self, total: Total) -> Contrast | None:
        ours, theirs, (criterion, kind) = self._ours, self._theirs, total
        kinds = {e.kind for e in (*ours.totals, *theirs.totals) if e.criterion == criterion}
        if criterion.total_rise is None or (kind is not None and len(kinds) <= 2):
            return None  # None is among the kinds, so a single kind is already summed
        own, others = ours.totals[total], theirs.totals.get(total, Counter())
        items = [e for e, tries in ours.tries_in_passes.items() if tries and self._is_shared(e)]
        tries, their_tries = ours.tries_in_passes, theirs.tries_in_passes
        tables = {
            (item, turn): Table(own[item, turn], tries[item], others[item, turn], their_tries[item])
            for item, turn in (*own, *others)
            if tries[item] and self._is_shared(item)
        }
        table = Table(
            sum(each.failures for each in tables.values()),
            sum(tries[item] for item in items),
            sum(each.baseline_failures for each in tables.values()),
            sum(their_tries[item] for item in items),
        )
        if criterion is FAULTS:
            table = table._replace(
                tries=max(ours.replies, table.tries, table.failures),
                baseline_tries=max(theirs.replies, table.baseline_tries, table.baseline_failures),
            )
        if not table.failures:
            return None
        if theirs.asked:
            excess = fmean(map(_excess, tables.values())) * len(tables) / len(items)
            chance = chance_of_excess(tables.values()) if excess > 0 else 1
        elif criterion.assumed is None or kind is not None:
            return None
        else:
            excess, chance = _against_rate(table, criterion.assumed)
        if excess <= 0:
            return None
        rivals = 1 if kind is None else len(kinds) - 1
        return Contrast(criterion, None, table, excess, chance, rivals, self._examples(total))

    def _is_shared(self, item: str) -> bool:
        return bool(self._theirs.tries_in_passes[item]) or not self._theirs.asked

    def _examples(self, total: Total) -> list[Failure]:
        """Returns the candidate's failures in a sum, beginning where it is furthest behind."""
        spots = [
            spot
            for spot in self._ours.failures
            if spot.criterion == total.criterion and total.kind in (None, spot.kind)
        ]
        spots.sort(key=lambda spot: -_excess(self._table(spot)))
        return [failure for spot in spots for failure in self._ours.failures[spot]]


def _excess(table: Table) -> float:
    return table.failures / table.tries - table.baseline_failures / max(table.baseline_tries, 1)


def _against_rate(table: Table, rate: float) -> tuple[float, float]:
    """Returns the excess over a fixed rate, and its chance. A tie counts half."""
    fewer, as_many = (binomial_at_most(table.failures - n, table.tries, rate) for n in (1, 0))
    return table.failures / table.tries - rate, 1 - (fewer + as_many) / 2

"""Decides what one count of failures shows, and who must be asked again to settle it.

Only a plain difference decides at once. Otherwise the candidate gets more tries while it looks
worse, and then the baseline does. benchmarks/verdicts.py measures the error rates of whole runs.
"""

from dataclasses import dataclass
from typing import Literal

from gates.counts.failures import Criterion, Failure
from gates.stats.counts import Table, binomial_at_most, chance_of_clean_split

# Chances that an equal model looks so bad.
PLAIN = 1e-5  # the trial ends at once
PLAIN_SPLIT = 3e-4  # the same for "always against never", at the item's least lucky rate
PROVED = 0.001  # after the extra tries. It is shared among a criterion's unsteady items
DOUBTFUL = 0.005  # likewise, for `inconclusive`
SUSPECT = 0.3  # a sum gets more passes
WORTH_APPEAL = 0.06  # more of the baseline's tries could well make it proved
ITEM_WORTH_APPEAL = 0.15  # likewise for one item, at which the baseline has had few
RULED_OUT = 0.005  # the chance that a rise which matters looks so small

Standing = Literal["worse", "undecided", "ask baseline", "ask candidate", "no worse"]


@dataclass(frozen=True)
class Contrast:
    """The two sides' failures of one criterion, on one item or summed over all."""

    criterion: Criterion
    item: str | None
    table: Table  # without a baseline, its side is empty
    excess: float  # of the candidate's rate over the baseline's
    chance: float
    rivals: int  # the contrasts that share its risk of a wrong rejection
    failures: list[Failure]  # the candidate's; the first is the best example

    @property
    def is_cut(self) -> bool:
        """Tells whether the token budget caused most of the failures."""
        return 2 * sum(each.cut for each in self.failures) > len(self.failures)

    @property
    def rejects(self) -> bool:
        """Tells whether being worse fails the gate. Otherwise it is `inconclusive`."""
        is_comparable = self.table.baseline_tries or not self.failures[0].needs_baseline
        return bool(is_comparable) and not self.is_cut

    @property
    def is_certain(self) -> bool:
        """Tells whether the engine itself made the difference, so that sampling played no part."""
        return self._is_clean_split and all(each.certain for each in self.failures)

    @property
    def is_plain(self) -> bool:
        _, tries, _, their_tries = self.table
        if self.is_certain and tries > 1:
            return True
        if self._is_clean_split and chance_of_clean_split(tries, their_tries) <= PLAIN_SPLIT:
            return True
        return self.chance <= PLAIN and self.excess > 2 * self._tolerated

    @property
    def blocks_a_pass(self) -> bool:
        """Tells whether the gate could not pass on these counts."""
        if self._tolerated:
            return self.excess > self._tolerated + 1e-9
        return self.chance <= DOUBTFUL / self.rivals

    def standing(self, may_ask_candidate: bool, may_ask_baseline: bool) -> Standing:
        if self.is_plain:
            return "worse"
        if not (self.blocks_a_pass or self._looks_worse):
            return "no worse"
        if may_ask_candidate:
            return "ask candidate"
        worth_appeal = WORTH_APPEAL if self.item is None else ITEM_WORTH_APPEAL
        if may_ask_baseline and (self.blocks_a_pass or self.chance <= worth_appeal):
            return "ask baseline"
        if not self.blocks_a_pass:
            return "no worse"
        return "worse" if self.chance <= PROVED / self.rivals else "undecided"

    @property
    def _is_clean_split(self) -> bool:
        failures, tries, their_failures, their_tries = self.table
        baseline_is_clean = their_tries > 0 and not their_failures
        return self.item is not None and failures == tries and baseline_is_clean

    @property
    def _tolerated(self) -> float:
        return self.criterion.tolerated if self.item is None else 0

    @property
    def _looks_worse(self) -> bool:
        """Tells whether it is behind, and a rise that matters has not been ruled out."""
        if self.excess <= self._tolerated / 2 or (self.item is None and self.chance > SUSPECT):
            return False
        failures, tries, their_failures, their_tries = self.table
        usual = their_failures / their_tries if their_tries else 0
        rise = self.criterion.total_rise if self.item is None else self.criterion.item_rise
        feared = usual + (rise or 0) * (1 - usual)
        return 0 < feared < 1 and binomial_at_most(failures, tries, feared) > RULED_OUT

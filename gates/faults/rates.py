"""Decides whether scattered faults are more frequent on the candidate than on the baseline.

It is asked again after every reply, so each error rate here is that of one look.
benchmarks/faults.py measures them over whole runs.
"""

from dataclasses import dataclass
from typing import Literal

from gates.results import Status
from gates.stats.counts import binomial_at_most, fisher
from gates.stats.status import status_of

MAX_REPLIES = 500  # of the candidate's; no more are asked for to settle a rate
TOLERATED = 0.05  # the rate to rule out where the baseline has no fault
TOLERATED_FACTOR = 2  # on top of that, of the baseline's own odds
LEAST_FAULTS = 3  # a slip in the very first replies is no rate yet
WRONG_REJECTION = 0.004
SUSPECT = 0.02
WRONG_PASS = 0.005

# "open" may change with more replies. "unsettled" is not likely to.
Standing = Literal["worse", "unsettled", "open", "no worse"]


@dataclass(frozen=True)
class Rates:
    faulty: int
    replies: int
    baseline_faulty: int
    baseline_replies: int  # 0 without a baseline
    can_grow: bool = True  # more replies can be asked for

    @property
    def limit(self) -> float:
        """Returns the rate that a candidate with faults has to be shown to stay under."""
        clean = max(self.baseline_replies - self.baseline_faulty, 1)
        odds = TOLERATED / (1 - TOLERATED) + TOLERATED_FACTOR * self.baseline_faulty / clean
        return odds / (1 + odds)

    @property
    def standing(self) -> Standing:
        if not self.faulty:
            return "no worse"
        if self._is_worse(self.faulty, self.replies):
            return "worse"
        if not self.can_grow:  # so few replies could rule out no rate, even if all were clean
            suspect = self.faulty > 1 and self._chance(self.faulty, self.replies) <= SUSPECT
            return "unsettled" if suspect else "no worse"
        if self._is_under_limit(self.replies):
            return "no worse"
        if self.replies >= MAX_REPLIES:
            return "unsettled"
        at_this_rate = self.faulty * MAX_REPLIES // self.replies
        if self._is_under_limit(MAX_REPLIES) or self._is_worse(at_this_rate, MAX_REPLIES):
            return "open"
        return "unsettled"

    @property
    def status(self) -> Status:
        return status_of(worse=self.standing == "worse", cleared=self.standing == "no worse")

    def _is_worse(self, faulty: int, replies: int) -> bool:
        return faulty >= LEAST_FAULTS and self._chance(faulty, replies) <= WRONG_REJECTION

    def _chance(self, faulty: int, replies: int) -> float:
        """Returns the chance of so many faults from a model that is no worse."""
        if self.baseline_replies:
            return fisher(faulty, replies, self.baseline_faulty, self.baseline_replies)
        return 1 - binomial_at_most(faulty - 1, replies, TOLERATED)

    def _is_under_limit(self, replies: int) -> bool:
        return binomial_at_most(self.faulty, replies, self.limit) <= WRONG_PASS

"""Compares two models' scores on the same cases."""

import random
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import Self

from gates.results import Measurement, Status
from gates.stats.counts import rate_ruled_out
from gates.stats.status import status_of

LARGE_DROP = 3  # times the allowed one; a pass has to rule that out
LEAST_LARGE_DROP = 0.05  # or nothing could pass a limit of 0
RESAMPLES = 2000
MAX_RESAMPLED = 1000  # cases; beyond it the means are normal, and drawing them takes seconds


@dataclass(frozen=True)
class Scores:
    """Means over the cases that both sides have, each scored from 0 to 1."""

    baseline: float
    candidate: float
    change: tuple[float, float]  # 95% paired bootstrap interval of candidate less baseline

    @classmethod
    def paired(
        cls, candidate: Mapping[str, float], baseline: Mapping[str, float], sampled: bool = True
    ) -> Self | None:
        """Pairs the common cases. With `sampled`, they stand for others that were not asked."""
        if not (cases := sorted(candidate.keys() & baseline.keys())):
            return None
        changes = [candidate[case] - baseline[case] for case in cases]
        theirs, ours = (fmean(side[case] for case in cases) for side in (baseline, candidate))
        low, high = _interval(changes)
        if sampled:
            # Resampling cannot draw a kind of case that never came up, so a few cases that all
            # agree would give an interval of no width.
            low = min(low, ours - theirs - ours * rate_ruled_out(len(cases)))
        return cls(theirs, ours, (low, high))

    @property
    def comparison(self) -> str:
        low, high = self.change
        word = "indistinguishable from"
        if low > 0:
            word = "better than"
        elif high < 0:
            word = "worse than"
        return f"{word} the baseline's {self.baseline:.0%}"

    def within(self, max_drop: float) -> Status:
        """Holds the drop against its limit. One that chance could explain fails nothing."""
        over = self._is_over(max_drop)
        cleared = not (over or self.is_thin(max_drop))
        return status_of(worse=over and self.change[1] < 0, cleared=cleared)

    def is_thin(self, max_drop: float) -> bool:
        """Tells whether it is within the limit on evidence that leaves a large drop possible."""
        return not self._is_over(max_drop) and self.change[0] < -_large_drop(max_drop) - 1e-9

    def _is_over(self, max_drop: float) -> bool:
        return self.baseline - self.candidate > max_drop + 1e-9

    def refusal(self, max_drop: float) -> str:
        """Says why it does not pass, to follow a summary. It is empty for a pass."""
        if self.is_thin(max_drop):
            points = 100 * _large_drop(max_drop)
            return f"; too few cases to rule out a drop of {points:.3g} points"
        if self.within(max_drop) != "passed":
            return f"; a drop of {100 * max_drop:g} is the limit"
        return ""

    def measurement(self, name: str, max_drop: float) -> Measurement:
        low, high = self.change
        return Measurement(
            name=name,
            unit="points",
            better="higher",
            candidate=100 * (self.candidate - self.baseline),
            interval=(100 * low, 100 * high),
            limit=-100 * max_drop,
        )


def _large_drop(max_drop: float) -> float:
    return max(LARGE_DROP * max_drop, LEAST_LARGE_DROP)


def _interval(changes: list[float]) -> tuple[float, float]:
    if len(changes) > MAX_RESAMPLED:
        margin = 1.96 * pstdev(changes) / len(changes) ** 0.5
        return fmean(changes) - margin, fmean(changes) + margin
    dice = random.Random(0)  # the same samples must always give the same verdict
    means = sorted(fmean(dice.choices(changes, k=len(changes))) for _ in range(RESAMPLES))
    return means[RESAMPLES // 40], means[-RESAMPLES // 40 - 1]

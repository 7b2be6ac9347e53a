"""Exact tests on counts of failures."""

import math
from collections.abc import Iterable
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

NORMAL_VARIANCE = 50  # above it the normal curve is close, and the exact sum is slow


class Table(NamedTuple):
    """The two sides' tries at one item."""

    failures: int
    tries: int
    baseline_failures: int
    baseline_tries: int

    @property
    def varies(self) -> bool:
        """Tells whether both sides were asked, and some tries failed and some did not."""
        failures, tries = self.failures + self.baseline_failures, self.tries + self.baseline_tries
        return bool(self.tries and self.baseline_tries) and 0 < failures < tries


def chance_of_excess(tables: Iterable[Table]) -> float:
    """Returns the chance that an equal model gets so many of these items' failures.

    Each item keeps its own total, so items need not be equally hard. For one item this is Fisher's
    test, and for several the exact Mantel-Haenszel test. A tie counts half (the mid-p value).
    """
    varied = [table for table in tables if table.varies]
    seen, mean, variance = sum(table.failures for table in varied), 0.0, 0.0
    for failures, tries, their_failures, their_tries in varied:
        both, total = failures + their_failures, tries + their_tries
        mean += both * tries / total
        variance += tries * their_tries * both * (total - both) / (total**2 * (total - 1))
    if variance > NORMAL_VARIANCE:
        return NormalDist().cdf((mean - seen) / math.sqrt(variance))
    chances = [1.0]  # of each number of failures above the fewest possible
    for failures, tries, their_failures, their_tries in varied:
        fewest, shares = _splits(failures + their_failures, tries, their_tries)
        seen -= fewest
        summed = [0.0] * (len(chances) + len(shares) - 1)
        for more, share in enumerate(shares):
            for number, chance in enumerate(chances, more):
                summed[number] += chance * share
        chances = summed
    return chances[seen] / 2 + sum(chances[seen + 1 :])


def chance_of_clean_split(tries: int, baseline_tries: int) -> float:
    """Returns an equal model's greatest risk of failing every try, and the baseline none."""
    share = tries / (tries + baseline_tries)
    return share**tries * (1 - share) ** baseline_tries


def binomial_at_most(failures: int, tries: int, rate: float) -> float:
    """Returns the chance of this many failures or fewer, at a rate between 0 and 1."""
    return sum(
        math.exp(
            _log_comb(tries, seen) + seen * math.log(rate) + (tries - seen) * math.log1p(-rate)
        )
        for seen in range(min(failures, tries) + 1)
    )


def rate_ruled_out(clean: int) -> float:
    """Returns the rate of faults above which one would have shown, 95 times in 100."""
    return 1 - math.pow(0.05, 1 / clean)


@lru_cache(maxsize=4096)
def _splits(failures: int, tries: int, their_tries: int) -> tuple[int, tuple[float, ...]]:
    """Returns the fewest failures that one side can get, and each number's chance from there."""
    fewest, ways = max(failures - their_tries, 0), _log_comb(tries + their_tries, failures)
    return fewest, tuple(
        math.exp(_log_comb(tries, own) + _log_comb(their_tries, failures - own) - ways)
        for own in range(fewest, min(failures, tries) + 1)
    )


def _log_comb(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)

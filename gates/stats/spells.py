"""Tells an engine's steady speed from its slow spells. A host only ever slows an engine."""

import math
from collections.abc import Sequence

LEAST_STEADY = 3
# Between logarithms. A dip under the least is averaged in, since leaving out ordinary noise
# from one start and not from the next would magnify it.
LEAST_SLOWING, MOST_SLOWING = 0.15, 0.25
SPREADS = 12  # times the range of the best samples, which shows how much this start wavers


def steady(values: Sequence[float], higher_is_better: bool) -> list[float]:
    """Returns one start's positive values without those of slow spells, the best first."""
    best_first = sorted(values, reverse=higher_is_better)
    if len(values) <= LEAST_STEADY:
        return best_first
    best, level, third, *others = map(math.log, best_first)
    room = min(max(SPREADS * abs(best - third), LEAST_SLOWING), MOST_SLOWING)
    return best_first[: LEAST_STEADY + sum(abs(each - level) <= room for each in others)]

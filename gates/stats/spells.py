"""Tells an engine's steady speed from its slow spells. A host only ever slows an engine."""

import math
from collections.abc import Sequence
from statistics import median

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
    logs = [math.log(value) for value in best_first]
    level = median(logs[: max(math.ceil(len(logs) / 2), LEAST_STEADY)])
    room = min(max(SPREADS * abs(logs[0] - logs[LEAST_STEADY - 1]), LEAST_SLOWING), MOST_SLOWING)
    sign = 1 if higher_is_better else -1
    return best_first[: max(sum(sign * (level - each) <= room for each in logs), LEAST_STEADY)]

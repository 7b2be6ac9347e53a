"""Tells an engine's steady speed from its slow spells. A host only ever slows an engine."""

import math
from collections.abc import Sequence
from statistics import median

LEAST_STEADY = 3
LEAST_SLOWING = 0.06  # of the steady speed; a smaller dip is ordinary noise
SPREADS = 8  # median deviations of the better half; about two standard deviations of normal noise


def steady(values: Sequence[float], higher_is_better: bool) -> list[float]:
    """Returns one start's positive values without those of slow spells, the best first."""
    best_first = sorted(values, reverse=higher_is_better)
    if len(values) <= LEAST_STEADY:
        return best_first
    logs = [math.log(value) for value in best_first]
    better = logs[: max(math.ceil(len(logs) / 2), LEAST_STEADY)]
    level = median(better)
    room = max(LEAST_SLOWING, SPREADS * median(abs(each - level) for each in better))
    near = sum(abs(each - level) <= room for each in logs[LEAST_STEADY:])
    return best_first[: LEAST_STEADY + near]

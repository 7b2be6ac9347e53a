"""A timed gate's measures, and their readings grouped by the engine's starts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from gates.results import Sample
from gates.stats.ratios import Boots
from gates.stats.spells import steady

MIN_SAMPLES = 3
TINY = 1e-9  # stands for a value of 0, which has no logarithm


class Reading(Sample):
    """One round: a value for each measure that it could take."""

    identifiers = Sample.identifiers | {"too_long", "occasion"}

    values: dict[str, float] = {}
    contention: float | None = None  # the share of its time that the engine waited for a CPU
    throttled: bool = False  # a GPU was slowed by heat
    too_long: list[str] = []  # measures that this engine's context has no room for
    boot: float = 0
    stale: bool = False  # of an earlier occasion, so no new sample is compared with it
    # The run in which both sides were timed. A host's speed changes, so each is compared apart.
    occasion: str | None = Field(None, exclude_if=lambda occasion: occasion is None)


@dataclass(frozen=True)
class Measure:
    name: str
    unit: str
    better: Literal["higher", "lower"]
    ratio_limit: float | None = None
    limit: float | None = None
    optional: bool = False  # an engine may not show it, and it then decides nothing

    @property
    def decides(self) -> bool:
        return self.ratio_limit is not None or self.limit is not None


def by_boot(name: str, readings: Sequence[Reading], stale: bool = False) -> list[list[float]]:
    boots = defaultdict(list)
    for reading in readings:
        if name in reading.values and (stale or not reading.stale):
            boots[reading.occasion, reading.boot].append(reading.values[name])
    return list(boots.values())


def steady_boots(measure: Measure, readings: Sequence[Reading], stale: bool = False) -> Boots:
    """Returns each start's values, without its slow spells."""
    return [
        steady([max(value, TINY) for value in boot], measure.better == "higher")
        for boot in by_boot(measure.name, readings, stale)
    ]


def enough(name: str, readings: Sequence[Reading]) -> bool:
    return sum(map(len, by_boot(name, readings))) >= MIN_SAMPLES


def slow_samples(measure: Measure, readings: Sequence[Reading]) -> list[float]:
    """Returns the values that were taken in slow spells."""
    found = []
    for boot, kept in zip(
        by_boot(measure.name, readings), steady_boots(measure, readings), strict=True
    ):
        found += sorted(boot, reverse=measure.better == "higher")[len(kept) :]
    return found


def is_mostly_slow(measure: Measure, ours: Sequence[Reading], theirs: Sequence[Reading]) -> bool:
    """Tells whether slow spells are the candidate's usual state, and not the baseline's."""
    own, others = (
        len(slow_samples(measure, side)) / sum(map(len, by_boot(measure.name, side)))
        for side in (ours, theirs)
    )
    return own > max(0.5, 2 * others)

"""One measure of a timed gate, held against its limits."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from gates.common.units import figure
from gates.results import Measurement, Sample, Status
from gates.stats.ratios import Estimate, learn_boot_noise, level_of, ratio_of
from gates.stats.status import status_of

MIN_SAMPLES = 3

# From the worst to the best. The two in the middle may still change with more samples.
Standing = Literal["beyond", "probably beyond", "probably within", "within"]
ORDER: tuple[Standing, ...] = ("beyond", "probably beyond", "probably within", "within")


class Reading(Sample):
    """One round: a value for each measure that it could take."""

    identifiers = Sample.identifiers | {"too_long"}

    values: dict[str, float] = {}
    contention: float | None = None  # the share of its time that the engine waited for a CPU
    throttled: bool = False  # a GPU was slowed by heat
    too_long: list[str] = []  # measures that this engine's context has no room for
    boot: float = 0
    stale: bool = False  # too old to compare with, but it still tells how much boots differ


@dataclass(frozen=True)
class Measure:
    name: str
    unit: str
    better: Literal["higher", "lower"]
    ratio_limit: float | None = None
    limit: float | None = None

    @property
    def decides(self) -> bool:
        return self.ratio_limit is not None or self.limit is not None


@dataclass
class Comparison:
    measurement: Measurement
    standing: Standing
    summary: str

    @property
    def status(self) -> Status:
        worse = self.standing in ("beyond", "probably beyond")
        return status_of(worse=worse, cleared=self.standing == "within")

    @property
    def is_settled(self) -> bool:
        """Tells whether its whole interval is on one side of the limit."""
        return self.standing in ("beyond", "within")


def by_boot(name: str, readings: Sequence[Reading], stale: bool = False) -> list[list[float]]:
    boots = defaultdict(list)
    for reading in readings:
        if name in reading.values and (stale or not reading.stale):
            boots[reading.boot].append(reading.values[name])
    return list(boots.values())


def enough(name: str, readings: Sequence[Reading]) -> bool:
    return sum(map(len, by_boot(name, readings))) >= MIN_SAMPLES


def compare(
    measure: Measure, candidate: Sequence[Reading], baseline: Sequence[Reading], noise: float | None
) -> Comparison:
    ours, theirs = by_boot(measure.name, candidate), by_boot(measure.name, baseline)
    shown = Measurement(
        name=measure.name, unit=measure.unit, better=measure.better, limit=measure.limit
    )
    if min(value for boot in (*ours, *theirs) for value in boot) <= 0:  # it has no ratio
        shown.candidate = fmean(value for boot in ours for value in boot)
        shown.baseline = fmean(value for boot in theirs for value in boot) if theirs else None
        ours, theirs = (
            [[max(value, 1e-9) for value in boot] for boot in side] for side in (ours, theirs)
        )
        if not measure.decides:
            return Comparison(shown, "within", "")
    history = [
        [max(value, 1e-9) for value in boot] for boot in by_boot(measure.name, baseline, True)
    ]
    shown.boot_noise = learn_boot_noise(history) if noise is None else noise
    level = level_of(ours, shown.boot_noise)
    shown.candidate, shown.interval = level.value, (level.low, level.high)
    summary = f"{measure.name} is {figure(level.value)} {measure.unit}"
    standings = [(_stand(level, measure.limit, measure.better), measure.limit, measure.unit)]
    if enough(measure.name, baseline):
        ratio = ratio_of(ours, theirs, shown.boot_noise)
        shown.baseline, shown.ratio = level.value / ratio.value, ratio.value
        shown.interval, shown.limit = (ratio.low, ratio.high), measure.ratio_limit
        shown.absolute_limit = measure.limit
        summary += f", {ratio.value:.3f} of the baseline"
        standing = _stand(ratio, measure.ratio_limit, measure.better)
        standings.append((standing, measure.ratio_limit, ""))
    standing, limit, unit = min(standings, key=lambda each: ORDER.index(each[0]))
    side = "under" if measure.better == "higher" else "over"
    phrases = {
        "beyond": side,
        "probably beyond": "not shown to meet",
        "probably within": "within the noise of",
    }
    if standing in phrases:
        summary += f", {phrases[standing]} the limit of {limit:g} {unit}".rstrip()
    comparison = Comparison(shown, standing, summary.replace(" %", "%"))
    shown.status = comparison.status if measure.decides else None
    return comparison


def _stand(estimate: Estimate, limit: float | None, better: str) -> Standing:
    if limit is None:
        return "within"
    ends = (estimate.low, estimate.value, estimate.high)
    return ORDER[sum(end >= limit if better == "higher" else end <= limit for end in ends)]

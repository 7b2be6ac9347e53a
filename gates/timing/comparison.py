"""One measure of a timed gate, held against its limits."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, get_args

from pydantic import Field

from gates.common.units import figure
from gates.results import Measurement, Sample, Status
from gates.stats.ratios import (
    Boots,
    Estimate,
    are_apart,
    is_proved,
    learn_boot_noise,
    level_of,
    ratio_of,
    ratios_are_apart,
)
from gates.stats.spells import steady
from gates.stats.status import status_of

MIN_SAMPLES = 3
MOST_BETWEEN_BOOTS = 0.12  # a start that is further from the usual level had another host
MOST_WANDER = 0.3  # within one run; a larger step had a cause of its own
NARROW_BOOTS = 2  # a result is narrow if this many times the boot noise could undo it
TINY = 1e-9  # stands for a value of 0, which has no logarithm

# From the worst to the best. Those in the middle may still change with more samples.
Standing = Literal["beyond", "probably beyond", "unproved loss", "probably within", "within"]
ORDER: tuple[Standing, ...] = get_args(Standing)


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

    def leave_undecided(self, standing: Standing, summary: str) -> None:
        self.standing, self.summary, self.measurement.status = standing, summary, "inconclusive"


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


def compare(
    measure: Measure, candidate: Sequence[Reading], baseline: Sequence[Reading], noise: float | None
) -> Comparison:
    """Compares the latest occasion's samples, together with earlier ones that agree with them."""
    latest = [each for each in candidate if each.occasion == candidate[-1].occasion]
    own, others = by_boot(measure.name, latest), by_boot(measure.name, baseline)
    if not measure.decides and min(value for boot in (*own, *others) for value in boot) <= 0:
        shown = Measurement(name=measure.name, unit=measure.unit, better=measure.better)
        shown.candidate = fmean(value for boot in own for value in boot)  # it has no ratio
        shown.baseline = fmean(value for boot in others for value in boot) if others else None
        return Comparison(shown, "within", "")
    is_noise_stated = noise is not None
    if noise is None:
        noise = learn_boot_noise(_usual_boots(measure, baseline))
    ours = steady_boots(measure, latest)
    if not enough(measure.name, baseline):
        return _hold_to_limits(measure, ours, [], noise)
    theirs = steady_boots(measure, baseline)
    pairs = [(ours, theirs)]
    earlier = _earlier_pairs(measure, candidate, baseline, noise)
    pairs += [each for each in earlier if not ratios_are_apart(each, (ours, theirs), noise)]
    comparison = _hold_to_limits(measure, ours, pairs, noise)
    if comparison.standing == "within" and _is_mostly_slow(measure, latest, baseline):
        whole = [[max(value, TINY) for value in boot] for boot in own]
        if _hold_to_limits(measure, whole, [(whole, theirs)], noise).standing != "within":
            summary = f"{comparison.summary}, but only in a minority of its samples"
            comparison.leave_undecided("probably within", summary)
    # Without an occasion the sides were timed in turns, or the host's speed does not matter.
    if occasion := latest[0].occasion:
        now = steady_boots(measure, [each for each in baseline if each.occasion == occasion])
        if _has_drifted(now, noise):
            _allow_for_drift(comparison, measure, ours, now, noise)
        if comparison.status == "failed" and not is_noise_stated:
            _require_proof(comparison, measure, pairs, _wandering_boots(measure, baseline))
    return comparison


def _allow_for_drift(
    comparison: Comparison, measure: Measure, ours: Boots, around: Boots, noise: float
) -> None:
    """Holds the candidate against the baseline's timings before and after it, one by one."""
    each_alone = [_hold_to_limits(measure, ours, [(ours, [boot])], noise) for boot in around]
    ends = [end for each in each_alone for end in each.measurement.interval or ()]
    comparison.measurement.interval = min(ends), max(ends)
    if len({each.status for each in (comparison, *each_alone)}) > 1:
        before, after = (figure(level_of([boot], noise).value) for boot in around[:2])
        summary = (
            f"the host's speed changed: {measure.name} is "
            f"{figure(level_of(ours, noise).value)} {measure.unit}, and the baseline's was "
            f"{before} before the trial and {after} after it"
        )
        comparison.leave_undecided("probably within", summary)


def _require_proof(
    failure: Comparison, measure: Measure, pairs: Sequence[tuple[Boots, Boots]], history: Boots
) -> None:
    """Leaves a loss undecided if a slow start could explain it."""
    requires_gain = _stand(Estimate(1, 1, 1), measure.ratio_limit, measure.better) != "within"
    shown = failure.measurement
    alone = _hold_to_limits(measure, pairs[0][0], [], shown.boot_noise or 0)
    if not (requires_gain or alone.status == "failed" or is_proved(pairs, history)):
        summary = (
            f"{measure.name} is {figure(shown.candidate or 0)} {measure.unit}, {shown.ratio:.3f} "
            f"of the baseline, {_side(measure)} the limit of {shown.limit:g}, "
            "but noise could explain that much"
        )
        failure.leave_undecided("unproved loss", summary.replace(" %", "%"))


def is_first_timing(measure: Measure, baseline: Sequence[Reading]) -> bool:
    """Tells whether canaries have timed the baseline only once, perhaps on a slow host."""
    of_canaries = [each for each in baseline if each.occasion]
    return len(by_boot(measure.name, of_canaries, stale=True)) == 1


def is_slower_than_before(measure: Measure, baseline: Sequence[Reading]) -> bool:
    """Tells whether the baseline was much slower on this occasion than on some earlier one."""
    now = steady_boots(measure, baseline)
    before = steady_boots(measure, [each for each in baseline if each.stale], stale=True)
    if not (now and before):
        return False
    noise = learn_boot_noise(_usual_boots(measure, baseline))
    sign = 1 if measure.better == "higher" else -1
    best = max(before, key=lambda boot: sign * fmean(boot))
    is_slower = sign * (level_of(now, noise).value - fmean(best)) < 0
    return is_slower and are_apart(now, [best], noise)


def slow_samples(measure: Measure, readings: Sequence[Reading]) -> list[float]:
    """Returns the values that were taken in slow spells."""
    found = []
    for boot, kept in zip(
        by_boot(measure.name, readings), steady_boots(measure, readings), strict=True
    ):
        found += sorted(boot, reverse=measure.better == "higher")[len(kept) :]
    return found


def _is_mostly_slow(measure: Measure, ours: Sequence[Reading], theirs: Sequence[Reading]) -> bool:
    """Tells whether slow spells are the candidate's usual state, and not the baseline's."""
    own, others = (
        len(slow_samples(measure, side)) / sum(map(len, by_boot(measure.name, side)))
        for side in (ours, theirs)
    )
    return own > max(0.5, 2 * others)


def _usual_boots(
    measure: Measure, baseline: Sequence[Reading], reach: float = MOST_BETWEEN_BOOTS
) -> Boots:
    """Returns the baseline's starts, without those that a slowed host explains."""
    boots, higher = steady_boots(measure, baseline, stale=True), measure.better == "higher"
    if not boots:
        return []
    usual = sorted(map(fmean, boots), reverse=higher)[len(boots) // 4]
    return [each for each in boots if abs(fmean(each) / usual - 1) <= reach]


def _wandering_boots(measure: Measure, baseline: Sequence[Reading]) -> Boots:
    """Returns the usual starts, and any others from their runs: a run's timings show the wander."""
    usual, near = _usual_boots(measure, baseline), _usual_boots(measure, baseline, MOST_WANDER)
    found = list[Sequence[float]]()
    for occasion in dict.fromkeys(each.occasion for each in baseline):
        of_run = _boots_of_run(measure, baseline, occasion)
        if any(each in usual for each in of_run):
            found += [each for each in of_run if each in near]
    return found


def _boots_of_run(measure: Measure, readings: Sequence[Reading], occasion: str | None) -> Boots:
    of_run = [each for each in readings if each.occasion == occasion]
    return steady_boots(measure, of_run, stale=True)


def _has_drifted(boots: Boots, noise: float) -> bool:
    return len(boots) > 1 and are_apart(boots[:1], boots[1:], noise)


def _earlier_pairs(
    measure: Measure, candidate: Sequence[Reading], baseline: Sequence[Reading], noise: float
) -> Iterator[tuple[Boots, Boots]]:
    """Yields both sides' boots from each earlier attempt during which the host kept its speed."""
    for occasion in dict.fromkeys(each.occasion for each in candidate):
        if occasion and occasion != candidate[-1].occasion:
            ours, theirs = (_boots_of_run(measure, e, occasion) for e in (candidate, baseline))
            has_samples = min(sum(map(len, ours)), sum(map(len, theirs))) >= MIN_SAMPLES
            if has_samples and not _has_drifted(theirs, noise):
                yield ours, theirs


def _hold_to_limits(
    measure: Measure, ours: Boots, pairs: Sequence[tuple[Boots, Boots]], noise: float
) -> Comparison:
    level = level_of(ours, noise)
    value = 0 if math.isclose(level.value, TINY) else level.value
    shown = Measurement(
        name=measure.name,
        unit=measure.unit,
        better=measure.better,
        candidate=value,
        interval=(level.low, level.high),
        limit=measure.limit,
        boot_noise=noise,
    )
    summary = f"{measure.name} is {figure(value)} {measure.unit}"
    standings = [(_stand(level, measure.limit, measure.better), measure.limit, measure.unit)]
    if pairs:
        ratio = ratio_of(pairs, noise)
        shown.baseline, shown.ratio = level.value / ratio.value, ratio.value
        shown.interval, shown.limit = (ratio.low, ratio.high), measure.ratio_limit
        shown.absolute_limit = measure.limit
        summary += f", {ratio.value:.3f} of the baseline"
        standing = _stand(ratio, measure.ratio_limit, measure.better)
        standings.append((standing, measure.ratio_limit, ""))
    standing, limit, unit = min(standings, key=lambda each: ORDER.index(each[0]))
    phrases = {
        "beyond": _side(measure),
        "probably beyond": "not shown to meet",
        "probably within": "within the noise of",
    }
    if standing in phrases:
        summary += f", {phrases[standing]} the limit of {limit:g} {unit}".rstrip()
    comparison = Comparison(shown, standing, summary.replace(" %", "%"))
    shown.status = comparison.status if measure.decides else None
    return comparison


def is_clear_of(measurement: Measurement, level: float) -> bool:
    """Tells whether a ratio would still be on one side of `level` after a fast or a slow start."""
    low, high = measurement.interval or (level, level)
    return max(low / level - 1, 1 - high / level) > NARROW_BOOTS * (measurement.boot_noise or 0)


def _side(measure: Measure) -> str:
    return "under" if measure.better == "higher" else "over"


def _stand(estimate: Estimate, limit: float | None, better: str) -> Standing:
    if limit is None:
        return "within"
    ends = (estimate.low, estimate.value, estimate.high)
    standings: list[Standing] = ["beyond", "probably beyond", "probably within", "within"]
    return standings[sum(end >= limit if better == "higher" else end <= limit for end in ends)]

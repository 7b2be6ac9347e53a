"""One measure of a timed gate, held against its limits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, get_args

from gates.common.units import figure, listing
from gates.results import Measurement, Status
from gates.stats.ratios import (
    Boots,
    Estimate,
    is_proved,
    learn_boot_noise,
    level_of,
    ratio_of,
    ratios_are_apart,
)
from gates.stats.status import status_of
from gates.timing.history import (
    earlier_pairs,
    earlier_runs,
    has_drifted,
    usual_boots,
    wandering_boots,
)
from gates.timing.readings import (
    TINY,
    Measure,
    Reading,
    by_boot,
    enough,
    is_mostly_slow,
    steady_boots,
)

NARROW_BOOTS = 2  # a result is narrow if this many times the boot noise could undo it
RECURRING_RUNS = 2  # a host that slowed the baseline in so many runs may have slowed the candidate

# From the worst to the best. Those in the middle may still change with more samples.
Standing = Literal["beyond", "probably beyond", "unproved loss", "probably within", "within"]
ORDER: tuple[Standing, ...] = get_args(Standing)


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
        noise = learn_boot_noise(usual_boots(measure, baseline))
    ours = steady_boots(measure, latest)
    if not enough(measure.name, baseline):
        return _hold_to_limits(measure, ours, [], noise)
    theirs = steady_boots(measure, baseline)
    pairs = [(ours, theirs)]
    earlier = earlier_pairs(measure, candidate, baseline, noise)
    pairs += [each for each in earlier if not ratios_are_apart(each, (ours, theirs), noise)]
    comparison = _hold_to_limits(measure, ours, pairs, noise)
    if comparison.standing == "within" and is_mostly_slow(measure, latest, baseline):
        whole = [[max(value, TINY) for value in boot] for boot in own]
        if _hold_to_limits(measure, whole, [(whole, theirs)], noise).standing != "within":
            summary = f"{comparison.summary}, but only in a minority of its samples"
            comparison.leave_undecided("probably within", summary)
    # Without an occasion the sides were timed in turns, or the host's speed does not matter.
    occasion = latest[0].occasion
    now = steady_boots(measure, [e for e in baseline if occasion and e.occasion == occasion])
    if has_drifted(now, noise):
        _allow_for_drift(comparison, measure, ours, now, noise)
    if comparison.status != "failed" or not _rests_on_a_loss(measure, ours, noise):
        return comparison
    doubt = "noise could explain that much"
    if is_noise_stated or not occasion:
        is_shown = comparison.is_settled or is_clear_of(comparison.measurement, 1)
    elif now and len(slow := _runs_as_slow(measure, ours, now, baseline, noise)) >= RECURRING_RUNS:
        is_shown, doubt = False, f"the baseline was as slow in the runs {listing(slow)}"
    elif now:
        is_shown = is_proved(pairs, wandering_boots(measure, baseline))
    else:  # a check has only stored timings, so no retry could outweigh a past wander
        each_alone = _against_each(measure, ours, wandering_boots(measure, baseline), noise)
        misses_all = all(each.status == "failed" for each in each_alone)
        is_shown = misses_all and is_proved(pairs, usual_boots(measure, baseline))
    if not is_shown:
        loss = _describe_loss(measure, comparison.measurement)
        comparison.leave_undecided("unproved loss", f"{loss}, but {doubt}")
    return comparison


def _allow_for_drift(
    comparison: Comparison, measure: Measure, ours: Boots, around: Boots, noise: float
) -> None:
    """Holds the candidate against the baseline's timings before and after it, one by one."""
    each_alone = _against_each(measure, ours, around, noise)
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


def _against_each(measure: Measure, ours: Boots, theirs: Boots, noise: float) -> list[Comparison]:
    return [_hold_to_limits(measure, ours, [(ours, [boot])], noise) for boot in theirs]


def _runs_as_slow(
    measure: Measure, ours: Boots, now: Boots, baseline: Sequence[Reading], noise: float
) -> list[str]:
    """Names the earlier runs in which the baseline had a loss like the candidate's, or worse."""

    def misses(boots: Boots, against: Boots) -> bool:
        return _hold_to_limits(measure, boots, [(boots, against)], noise).status == "failed"

    return [
        run or "(unnamed)"
        for run, boots in earlier_runs(measure, baseline).items()
        if any(misses([boot], now) and not misses(ours, [boot]) for boot in boots)
    ]


def _rests_on_a_loss(measure: Measure, ours: Boots, noise: float) -> bool:
    """Tells whether a failure is owed to no absolute limit, and to no required gain."""
    equal_meets_it = _stand(Estimate(1, 1, 1), measure.ratio_limit, measure.better) == "within"
    return equal_meets_it and _hold_to_limits(measure, ours, [], noise).status != "failed"


def _describe_loss(measure: Measure, shown: Measurement) -> str:
    summary = (
        f"{measure.name} is {figure(shown.candidate or 0)} {measure.unit}, {shown.ratio:.3f} "
        f"of the baseline, {_side(measure)} the limit of {shown.limit:g}"
    )
    return summary.replace(" %", "%")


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

"""What a baseline's starts, in this run and in earlier ones, show about its host."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from gates.stats.ratios import Boots, are_apart, learn_boot_noise, level_of
from gates.timing.readings import MIN_SAMPLES, Measure, Reading, by_boot, steady_boots

MOST_BETWEEN_BOOTS = 0.12  # a start that is further from the usual level had another host
MOST_WANDER = 0.3  # within one run; a larger step had a cause of its own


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
    noise = learn_boot_noise(usual_boots(measure, baseline))
    sign = 1 if measure.better == "higher" else -1
    best = max(before, key=lambda boot: sign * fmean(boot))
    is_slower = sign * (level_of(now, noise).value - fmean(best)) < 0
    return is_slower and are_apart(now, [best], noise)


def usual_boots(
    measure: Measure, baseline: Sequence[Reading], reach: float = MOST_BETWEEN_BOOTS
) -> Boots:
    """Returns the baseline's starts, without those that a slowed host explains."""
    boots, higher = steady_boots(measure, baseline, stale=True), measure.better == "higher"
    if not boots:
        return []
    usual = sorted(map(fmean, boots), reverse=higher)[len(boots) // 4]
    return [each for each in boots if abs(fmean(each) / usual - 1) <= reach]


def wandering_boots(measure: Measure, baseline: Sequence[Reading]) -> Boots:
    """Returns the usual starts, and any others from their runs: a run's timings show the wander."""
    usual, near = usual_boots(measure, baseline), usual_boots(measure, baseline, MOST_WANDER)
    found = list[Sequence[float]]()
    for occasion in dict.fromkeys(each.occasion for each in baseline):
        of_run = _boots_of_run(measure, baseline, occasion)
        if any(each in usual for each in of_run):
            found += [each for each in of_run if each in near]
    return found


def earlier_runs(measure: Measure, baseline: Sequence[Reading]) -> dict[str | None, Boots]:
    occasions = dict.fromkeys(each.occasion for each in baseline if each.stale)
    return {occasion: _boots_of_run(measure, baseline, occasion) for occasion in occasions}


def _boots_of_run(measure: Measure, readings: Sequence[Reading], occasion: str | None) -> Boots:
    of_run = [each for each in readings if each.occasion == occasion]
    return steady_boots(measure, of_run, stale=True)


def has_drifted(boots: Boots, noise: float) -> bool:
    return len(boots) > 1 and are_apart(boots[:1], boots[1:], noise)


def earlier_pairs(
    measure: Measure, candidate: Sequence[Reading], baseline: Sequence[Reading], noise: float
) -> Iterator[tuple[Boots, Boots]]:
    """Yields both sides' boots from each earlier attempt during which the host kept its speed."""
    for occasion in dict.fromkeys(each.occasion for each in candidate):
        if occasion and occasion != candidate[-1].occasion:
            ours, theirs = (_boots_of_run(measure, e, occasion) for e in (candidate, baseline))
            has_samples = min(sum(map(len, ours)), sum(map(len, theirs))) >= MIN_SAMPLES
            if has_samples and not has_drifted(theirs, noise):
                yield ours, theirs

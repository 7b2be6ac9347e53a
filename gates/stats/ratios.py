"""Intervals for speeds and their ratios, which allow for the noise between an engine's starts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, variance

# Each side's error rate at one look. Looks share their samples and all of the boot noise,
# so repeating them adds little; benchmarks/verdicts.py measures the rate over all looks.
ALPHA = 0.05
# So strict, because a few starts that happen to agree hide a host that wanders.
PROOF_ALPHA = 0.0015
USUAL_BOOT_NOISE = 0.02
LEAST_BOOT_NOISE = 0.01
APART = 3  # standard errors; levels that differ by more were taken under other conditions
PRIOR_BOOTS = 4  # how many of a lane's own boots it takes to outweigh the usual figure

Boots = Sequence[Sequence[float]]  # positive values, grouped by the start that they came from


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class _Level:
    """The logarithm of one side's true value."""

    mean: float
    error: float  # its variance
    doubt: float  # Welch's term, for the part of that which is itself estimated


def ratio_of(pairs: Sequence[tuple[Boots, Boots]], boot_noise: float) -> Estimate:
    """Returns Welch's interval for the ratio of geometric means, widened by the boots.

    Each pair holds a candidate's and a baseline's boots from one occasion.
    """
    return _estimate(_pooled(pairs, boot_noise))


def is_proved(pairs: Sequence[tuple[Boots, Boots]], history: Boots) -> bool:
    """Tells whether the sides differ, when the boot noise is known only from `history`.

    Many rounds add no degrees of freedom, since a host that wanders slows them together.
    """
    level, freedom = _pooled(pairs, learn_boot_noise(history)), PRIOR_BOOTS + len(history) - 1
    return abs(level.mean) > _student_quantile(1 - PROOF_ALPHA, freedom) * math.sqrt(level.error)


def are_apart(one: Boots, other: Boots, boot_noise: float) -> bool:
    """Tells whether two levels differ by more than their noise can explain."""
    difference = _difference(one, other, boot_noise)
    return abs(difference.mean) > APART * math.sqrt(difference.error)


def ratios_are_apart(one: tuple[Boots, Boots], other: tuple[Boots, Boots], noise: float) -> bool:
    first, second = _difference(*one, noise), _difference(*other, noise)
    return abs(first.mean - second.mean) > APART * math.sqrt(first.error + second.error)


def sampling_error(values: Sequence[float]) -> float:
    """Returns the standard error of one boot's level, as a share of it."""
    return math.sqrt(_level([values], 0).error)


def level_of(boots: Boots, boot_noise: float) -> Estimate:
    return _estimate(_level(boots, boot_noise))


def learn_boot_noise(boots: Boots) -> float:
    """Estimates how much one recipe's starts differ, beyond their samples' own noise."""
    logs = [[math.log(value) for value in boot] for boot in boots if len(boot) > 1]
    if len(logs) < 2:
        return USUAL_BOOT_NOISE
    seen = variance(map(fmean, logs)) - fmean(variance(boot) / len(boot) for boot in logs)
    weights = (PRIOR_BOOTS, len(logs) - 1)
    return max(LEAST_BOOT_NOISE, math.sqrt(fmean((USUAL_BOOT_NOISE**2, max(seen, 0)), weights)))


def _pooled(pairs: Sequence[tuple[Boots, Boots]], boot_noise: float) -> _Level:
    differences = [_difference(*pair, boot_noise) for pair in pairs]
    weights = [1 / each.error for each in differences]
    total = sum(weights)
    doubt = sum((w / total) ** 4 * each.doubt for w, each in zip(weights, differences, strict=True))
    return _Level(fmean([each.mean for each in differences], weights), 1 / total, doubt)


def _difference(candidate: Boots, baseline: Boots, boot_noise: float) -> _Level:
    ours, theirs = _level(candidate, boot_noise), _level(baseline, boot_noise)
    return _Level(ours.mean - theirs.mean, ours.error + theirs.error, ours.doubt + theirs.doubt)


def _level(boots: Boots, boot_noise: float) -> _Level:
    logs = [[math.log(value) for value in boot] for boot in boots]
    means, freedom = list(map(fmean, logs)), max(1, sum(len(boot) - 1 for boot in logs))
    squares = sum((x - mean) ** 2 for boot, mean in zip(logs, means, strict=True) for x in boot)
    sampling = [squares / freedom / len(boot) for boot in logs]
    weights = [1 / (boot_noise**2 + each + 1e-12) for each in sampling]
    total = sum(weights)
    estimated = sum((w / total) ** 2 * each for w, each in zip(weights, sampling, strict=True))
    return _Level(fmean(means, weights), 1 / total, estimated**2 / freedom)


def _estimate(level: _Level) -> Estimate:
    freedom = level.error**2 / level.doubt if level.doubt else math.inf
    margin = _student_quantile(1 - ALPHA, max(freedom, 1)) * math.sqrt(level.error)
    return Estimate(*(math.exp(level.mean + step) for step in (0, -margin, margin)))


def _student_quantile(probability: float, freedom: float) -> float:
    """Approximates it by Cornish-Fisher, within 1% at the levels and degrees of freedom in use."""
    z = NormalDist().inv_cdf(probability)
    terms = [
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    ]
    return z + sum(term * (1 / freedom) ** power for power, term in enumerate(terms, 1))

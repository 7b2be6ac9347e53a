"""Exact tests on counts of failures."""

import math


def sign_test(losses: int, wins: int) -> float:
    """Returns the chance of this many losses or more between two sides that are equal."""
    pairs = losses + wins
    return sum(math.comb(pairs, k) for k in range(losses, pairs + 1)) / (1 << pairs)


def fisher(failures: int, tries: int, other_failures: int, other_tries: int) -> float:
    """Returns the chance that so many of all the failures fall to one of two equal models."""
    total = failures + other_failures
    ways = sum(
        math.comb(tries, own) * math.comb(other_tries, total - own)
        for own in range(failures, total + 1)
    )
    return ways / math.comb(tries + other_tries, total)


def binomial_at_most(failures: int, tries: int, rate: float) -> float:
    """Returns the chance of this many failures or fewer, at a rate between 0 and 1."""
    return sum(
        math.exp(
            math.log(math.comb(tries, seen))
            + seen * math.log(rate)
            + (tries - seen) * math.log1p(-rate)
        )
        for seen in range(min(failures, tries) + 1)
    )


def rate_ruled_out(clean: int) -> float:
    """Returns the rate of faults above which one would have shown, 95 times in 100."""
    return 1 - math.pow(0.05, 1 / clean)

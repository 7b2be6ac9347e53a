"""How far one distribution of the next token lies from another, from the top tokens of each."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

LEAST_REST = 1e-4  # of the probability, for all the tokens that are not listed
LARGEST = 3.0  # that one position counts for, so that it cannot outweigh all the others


def divergence(reference: Mapping[str, float], other: Mapping[str, float]) -> float:
    """Returns the KL divergence in nats, with the tokens that `reference` omits as one bucket.

    A token that `other` omits is no likelier there than its last, so the result errs low.
    """
    last = min(other.values())
    pairs = [
        (math.exp(logprob), math.exp(other.get(token, min(logprob, last))))
        for token, logprob in reference.items()
    ]
    ours, theirs = (max(1 - sum(side), LEAST_REST) for side in zip(*pairs, strict=True))
    total = sum(p * math.log(p / max(q, 1e-12)) for p, q in [*pairs, (ours, theirs)] if p)
    return min(max(total, 0), LARGEST)


def mean_of(prompts: Sequence[Sequence[float]]) -> float:
    """Returns the mean over the positions of all the prompts."""
    values = [value for positions in prompts for value in positions]
    return fmean(values) if values else 0


def least_mean_of(prompts: Sequence[Sequence[float]]) -> float:
    """Returns the least mean that leaving out one prompt gives, so that one proves nothing."""
    return min(mean_of([*prompts[:at], *prompts[at + 1 :]]) for at in range(len(prompts)))

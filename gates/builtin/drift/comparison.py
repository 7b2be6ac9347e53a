"""Compares two engines' logprobs, and words what that shows."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from gates.builtin.drift.continuations import Continuation
from gates.builtin.drift.sample import Logprobs, far_from
from gates.results import Finding, Measurement
from gates.stats.divergence import least_mean_of, mean_of

UNIT = "nats"
WORST_SHOWN = 5
TOKENS_SHOWN = 3
# The same model lies this near. Weights rounded to 6 bits gave 0.06, and an FP8 cache 0.03.
NEAR, NEAR_FLOORS, NEAR_AT_MOST = 0.004, 2, 0.03


@dataclass(frozen=True)
class Distance:
    """How far the candidate lies from the baseline, on the short prompts or on the deep ones."""

    where: str
    ours: Mapping[str, Continuation]
    theirs: Mapping[str, Continuation]
    floor: float | None  # the baseline's distance from itself

    @cached_property
    def gaps(self) -> dict[str, dict[int, float]]:
        """Returns each position's, for the prompts that both sides read as the same tokens."""
        found = {
            name: dict(theirs.gaps(self.ours[name]))
            for name, theirs in self.theirs.items()
            if name in self.ours and theirs.has_same_prompt(self.ours[name])
        }
        return {name: gaps for name, gaps in found.items() if gaps}

    @property
    def mean(self) -> float:
        return mean_of(self._by_prompt)

    @property
    def renders_otherwise(self) -> bool:
        shared = self.ours.keys() & self.theirs.keys()
        return not all(self.theirs[name].has_same_prompt(self.ours[name]) for name in shared)

    @property
    def is_far(self) -> bool:
        if self.floor is None or not self.gaps:
            return False
        return least_mean_of(self._by_prompt) > far_from(self.floor)

    @property
    def is_at_floor(self) -> bool:
        """Tells whether every prompt is known to be rendered alike, and is continued alike."""
        sides = (*self.ours.values(), *self.theirs.values())
        if not all(each.prompt_ids for each in sides):
            return False
        is_whole = bool(self.theirs) and self.gaps.keys() == self.theirs.keys() == self.ours.keys()
        return is_whole and self.is_near

    @property
    def is_near(self) -> bool:
        """Tells whether the prompts that could be compared are continued alike."""
        if self.floor is None:
            return False
        return self.mean <= min(NEAR + NEAR_FLOORS * self.floor, NEAR_AT_MOST)

    def measurement(self, decides: bool) -> Measurement:
        """Gives the floor as the baseline's figure."""
        floor = None if self.floor is None else round(self.floor, 4)
        return Measurement(
            name=f"drift {self.where}",
            unit=UNIT,
            better="lower",
            baseline=floor,
            candidate=round(self.mean, 4),
            limit=round(far_from(floor), 4) if decides and floor is not None else None,
        )

    def worst_positions(self) -> Iterator[tuple[float, str]]:
        """Yields each prompt's worst position, as text."""
        for name, gaps in self.gaps.items():
            at, ours, theirs = max(gaps, key=gaps.__getitem__), self.ours[name], self.theirs[name]
            place = f"after {''.join(theirs.tokens[:at])!r}" if at else "at its first token"
            sides = f"the baseline has {_shown(theirs.top[at])}; it has {_shown(ours.top[at])}"
            yield gaps[at], f"in '{name}', {place}, {sides}"

    @property
    def _by_prompt(self) -> list[list[float]]:
        return [list(gaps.values()) for gaps in self.gaps.values()]


def distances(ours: Logprobs, theirs: Logprobs) -> list[Distance]:
    return [
        Distance("on short prompts", ours.short, theirs.short, theirs.short_floor),
        Distance(f"at {theirs.depth:,} tokens", ours.deep, theirs.deep, theirs.deep_floor),
    ]


def worst_positions(found: list[Distance], are_faults: bool) -> list[Finding]:
    worst = sorted((each for one in found for each in one.worst_positions()), reverse=True)
    return [
        Finding(code="drift", severity="fault" if are_faults else "warning", message=text)
        for _, text in worst[:WORST_SHOWN]
    ]


def _shown(top: Mapping[str, float]) -> str:
    likeliest = sorted(top, key=top.__getitem__, reverse=True)[:TOKENS_SHOWN]
    return ", ".join(f"{token!r} {math.exp(top[token]):.0%}" for token in likeliest)

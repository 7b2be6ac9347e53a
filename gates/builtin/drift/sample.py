"""All that the `drift` gate keeps of one engine."""

from statistics import median

from pydantic import Field

from gates.builtin.drift.continuations import Continuation
from gates.results import ModelChanges, Sample
from gates.stats.divergence import mean_of

FEWEST_PAIRS = 4  # for a floor
FEWEST_VALUES = 10  # that real logprobs of the likeliest tokens take

# Of the mean divergence, in nats. Another attention kernel gave 0.002, and a wrong rope base 0.15.
FAR = 0.05
FAR_FLOORS = 5


class Logprobs(Sample):
    identifiers = Sample.identifiers | {"short", "deep", "adapters"}

    short: dict[str, Continuation] = {}  # by the prompt's name
    deep: dict[str, Continuation] = {}
    # By the adapter's name, and then by the prompt's.
    adapters: dict[str, dict[str, Continuation]] = Field({}, exclude_if=lambda found: not found)
    depth: int = 0
    context: int | None = None  # to which the deep conversation was fitted
    short_noise: list[list[float]] = []  # for each prompt, the gaps of its resumed half
    deep_noise: list[list[float]] = []
    cached: list[float] = []  # for each prompt that hit the cache, the gap to its fresh reply
    changes: ModelChanges | None = None  # a candidate's, where its recipe is known

    @property
    def flaw(self) -> str | None:
        """Says why its logprobs show nothing."""
        if not self.short:
            return "gives no logprobs"
        values = {max(top.values()) for each in self.short.values() for top in each.top if top}
        return "gives logprobs that are not real" if len(values) < FEWEST_VALUES else None

    @property
    def short_floor(self) -> float | None:
        """Returns how far the engine lies from itself, or None if that could not be measured."""
        return mean_of(self.short_noise) if len(self.short_noise) >= FEWEST_PAIRS else None

    @property
    def deep_floor(self) -> float | None:
        """Counts the gap of a cached prefix in, since the deep prompts share one."""
        if self.short_floor is None:
            return None
        return max(self.short_floor, mean_of(self.deep_noise), median(self.cached or [0]))

    @property
    def wide_gaps(self) -> list[float]:
        """Returns the cached replies' gaps that the engine's own noise cannot explain."""
        floor = self.short_floor
        return [] if floor is None else [gap for gap in self.cached if gap > far_from(floor)]

    @property
    def has_corrupt_cache(self) -> bool:
        return len(self.wide_gaps) > 1


def far_from(floor: float) -> float:
    return FAR + FAR_FLOORS * floor

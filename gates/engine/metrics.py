"""An engine's own Prometheus series, under one set of names for all engines."""

from collections import defaultdict
from typing import Self

from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel

from gates.engine.registry import IDLE_SERIES, SERIES

_LEVELS = {"acceptance", "accepted_length", "kv_tokens"}  # each rank reports the same one


class EngineMetrics(BaseModel):
    """One scrape. None means that the engine does not report it, which is not zero."""

    failure: str | None = None  # why the scrape failed, in which case nothing is known
    busy: float | None = None
    generated: float | None = None
    requests: float | None = None  # that have ended
    completions: float | None = None  # the same, but a request with `n` has several
    steps: float | None = None  # any count that grows as prompts are read
    kv_usage: float | None = None
    longest_prompt: float | None = None  # it has served one of more tokens than this
    decode_seconds: float | None = None
    decoded: float | None = None  # the tokens of the requests that those seconds are of
    kv_tokens: float | None = None
    acceptance: float | None = None
    accepted_length: float | None = None
    drafts: float | None = None
    drafted: float | None = None
    accepted: float | None = None
    cache_queries: float | None = None
    cache_hits: float | None = None

    @property
    def speculates(self) -> bool:
        return self.drafted is not None or bool(self.accepted_length)

    def advanced_since(self, earlier: Self) -> bool:
        """Tells whether the engine has worked. In a long prefill only vLLM's KV usage moves."""
        if self.failure or earlier.failure:
            return False
        signs = ("generated", "steps", "kv_usage")
        return any(getattr(self, name) != getattr(earlier, name) for name in signs)

    def since(self, earlier: Self) -> Self:
        """Returns the growth of the counters, which is unknown if either scrape failed."""
        if earlier.failure:
            return earlier
        gauges = {"failure", "busy", "kv_usage", "longest_prompt", *_LEVELS}
        counters = self.model_dump(exclude=gauges, exclude_none=True)
        return self.model_copy(
            update={name: value - (getattr(earlier, name) or 0) for name, value in counters.items()}
        )

    @classmethod
    def parse(cls, text: str) -> Self:
        # Parsing only the wanted lines skips hundreds of histogram buckets at every poll.
        names = tuple(SERIES)
        wanted = [line for line in text.splitlines() if line.startswith(names)]
        totals: dict[str, float] = {}
        prompts: dict[float, float] = defaultdict(float)
        for family in text_string_to_metric_families("\n".join(wanted)):
            for sample in family.samples:
                if (key := SERIES.get(sample.name)) == "longest_prompt":  # a histogram
                    prompts[float(sample.labels.get("le", "inf"))] += sample.value
                elif key in _LEVELS:
                    totals[key] = _level(sample.name, sample.labels, sample.value)
                elif key and (sample.value or sample.name not in IDLE_SERIES):
                    totals[key] = totals.get(key, 0) + sample.value
        served = max(prompts.values(), default=0)
        if exceeded := [size for size, within in prompts.items() if within < served]:
            totals["longest_prompt"] = max(exceeded)
        return cls.model_validate(totals)


def _level(series: str, labels: dict[str, str], value: float) -> float:
    """Reads a gauge. vLLM gives its KV pool as a label of a series whose value is always 1."""
    size = labels.get("kv_cache_size_tokens", "")
    if size.isdigit():
        return float(size)
    return 0 if series.endswith("_info") else value

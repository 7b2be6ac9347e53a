"""Does the model keep up when several agents use it at once?"""

import asyncio
from statistics import median
from typing import Annotated, Literal

from pydantic import Field

from gates.common.units import Timeout, Tokens
from gates.settings import Ceiling, Floor
from gates.target import Target
from gates.timing.gate import RateLimit, RatioLimit, TimedGate
from gates.timing.readings import Measure, Reading
from gates.timing.streams import generate, task


class Concurrency(TimedGate):
    gate: Literal["concurrency"] = "concurrency"
    min_ratio: Floor[RatioLimit] = Field(0.85, description="Of the aggregate rate.")
    min_rate: Floor[RateLimit] = Field(None, description="Aggregate tokens a second.")
    min_stream_rate: Floor[RateLimit] = None
    max_first_token: Ceiling[Timeout | None] = None
    levels: list[Annotated[int, Field(ge=2, le=512)]] = Field([4], min_length=1, max_length=10)
    tokens: Annotated[Tokens, Field(ge=16)] = 128
    samples: int = Field(6, ge=3, le=200)

    def measures(self) -> list[Measure]:
        return [measure for level in self.levels for measure in self._measures(level)]

    @property
    def tokens_a_round(self) -> int:
        return self.tokens * len(self.levels)

    async def take(self, target: Target, number: int) -> Reading:
        reading = Reading()
        for level in self.levels:
            prompts = [task("prose", number + at, f"You are agent {at}.") for at in range(level)]
            streams = await asyncio.gather(*(generate(target, [p], self.tokens) for p in prompts))
            reading.findings += [finding for stream in streams for finding in stream.findings]
            rates, waits = (
                [s.rate for s in streams if s.rate],
                [s.first_token or 0 for s in streams],
            )
            if len(rates) == level:
                replies = [stream.reply for stream in streams]
                wall = max(r.sent + r.seconds for r in replies) - min(r.sent for r in replies)
                total = sum(reply.completion_tokens or 0 for reply in replies) / wall
                names = [measure.name for measure in self._measures(level)]
                reading.values |= zip(names, (total, median(rates), max(waits)), strict=True)
        return reading

    def _measures(self, level: int) -> list[Measure]:
        return [
            Measure(f"aggregate of {level}", "tokens/s", "higher", self.min_ratio, self.min_rate),
            Measure(f"each stream of {level}", "tokens/s", "higher", None, self.min_stream_rate),
            Measure(f"slowest first token of {level}", "s", "lower", None, self.max_first_token),
        ]

"""Does the model generate nearly as fast as the baseline?"""

from itertools import product
from typing import Annotated, Literal

from pydantic import Field

from gates.common.prose import prose
from gates.common.units import Depth, Tokens, depth
from gates.settings import Floor
from gates.target import Target
from gates.timing.gate import RateLimit, RatioLimit, TimedGate
from gates.timing.readings import Measure, Reading
from gates.timing.streams import generate, task


class Decode(TimedGate):
    gate: Literal["decode"] = "decode"
    min_ratio: Floor[RatioLimit] = 0.9
    min_rate: Floor[RateLimit] = Field(None, description="Tokens a second.")
    kinds: list[Literal["prose", "code"]] = Field(["prose", "code"], min_length=1)
    depths: list[Depth] = Field([0], min_length=1, max_length=10)
    tokens: Annotated[Tokens, Field(ge=16)] = 256

    def measures(self) -> list[Measure]:
        limits = (self.min_ratio, self.min_rate)
        return [Measure(name, "tokens/s", "higher", *limits) for name in self._cases()]

    @property
    def tokens_a_round(self) -> int:
        return self.tokens * len(self._cases())

    async def take(self, target: Target, number: int) -> Reading:
        reading = Reading()
        for name, (kind, tokens) in self._cases().items():
            if not target.has_room(tokens + self.tokens):
                reading.too_long.append(name)
                continue
            # The same text each time: it is cached, and reading it is not what is timed here.
            before = prose(await target.characters(tokens), "decode") if tokens else ""
            stream = await generate(target, [task(kind, number, before)], self.tokens)
            reading.findings += stream.findings
            if rate := stream.rate:
                reading.values[name] = rate
        return reading

    def _cases(self) -> dict[str, tuple[str, int]]:
        return {
            f"{kind} decode at {depth(tokens)}" if tokens else f"{kind} decode": (kind, tokens)
            for tokens, kind in product(self.depths, self.kinds)
        }

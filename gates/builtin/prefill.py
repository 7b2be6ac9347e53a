"""Does the model read a prompt that it has never seen nearly as fast as the baseline?"""

import secrets
from typing import Literal

from pydantic import Field

from gates.common.prose import prose
from gates.common.units import Timeout, Tokens, depth
from gates.settings import Ceiling, Floor
from gates.target import Target
from gates.timing.gate import RateLimit, RatioLimit, TimedGate
from gates.timing.readings import Measure, Reading
from gates.timing.streams import generate, task

TOKENS = 8  # a parser may swallow the first few
WARM_SHARE = 0.05  # the chat template's own start may be cached


class Prefill(TimedGate):
    gate: Literal["prefill"] = "prefill"
    min_ratio: Floor[RatioLimit] = 0.8
    min_rate: Floor[RateLimit] = Field(None, description="Tokens a second.")
    max_first_token: Ceiling[Timeout | None] = None
    depths: list[Tokens] = Field([2048], min_length=1, max_length=10)

    def measures(self) -> list[Measure]:
        return [
            measure
            for at in map(depth, self.depths)
            for measure in (
                Measure(f"prefill at {at}", "tokens/s", "higher", self.min_ratio, self.min_rate),
                Measure(f"first token at {at}", "s", "lower", None, self.max_first_token),
            )
        ]

    @property
    def tokens_a_round(self) -> int:
        return TOKENS * len(self.depths)

    @property
    def read_a_round(self) -> int:
        return sum(self.depths)

    async def take(self, target: Target, number: int) -> Reading:
        reading = Reading()
        for tokens in self.depths:
            rate, wait = f"prefill at {depth(tokens)}", f"first token at {depth(tokens)}"
            if not target.has_room(tokens):
                reading.too_long += [rate, wait]
                continue
            salt = secrets.token_hex(8)
            text = f"{salt} {prose(await target.characters(tokens), salt)}"
            stream = await generate(target, [task("prose", number, text)], TOKENS, cache_salt=salt)
            reading.findings += stream.findings
            read, seconds = stream.reply.prompt_tokens, stream.first_token
            if read and seconds and (stream.reply.cached_tokens or 0) <= WARM_SHARE * read:
                reading.values |= {rate: read / seconds, wait: seconds}
        return reading

"""Does an agent's growing conversation go nearly as fast as on the baseline?"""

import secrets
from typing import Literal

from pydantic import Field

from gates.common.prose import prose
from gates.common.units import Timeout, Tokens
from gates.settings import Ceiling
from gates.target import Target
from gates.timing.comparison import Measure, Reading
from gates.timing.gate import RatioLimit, TimedGate
from gates.timing.streams import generate, task

WARM, HITS = "repeated turns", "cache hits"
TURN_TOKENS = 200
REPLY_TOKENS = 24


class RepeatedTurns(TimedGate):
    gate: Literal["repeated_turns"] = "repeated_turns"
    max_ratio: Ceiling[RatioLimit] = 1.25
    max_time: Ceiling[Timeout | None] = None
    prefix: Tokens = Field(8192, description="Several of a hybrid model's large cache blocks.")
    turns: int = Field(5, ge=2, le=50)
    samples: int = Field(6, ge=3, le=200)

    def measures(self) -> list[Measure]:
        each = [Measure(f"turn {turn}", "s", "lower") for turn in range(1, self.turns + 1)]
        warm = Measure(WARM, "s", "lower", self.max_ratio, self.max_time)
        return [warm, Measure(HITS, "%", "higher"), *each]

    @property
    def tokens_a_round(self) -> int:
        return self.turns * REPLY_TOKENS

    @property
    def read_a_round(self) -> int:
        return self.prefix

    async def take(self, target: Target, number: int) -> Reading:
        """Times one conversation. Its first turn is cold, and is left out of the total."""
        if not target.has_room(self.prefix + self.turns * (TURN_TOKENS + 4 * REPLY_TOKENS)):
            return Reading(too_long=[each.name for each in self.measures()])
        salt, reading, streams = secrets.token_hex(8), Reading(), []
        prefix, more = await target.characters(self.prefix), await target.characters(TURN_TOKENS)
        messages = [{"role": "system", "content": f"{salt} {prose(prefix, salt)}"}]
        for turn in range(self.turns):
            if turn == 1:
                before = await target.endpoint.metrics()
            messages.append(task("prose", turn, prose(more, (salt, turn))))
            streams.append(stream := await generate(target, list(messages), REPLY_TOKENS))
            reading.findings += stream.findings
            if not stream.usable:
                return reading
            messages.append({"role": "assistant", "content": stream.reply.content or "Noted."})
        times = [stream.reply.seconds for stream in streams]
        reading.values = {f"turn {at}": seconds for at, seconds in enumerate(times, 1)}
        reading.values[WARM] = sum(times[1:])
        counted = (await target.endpoint.metrics()).since(before)
        cached = (
            sum(stream.reply.cached_tokens or 0 for stream in streams[1:]) or counted.cache_hits
        )
        if cached is not None and (read := sum(s.reply.prompt_tokens or 0 for s in streams[1:])):
            reading.values[HITS] = 100 * cached / read
        return reading

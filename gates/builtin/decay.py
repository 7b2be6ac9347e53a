"""Is the engine still fast and right at the end of its trial, when it has done the most?"""

from collections.abc import Iterator
from typing import Literal

from gates.common.units import Tokens
from gates.counts.failures import Failure
from gates.probes.agent_turns import Fact
from gates.probes.gate import WRONG, attempt_at
from gates.results import Sample
from gates.settings import Floor
from gates.target import Target
from gates.timing.comparison import Measure, Reading
from gates.timing.gate import RatioLimit, TimedGate
from gates.timing.streams import generate, task

DECODE = "decode at the end of the trial"
TOKENS = 96
CACHED_TURN = Fact("a cached turn at the end of the trial")


class LateReading(Reading):
    mistake: str | None = None  # in the cached turn


class Decay(TimedGate):
    sample = LateReading
    version = 1

    gate: Literal["decay"] = "decay"
    min_ratio: Floor[RatioLimit] = 0.7
    max_tokens: Tokens = 4096

    def measures(self) -> list[Measure]:
        return [Measure(DECODE, "tokens/s", "higher", self.min_ratio)]

    @property
    def tokens_a_round(self) -> int:
        return 3 * TOKENS  # with a turn that thinks a little

    async def take(self, target: Target, number: int) -> Reading:
        stream = await generate(target, [task("code", 0)], TOKENS)
        turn = await attempt_at(CACHED_TURN, target, True, self.max_tokens)
        values = {DECODE: stream.rate} if stream.rate else {}
        findings = [*stream.findings, *turn.findings]
        return LateReading(values=values, findings=findings, mistake=turn.mistake)

    def failures(self, sample: Sample) -> Iterator[Failure]:
        if isinstance(sample, LateReading) and sample.mistake:
            yield Failure(WRONG, "", sample.mistake, CACHED_TURN.name, needs_baseline=True)

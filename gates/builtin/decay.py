"""Is the engine still fast and right at the end of its trial, when it has done the most?"""

from collections.abc import Iterator
from statistics import fmean
from typing import Literal

from gates.common.units import Tokens
from gates.counts.failures import Failure
from gates.probes.agent_turns import Fact
from gates.probes.gate import WRONG, attempt_at
from gates.results import GateResult, Judgement, Measurement, Sample
from gates.settings import Floor
from gates.target import Target
from gates.timing.gate import RatioLimit, TimedGate
from gates.timing.readings import Measure, Reading
from gates.timing.streams import generate, task

DECODE = "decode at the end of the trial"
RIGHT = "right cached turns"
TOKENS = 96
CACHED_TURN = Fact("a cached turn at the end of the trial")


class LateReading(Reading):
    mistake: str | None = None  # in the cached turn
    cut: bool = False  # its budget ended that turn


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
        cut = f"a reply was cut off in its reasoning, at {self.max_tokens} tokens"
        mistake = turn.mistake or (cut if turn.thought_too_long else None)
        return LateReading(values=values, findings=findings, mistake=mistake, cut=mistake == cut)

    def failures(self, sample: Sample) -> Iterator[Failure]:
        if isinstance(sample, LateReading) and sample.mistake:
            where = CACHED_TURN.name
            yield Failure(WRONG, "", sample.mistake, where, cut=sample.cut, needs_baseline=True)

    def judge(
        self, candidate: list[Reading], baseline: list[Reading] | None, final: bool
    ) -> Judgement | None:
        if judgement := super().judge(candidate, baseline, final):
            ours, theirs = _right(candidate), _right(baseline or [])
            row = Measurement(
                name=RIGHT, unit="%", better="higher", candidate=ours, baseline=theirs
            )
            judgement.measurements.append(row)
        return judgement

    def doubts_baseline(self, result: GateResult, baseline: list[Reading]) -> bool:
        """The baseline's few turns may not prove a candidate worse that is nearly always wrong."""
        rows = [each for each in result.measurements if each.name == RIGHT]
        is_behind = any((each.candidate or 0) <= 20 and (each.baseline or 0) >= 50 for each in rows)
        return is_behind or super().doubts_baseline(result, baseline)


def _right(readings: list[Reading]) -> float | None:
    turns = [each for each in readings if isinstance(each, LateReading) and not each.stale]
    return 100 * fmean(not each.mistake for each in turns) if turns else None

"""Are drafted tokens accepted nearly as often as on the baseline?"""

from collections.abc import AsyncGenerator
from statistics import fmean
from typing import Annotated, Literal

from pydantic import Field

from gates.common.units import Share, Tokens
from gates.results import Finding, Judgement, Measurement
from gates.settings import Floor
from gates.target import Target
from gates.timing.gate import RatioLimit, TimedGate
from gates.timing.readings import Measure, Reading, by_boot
from gates.timing.streams import TASKS, generate, task

LENGTH, RATE = "accepted length", "acceptance"
UNREAD, NONE = "no_metrics", "no_speculation"
_WITHOUT = "it does not speculate"


class Speculation(TimedGate):
    clocked = False

    gate: Literal["speculation"] = "speculation"
    min_ratio: Floor[RatioLimit] = Field(0.85, description="Of the mean accepted length.")
    min_acceptance: Floor[Share | None] = None
    tokens: Annotated[Tokens, Field(ge=16)] = 128

    def measures(self) -> list[Measure]:
        # The rate falls as drafts get longer, so the length is what compares across recipes.
        floor = self.min_acceptance and 100 * self.min_acceptance
        return [
            Measure(LENGTH, "tokens", "higher", self.min_ratio),
            Measure(RATE, "%", "higher", None, floor),
        ]

    @property
    def tokens_a_round(self) -> int:
        return self.tokens * len(TASKS)

    async def measure(self, target: Target) -> AsyncGenerator[Reading, None]:
        async for reading in super().measure(target):
            yield reading
            if _is_without(reading):
                return

    async def take(self, target: Target, number: int) -> Reading:
        before, reading = await target.endpoint.metrics(), Reading()
        for kind in TASKS:
            reading.findings += (await generate(target, [task(kind, number)], self.tokens)).findings
        after = await target.endpoint.metrics()
        counted = after.since(before)
        if counted.failure or after.generated is None:
            cause = counted.failure or "the engine's /metrics has no counters"
            reading.findings.append(Finding(code=UNREAD, severity="warning", message=cause))
        elif counted.drafts and counted.drafted:
            accepted = counted.accepted or 0
            reading.values = {
                LENGTH: 1 + accepted / counted.drafts,
                RATE: 100 * accepted / counted.drafted,
            }
        elif after.accepted_length:  # SGLang has gauges instead of counters
            reading.values = {LENGTH: after.accepted_length, RATE: 100 * (after.acceptance or 0)}
        elif after.speculates:  # but it found nothing to draft
            reading.values = {LENGTH: 1}
        else:
            reading.findings.append(Finding(code=NONE, severity="warning", message=_WITHOUT))
        return reading

    def unusable(self, baseline: list[Reading]) -> str | None:
        if any(map(_is_without, baseline)):
            return None
        return super().unusable(baseline)

    def judge(
        self, candidate: list[Reading], baseline: list[Reading] | None, final: bool
    ) -> Judgement | None:
        compared = baseline and not any(map(_is_without, baseline))
        if not _is_without(candidate[-1]):
            judgement = super().judge(candidate, baseline if compared else None, final)
            if judgement and baseline and not compared:
                judgement.summary += "; the baseline does not speculate"
            return judgement
        judgement = Judgement(
            status="failed" if self.min_acceptance else "passed", summary=_WITHOUT
        )
        if theirs := [value for boot in by_boot(RATE, baseline or []) for value in boot]:
            judgement.summary += ", though the baseline does"
            usual = Measurement(name=RATE, unit="%", better="higher", baseline=fmean(theirs))
            judgement.measurements.append(usual)
        return judgement

    def missing_because(self, readings: list[Reading]) -> str:
        causes = [f.message for each in readings for f in each.findings if f.code == UNREAD]
        return causes[-1] if causes else "the engine drafted no tokens"


def _is_without(reading: Reading) -> bool:
    """Tells whether the engine's counters were read, and show that it does not speculate."""
    return any(finding.code == NONE for finding in reading.findings)

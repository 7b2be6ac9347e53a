"""A timed gate: rounds of readings, until every interval has cleared its limit."""

from abc import abstractmethod
from collections.abc import AsyncGenerator
from statistics import fmean
from typing import Annotated, ClassVar

from pydantic import Field

from gates.common.units import Ratio, Share
from gates.engine.metrics import EngineMetrics
from gates.gate import Gate
from gates.pace import Pace, Span
from gates.results import Judgement, Status
from gates.settings import Effort, Neutral
from gates.target import Target
from gates.timing.comparison import MIN_SAMPLES, ORDER, Measure, Reading, compare, enough
from gates.timing.disturbances import (
    USUAL_CONTENTION,
    SampleContention,
    contended,
    disturbance,
    disturbed,
)
from gates.timing.streams import generate, task

RETAKES = 3
HOPELESS = 6  # spoiled rounds in a row; the lane is not kept offline for more
STRAY_TOKENS = 8  # an engine's counter and `usage` may differ by a few

RatioLimit = Annotated[Ratio, Field(gt=0)] | None
RateLimit = Annotated[float, Field(gt=0)] | None


class TimedGate(Gate[Reading]):
    sample = Reading
    version = 2
    timed = True
    clocked: ClassVar[bool] = True  # its values come from a clock, and so suffer from a slow host

    samples: Effort[int] = Field(10, ge=MIN_SAMPLES, le=200)
    boot_noise: Neutral[Share | None] = Field(
        None, description="Learnt from the lane's boots if not set."
    )
    allow_throttling: bool = Field(False, description="Compare though only one side throttles.")
    max_contention: SampleContention = USUAL_CONTENTION

    @abstractmethod
    def measures(self) -> list[Measure]: ...

    @abstractmethod
    async def take(self, target: Target, number: int) -> Reading: ...

    @property
    @abstractmethod
    def tokens_a_round(self) -> int:
        """Returns how many tokens one round generates one after another."""

    @property
    def read_a_round(self) -> int:
        """Returns how many tokens of prompt one round has the engine read afresh."""
        return 0

    def estimate_seconds(self, baseline: list[Reading], pace: Pace | None) -> Span | None:
        if baseline:
            a_round = fmean(reading.usage.seconds for reading in baseline)
            return MIN_SAMPLES * a_round, self.samples * a_round
        if not pace:
            return None
        a_round = self.tokens_a_round / pace.decode + self.read_a_round / pace.prefill
        return MIN_SAMPLES * a_round, self.samples * a_round

    async def measure(self, target: Target) -> AsyncGenerator[Reading, None]:
        warm_up = await generate(target, [task("prose", 0)], 16)
        if warm_up.findings:
            yield Reading(findings=warm_up.findings, boot=target.boot_id)
        number = retakes = spoiled_in_a_row = 0
        while number < self.samples and spoiled_in_a_row < HOPELESS:
            reading = await self._take_watched(target, number)
            spoiled_in_a_row = spoiled_in_a_row + 1 if reading.spoiled else 0
            if reading.spoiled and retakes < RETAKES:
                retakes += 1
            else:
                number += 1
            yield reading

    async def _take_watched(self, target: Target, number: int) -> Reading:
        """Takes one round, and drops its values if something else disturbed it."""
        before, tokens = await target.endpoint.metrics(), target.usage.tokens
        meter, beside = target.contention(), await _neighbours_work(target)
        reading = await self.take(target, number)
        reading.boot, reading.contention = target.boot_id, meter()
        reading.throttled = any(gpu.throttled for gpu in await target.gpus())
        if not self._comparable([reading]):  # no prompt had room, so nothing was timed
            return reading
        counted, cause = (await target.endpoint.metrics()).since(before), None
        if (counted.generated or 0) > target.usage.tokens - tokens + STRAY_TOKENS:
            cause = "a sample overlapped someone else's request"
        elif self.clocked and beside and await _has_worked(target, beside):
            cause = "the lane served requests on the same cards during a sample"
        elif self.clocked and counted.failure:
            cause = f"a sample may have overlapped another request, since {counted.failure}"
        elif self.clocked:
            cause = contended(reading.contention, self.max_contention)
        if cause:
            reading.values = {}
            reading.findings.append(disturbed(cause))
        return reading

    def unusable(self, baseline: list[Reading]) -> str | None:
        lack = self._lack(self._comparable(baseline), baseline)
        return lack.summary if lack else None

    def judge(
        self, candidate: list[Reading], baseline: list[Reading] | None, final: bool
    ) -> Judgement | None:
        measures = self._comparable(baseline or candidate)
        if baseline and (flaw := self.unusable(baseline)):
            return Judgement(status=_unmeasured(baseline), summary=f"on the baseline, {flaw}")
        # Earlier attempts are pooled, but this start has to be seen too.
        latest = [each for each in candidate if each.boot == candidate[-1].boot]
        if lack := self._lack(measures, latest):
            return lack if final else None
        if not (heats := self._shared_heats(measures, latest, baseline)):
            summary = "a GPU throttled on one side only; to compare anyway, set allow_throttling"
            return Judgement(status="inconclusive", summary=summary) if final else None
        ours, theirs = (_at(heats, side) for side in (candidate, baseline or []))
        taken = [each for each in measures if enough(each.name, ours)]
        found = [compare(each, ours, theirs, self.boot_noise) for each in taken]
        worst = min(found, key=lambda each: ORDER.index(each.standing))
        judgement = Judgement(
            status=worst.status,
            summary=worst.summary,
            measurements=[each.measurement for each in found],
        )
        if worst.is_settled:
            return judgement
        sound = sum(not each.spoiled for each in latest)
        if sound < self.samples and (cause := disturbance(latest)):
            judgement.status = "inconclusive"  # the samples that it lost might have decided it
            judgement.summary += f"; {cause}"
        return judgement if final else None

    def _shared_heats(
        self, measures: list[Measure], ours: list[Reading], theirs: list[Reading] | None
    ) -> set[bool]:
        """Returns the values of `throttled` to compare at: hot with hot, or cool with cool."""
        if self.allow_throttling or not (self.clocked and theirs):
            return {False, True}
        for throttled in (True, False):  # hot is how such cards will serve
            if not any(self._lack(measures, _at({throttled}, side)) for side in (ours, theirs)):
                return {throttled}
        return set()

    def missing_because(self, readings: list[Reading]) -> str:
        """Says why undisturbed rounds gave no value."""
        return "replies must stream, carry `usage` and be long enough to time"

    def _comparable(self, readings: list[Reading]) -> list[Measure]:
        too_long = {name for reading in readings for name in reading.too_long}
        return [each for each in self.measures() if each.name not in too_long]

    def _lack(self, measures: list[Measure], readings: list[Reading]) -> Judgement | None:
        """Returns the judgement of readings that are too few to compare, if these are."""
        if not measures:
            summary = "the context has no room for any of its prompts; choose shorter ones"
            return Judgement(status="error", summary=summary)
        needed = [each.name for each in measures if each.decides] or [measures[0].name]
        for name in needed:
            if any(name in reading.too_long for reading in readings):
                summary = f"the context has no room to measure {name}"
                return Judgement(status="error", summary=summary)
        for name in needed:
            if not enough(name, readings):
                cause = disturbance(readings) or self.missing_because(readings)
                summary = f"{name} has under {MIN_SAMPLES} samples: {cause}"
                return Judgement(status=_unmeasured(readings), summary=summary)
        return None


async def _neighbours_work(target: Target) -> EngineMetrics | None:
    return await target.neighbour.metrics() if target.neighbour else None


async def _has_worked(target: Target, before: EngineMetrics) -> bool:
    after = await _neighbours_work(target)
    return bool(before.busy or before.failure or (after and after.advanced_since(before)))


def _at(heats: set[bool], readings: list[Reading]) -> list[Reading]:
    return [each for each in readings if each.throttled in heats]


def _unmeasured(readings: list[Reading]) -> Status:
    """Returns `inconclusive` after a disturbance, where another try may do better."""
    return "inconclusive" if disturbance(readings) else "error"

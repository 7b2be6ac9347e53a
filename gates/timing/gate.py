"""A timed gate: rounds of readings, until every interval has cleared its limit."""

import math
import time
from abc import abstractmethod
from collections.abc import AsyncGenerator, Iterator
from statistics import fmean, median
from typing import Annotated, ClassVar

from pydantic import Field

from gates.common.units import Ratio, Share, count, figure
from gates.engine.metrics import EngineMetrics
from gates.gate import Gate
from gates.pace import Pace, Span
from gates.results import Finding, GateResult, Judgement, Status
from gates.settings import Effort, Neutral
from gates.stats.ratios import sampling_error
from gates.target import Target
from gates.timing.comparison import ORDER, compare, is_clear_of
from gates.timing.disturbances import (
    USUAL_CONTENTION,
    SampleContention,
    contended,
    disturbance,
    disturbed,
)
from gates.timing.history import is_first_timing, is_slower_than_before
from gates.timing.readings import MIN_SAMPLES, Measure, Reading, enough, slow_samples, steady_boots

SAMPLE_SECONDS = 0.3  # at the least; the contention meter cannot see into a shorter one
PRECISE = 0.007  # the standard error of a level at which more rounds add little to the boot noise
LIMIT_ERRORS = 15  # as many of those as lie between the baseline and a limit of 0.9
PRECISE_ROUNDS = 4  # at the least, so that one slow spell cannot pass for the steady speed
FAILING_ROUNDS = 6  # likewise, before a candidate is found too slow
RETAKES = 3
HOPELESS = 6  # spoiled rounds in a row; the lane is not kept offline for more
STRAY_TOKENS = 8  # an engine's counter and `usage` may differ by a few

RatioLimit = Annotated[Ratio, Field(gt=0)] | None
RateLimit = Annotated[float, Field(gt=0)] | None


class TimedGate(Gate[Reading]):
    sample = Reading
    version = 3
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

    @property
    def depends_on_host(self) -> bool:
        return self.clocked

    def estimate_seconds(self, baseline: list[Reading], pace: Pace | None) -> Span | None:
        if baseline:
            a_round = fmean(reading.usage.seconds for reading in baseline)
        elif pace:
            a_round = self.tokens_a_round / pace.decode + self.read_a_round / pace.prefill
        else:
            return None
        return (1 + MIN_SAMPLES) * a_round, (1 + self.samples) * a_round  # with the warm-up

    async def measure(self, target: Target) -> AsyncGenerator[Reading, None]:
        # Only the request that is timed compiles the kernels and fills the caches that it uses.
        if (warm_up := await self.take(target, 0)).faults:
            yield self._placed(Reading(findings=warm_up.findings), target)
        number, retakes, spoiled_in_a_row, taken = 0, 0, 0, []
        while number < self.samples and spoiled_in_a_row < HOPELESS:
            taken.append(reading := self._placed(await self._take_watched(target, number), target))
            spoiled_in_a_row = spoiled_in_a_row + 1 if reading.spoiled else 0
            if reading.spoiled and retakes < RETAKES:
                retakes += 1
            else:
                number += 1
            yield reading
            may_stop = target.role == "baseline" and self.clocked and not target.takes_turns
            if may_stop and self._is_precise(taken):
                return

    def _placed(self, reading: Reading, target: Target) -> Reading:
        reading.boot, reading.occasion = target.boot_id, target.occasion if self.clocked else None
        return reading

    def _is_precise(self, readings: list[Reading]) -> bool:
        """Tells whether one start's readings pin each deciding measure, at one heat."""
        same_heat = _at({readings[-1].throttled}, [each for each in readings if each.values])
        deciding = [each for each in self._comparable(readings) if each.decides]
        is_pinned = all(_is_pinned(each, same_heat) for each in deciding)
        return bool(deciding) and len(same_heat) >= PRECISE_ROUNDS and is_pinned

    async def _take_for_long_enough(self, target: Target, number: int) -> Reading:
        """Repeats a round that is too short to time by itself, and takes the median values."""
        until = time.monotonic() + SAMPLE_SECONDS * self.clocked
        rounds = [await self.take(target, number)]
        while time.monotonic() < until and rounds[-1].values and not rounds[-1].faults:
            rounds.append(await self.take(target, number))
        names = dict.fromkeys(name for each in rounds for name in each.values)
        rounds[-1].values = {
            name: median(each.values[name] for each in rounds if name in each.values)
            for name in names
        }
        return rounds[-1]

    async def _take_watched(self, target: Target, number: int) -> Reading:
        """Takes one round, and drops its values if something else disturbed it."""
        before, tokens = await target.endpoint.metrics(), target.usage.tokens
        meter, beside = target.contention(), await _neighbours_work(target)
        reading = await self._take_for_long_enough(target, number)
        reading.contention = meter()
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
        lack = self._lack(self._comparable(baseline), _fresh(baseline))
        return lack.summary if lack else None

    def doubts_baseline(self, result: GateResult, baseline: list[Reading]) -> bool:
        if self._lack(self._comparable(baseline), _fresh(baseline)):
            return result.status == "inconclusive"
        if result.status != "passed":
            return any(each.ratio for each in result.measurements)
        return self._may_be_flattered(result, baseline)

    def _may_be_flattered(self, passed: Judgement, baseline: list[Reading]) -> bool:
        """Tells whether a baseline that was slow as it was timed could account for a pass."""
        return _is_narrow(passed) or any(
            is_first_timing(each, baseline)
            or is_slower_than_before(each, baseline)
            or _is_unproven_gain(each, passed, baseline)
            for each in self._comparable(baseline)
            if each.decides
        )

    def judge(
        self, candidate: list[Reading], baseline: list[Reading] | None, final: bool
    ) -> Judgement | None:
        measures = self._comparable(baseline or candidate)
        # Earlier attempts are pooled, but this start has to be seen too.
        latest = [each for each in candidate if each.boot == candidate[-1].boot]
        if baseline and (lack := self._lack(measures, _fresh(baseline))):
            lack.summary = f"on the baseline, {lack.summary}"
            return lack if final or lack.status == "error" or self._is_precise(latest) else None
        if lack := self._lack(measures, latest):
            return lack if final else None
        if not (heats := self._shared_heats(measures, latest, baseline)):
            summary = "a GPU throttled on one side only; to compare anyway, set allow_throttling"
            return Judgement(status="inconclusive", summary=summary) if final else None
        ours, theirs = (_at(heats, side) for side in (candidate, baseline or []))
        taken = [each for each in measures if enough(each.name, _at(heats, latest))]
        found = [compare(each, ours, theirs, self.boot_noise) for each in taken]
        worst = min(found, key=lambda each: ORDER.index(each.standing))
        judgement = Judgement(
            status=worst.status,
            summary=worst.summary,
            measurements=[each.measurement for each in found],
            findings=list(_slow_spells(taken, latest, theirs)),
        )
        sound = sum(not each.spoiled for each in latest)
        if not worst.is_settled and sound < self.samples and (cause := disturbance(latest)):
            judgement.status = "inconclusive"  # the samples that it lost might have decided it
            judgement.summary += f"; {cause}"
        elif baseline and (cause := self._why_unconfirmed(judgement, latest, baseline)):
            judgement.status = "inconclusive"
            judgement.summary += f"; the baseline could not be timed again: {cause}"
        if worst.status == "failed":  # a few rounds could all be in one slow spell
            has_enough = sound >= FAILING_ROUNDS or not self.clocked
        else:  # the baseline is timed again after a narrow pass, and this start cannot be
            has_enough = not _is_narrow(judgement) or self._is_precise(latest)
        return judgement if final or (worst.is_settled and has_enough) else None

    def _why_unconfirmed(
        self, judgement: Judgement, ours: list[Reading], baseline: list[Reading]
    ) -> str | None:
        """Says what spoiled the baseline's second timing, if the judgement needed one."""
        now = [each for each in _fresh(baseline) if each.occasion == ours[-1].occasion]
        second = [each for each in now if each.boot == now[-1].boot != now[0].boot]
        if not second or not self._lack(self._comparable(baseline), second):
            return None
        first = [each for each in baseline if each not in second]
        is_needed = judgement.status == "failed" or self._may_be_flattered(judgement, first)
        return disturbance(second) if is_needed else None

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
        required = [each for each in measures if not each.optional]
        needed = [each.name for each in required if each.decides] or [required[0].name]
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


def _is_pinned(measure: Measure, readings: list[Reading]) -> bool:
    """The further its limit is from the baseline, the less precisely a level has to be known."""
    if not (boots := steady_boots(measure, readings)):
        return measure.optional
    leeway = abs(math.log(measure.ratio_limit or 1)) / LIMIT_ERRORS
    return sampling_error(boots[0]) <= max(PRECISE, leeway)


async def _neighbours_work(target: Target) -> EngineMetrics | None:
    return await target.neighbour.metrics() if target.neighbour else None


async def _has_worked(target: Target, before: EngineMetrics) -> bool:
    after = await _neighbours_work(target)
    return bool(before.busy or before.failure or (after and after.advanced_since(before)))


def _is_narrow(passed: Judgement) -> bool:
    """Tells whether a baseline that happened to start slow could account for a pass."""
    ratios = (each for each in passed.measurements if each.ratio and each.boot_noise)
    return any(each.limit and not is_clear_of(each, each.limit) for each in ratios)


def _is_unproven_gain(measure: Measure, result: Judgement, baseline: list[Reading]) -> bool:
    """Tells whether it beats a single timing of the baseline, which wavered."""
    boots, sign = steady_boots(measure, baseline), 1 if measure.better == "higher" else -1
    rows = [each for each in result.measurements if each.name == measure.name and each.ratio]
    has_gained = any(min(sign * (end - 1) for end in row.interval or (1,)) > 0 for row in rows)
    return has_gained and len(boots) == 1 and sampling_error(boots[0]) > PRECISE


def _slow_spells(
    measures: list[Measure], ours: list[Reading], theirs: list[Reading]
) -> Iterator[Finding]:
    for measure in filter(lambda each: each.decides, measures):
        for side, readings in (("candidate", ours), ("baseline", theirs)):
            if slow := slow_samples(measure, readings):
                message = (
                    f"slow spells took the {side}'s {measure.name} to {figure(slow[-1])} "
                    f"{measure.unit}; {count(len(slow), 'such sample')} left out"
                )
                yield Finding(code="slow_spell", severity="warning", message=message)


def _fresh(readings: list[Reading]) -> list[Reading]:
    return [each for each in readings if not each.stale]


def _at(heats: set[bool], readings: list[Reading]) -> list[Reading]:
    return [each for each in readings if each.throttled in heats]


def _unmeasured(readings: list[Reading]) -> Status:
    """Returns `inconclusive` after a disturbance, where another try may do better."""
    return "inconclusive" if disturbance(readings) else "error"

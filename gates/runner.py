"""Runs a policy's gates, and stops asking as soon as the answer is known."""

import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from itertools import cycle, takewhile
from typing import Any

from gates.client.endpoint import EndpointError, StillWorking
from gates.common.side_by_side import Seats, SideBySide
from gates.gate import Gate, Series, SeriesGate
from gates.judging import (
    GateRun,
    final_result,
    judge,
    shares_rate,
    weigh_faults,
    with_waivers,
)
from gates.must_beat import may_yet_beat
from gates.pace import Pace
from gates.policy import Policy
from gates.results import GateResult, Judgement, Sample, Status, Usage
from gates.sandbox import SandboxError
from gates.target import Target

log = logging.getLogger(__name__)

# For comparing one gate's time with another's, before anything is known of the engine.
USUAL_PACE = Pace(decode=72, prefill=1000, reply_tokens=100)
USUAL_SECONDS = 60


async def run_gates(
    policy: Policy,
    runs: Sequence[GateRun],
    target: Target,
    report: Callable[[GateRun], None],
    prepare: Callable[[GateRun], Awaitable[None]] | None = None,
    exhaustive: bool = False,
) -> None:
    """Reports each gate as it starts (no result yet), as it ends, and if its result changes."""
    runner = _Runner(policy, runs, target, report, exhaustive, Seats(target.at_once))
    try:
        for position, run in enumerate(runs):
            if halt := runner.halted_by(run):
                run.obstacle = Judgement(status="skipped", summary=f"not run, since {halt}")
                await runner.stop_working_ahead()
            else:
                if prepare:
                    await prepare(run)
                else:
                    runner.work_ahead(runs[position:])
                report(run)
            run.result = await runner.take(run)
            report(run)
            # The later probes' replies count towards the rate anyway, and may settle it for free.
            if run.gate.repeatable and not any(e.gate.repeatable for e in runs[position + 1 :]):
                await runner.settle_fault_rates()
    finally:
        await runner.stop_working_ahead()
    if target.role == "trial":
        await runner.measure_survival()


async def measure_all(gate: Gate[Any], target: Target) -> list[Sample]:
    """Takes every round of a gate, as the baseline's side of a comparison."""
    samples = []
    target = replace(target, role="baseline")
    async with aclosing(_rounds(gate, target, Seats(target.at_once))) as rounds:
        async for sample in rounds:
            samples.append(sample)
            if sample.broke:
                break
    return samples


def expect_gate(gate: Gate[Any], target: Target, label: str, passes: float = 1) -> None:
    """Adds a gate to the work that the target's progress is a share of."""
    usual = (0, 0) if gate.first_and_last else gate.estimate_seconds([], USUAL_PACE)
    questions = len(list(gate.series(target))) if isinstance(gate, SeriesGate) else None
    target.progress.expect(label, passes * (usual[0] if usual else USUAL_SECONDS), questions)


@dataclass
class _Runner:
    policy: Policy
    runs: Sequence[GateRun]
    target: Target
    report: Callable[[GateRun], None]
    exhaustive: bool
    seats: Seats
    ahead: dict[str, SideBySide[Sample]] = field(default_factory=dict)  # by the gate's label

    def halted_by(self, run: GateRun) -> str | None:
        """Says why a gate is not worth running any more."""
        first, failed = self.runs[0], self.failed
        if first.gate.first_and_last and not all(each.survived for each in first.candidate):
            return f"{first.gate.label} failed"
        # Timed gates finish as a group, so that a trade-off between them shows.
        if not failed or self.exhaustive or (failed.timed and run.gate.needs_idle_baseline):
            return None
        return f"{failed.label} failed"

    def work_ahead(self, coming: Sequence[GateRun]) -> None:
        """Lines up the next gates' questions, so that no sequence idles as one gate ends."""
        for run in takewhile(lambda each: isinstance(each.gate, SeriesGate), coming):
            if self.target.at_once > 1 and not (run.obstacle or run.gate.label in self.ahead):
                self.ahead[run.gate.label] = _side_by_side(*self._subject(run), self.seats)

    async def stop_working_ahead(self) -> None:
        while self.ahead:
            await self.ahead.popitem()[1].aclose()

    @property
    def failed(self) -> Gate[Any] | None:
        """Returns the first deciding gate that has failed."""
        for run in self.runs:
            if run.result and run.result.status == "failed" and not run.gate.advisory:
                return run.gate
        return None

    async def take(self, run: GateRun) -> GateResult:
        """Measures one gate until it can be judged."""
        earlier = len(run.candidate)

        def is_decided(sample: Sample) -> bool:
            if self.exhaustive and not (sample.broke or run.gate.timed):
                return False
            # Weighing faults means going through the whole run, and a clean reply fails nothing.
            news = sample.faults or len(run.candidate) == earlier + 1
            gate = with_waivers(self.policy, run.gate)
            if not (news or gate.judge(run.candidate, run.baseline, final=False)):
                return False
            result = judge(self.policy, run, self.runs, final=False)
            return bool(result and not may_yet_beat(self.policy.must_beat, result))

        if not run.obstacle:
            await self._sample(run, is_decided)
        return self._judge(run)

    async def settle_fault_rates(self) -> None:
        """Asks the probes again for as long as more replies could decide a rate of faults."""
        self._judge_faulty_gates_again()
        for run in self._measured():
            if not self._is_open(run):
                continue
            # Replies to the other gates would make a fault of these look rarer than it is.
            probes = [
                each for each in self._measured() if shares_rate(run, each) and _has_faults(each)
            ]
            for source in cycle(probes):
                if self.failed or source.obstacle or not self._is_open(run):
                    break
                await self._ask_again(source, run)

    async def measure_survival(self) -> None:
        """Looks at the engine again. If it died under the later gates, that is the true reason."""
        self.target = replace(self.target, may_strain=self.exhaustive or not self.failed)
        for run in self.runs:
            if run.gate.first_and_last and run.result and run.result.status == "passed":
                self._revise(run, await self.take(run))

    def _revise(self, run: GateRun, result: GateResult) -> None:
        if result != run.result:
            run.result = result
            self.report(run)

    async def _ask_again(self, source: GateRun, run: GateRun) -> None:
        def is_decided(sample: Sample) -> bool:
            if sample.faults:
                faults = weigh_faults(self.policy, source, self.runs)
                if faults.blamed or faults.suspect:
                    return bool(faults.blamed)
            return not self._is_open(run)

        before = len(source.candidate)
        await self._sample(source, is_decided)
        if not any(sample.usage.replies for sample in source.candidate[before:]):
            source.obstacle = source.obstacle or Judgement(status="error", summary="no reply came")
        self._revise(source, self._judge(source))
        self._judge_faulty_gates_again()

    def _judge_faulty_gates_again(self) -> None:
        """Revises the results whose rate of faults has moved with the other gates' replies."""
        for run in filter(_has_faults, self._measured()):
            self._revise(run, self._judge(run))

    def _measured(self) -> list[GateRun]:
        return [each for each in self.runs if each.result and not each.obstacle]

    def _is_open(self, run: GateRun) -> bool:
        rates = weigh_faults(self.policy, run, self.runs).rates
        return bool(rates and rates.standing == "open")

    def _judge(self, run: GateRun) -> GateResult:
        try:
            return final_result(self.policy, run, self.runs)
        except Exception as error:
            run.obstacle = _obstacle(run, error)
            return final_result(self.policy, run, self.runs)

    def _subject(self, run: GateRun) -> tuple[Gate[Any], Target]:
        target = replace(self.target, baseline=run.baseline or ())
        return with_waivers(self.policy, run.gate), target

    async def _sample(self, run: GateRun, is_decided: Callable[[Sample], bool]) -> None:
        started = self.ahead.pop(run.gate.label, None)
        rounds = started.items() if started else _rounds(*self._subject(run), self.seats)
        try:
            async with aclosing(rounds):
                async for sample in rounds:
                    run.candidate.append(sample)
                    if is_decided(sample):
                        return
        except Exception as error:
            run.obstacle = _obstacle(run, error)


def _obstacle(run: GateRun, error: Exception) -> Judgement:
    """Describes what kept a gate from measuring. None of it is held against the model."""
    status: Status = "inconclusive" if isinstance(error, StillWorking) else "error"
    if isinstance(error, EndpointError | SandboxError):
        return Judgement(status=status, summary=str(error))
    log.error("the %s gate broke", run.gate.label, exc_info=error)
    return Judgement(status=status, summary=f"{type(error).__name__}: {error}")


def _has_faults(run: GateRun) -> bool:
    return any(sample.faults for sample in run.candidate)


async def _rounds(gate: Gate[Any], target: Target, seats: Seats) -> AsyncGenerator[Sample, None]:
    if isinstance(gate, SeriesGate) and target.at_once > 1:
        rounds = _side_by_side(gate, target, seats).items()
    else:
        rounds = _metered(gate.measure, target)
    async with aclosing(rounds):
        async for sample in rounds:
            yield sample


def _side_by_side(gate: Gate[Any], target: Target, seats: Seats) -> SideBySide[Sample]:
    assert isinstance(gate, SeriesGate)
    return SideBySide((_metered(series, target) for series in gate.series(target)), seats)


async def _metered(series: Series[Sample], target: Target) -> AsyncGenerator[Sample, None]:
    """Gives each sample the usage of the requests that it took."""
    target, before = replace(target, usage=Usage()), Usage()
    async with aclosing(series(target)) as rounds:
        async for sample in rounds:
            sample.usage, before = target.usage.since(before), target.usage.model_copy()
            yield sample

"""Runs a policy's gates, and stops asking as soon as the answer is known."""

import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from gates.client.endpoint import EndpointError, StillWorking
from gates.gate import Gate
from gates.judging import (
    GateRun,
    judge,
    result_of,
    shares_rate,
    skipped,
    weigh_faults,
    with_waivers,
)
from gates.policy import Policy
from gates.results import GateResult, Judgement, Sample, Status
from gates.sandbox import SandboxError
from gates.target import Target
from gates.verdict import may_yet_beat

log = logging.getLogger(__name__)


async def run_gates(
    policy: Policy,
    trials: Sequence[GateRun],
    target: Target,
    report: Callable[[GateRun], None],
    prepare: Callable[[GateRun], Awaitable[None]] | None = None,
    exhaustive: bool = False,
) -> None:
    """Reports each gate as it starts (no result yet), as it ends, and if its result changes."""
    run = _Run(policy, trials, target, report, exhaustive)
    for position, trial in enumerate(trials):
        failed = run.failed
        # Timed gates finish as a group, so that a trade-off between them shows.
        grouped = failed and failed.timed and trial.gate.timed and trial.gate.compares
        if failed and not grouped and not exhaustive:
            trial.result = skipped(trial.gate, f"not run, since {failed.gate} failed")
        else:
            if prepare:
                await prepare(trial)
            report(trial)
            trial.result = await run.take(trial)
        report(trial)
        # The later probes' replies count towards the rate anyway, and may settle it for free.
        if trial.gate.repeatable and not any(t.gate.repeatable for t in trials[position + 1 :]):
            await run.settle_fault_rates()
    fit = trials[0]
    if target.role == "trial" and fit.result and fit.result.status == "passed":
        # An engine that died under the later gates did not fit, and its death is the true reason.
        target.may_strain = not run.failed
        run.revise(fit, await run.take(fit))


async def measure_all(gate: Gate[Any], target: Target) -> list[Sample]:
    """Takes every round of a gate, as the baseline's side of a comparison."""
    samples, role, target.role = [], target.role, "baseline"
    try:
        async with aclosing(_rounds(gate, target)) as rounds:
            async for sample in rounds:
                samples.append(sample)
                if sample.broke:
                    break
    finally:
        target.role = role
    return samples


@dataclass
class _Run:
    policy: Policy
    trials: Sequence[GateRun]
    target: Target
    report: Callable[[GateRun], None]
    exhaustive: bool

    @property
    def failed(self) -> Gate[Any] | None:
        """Returns the first deciding gate that has failed."""
        for trial in self.trials:
            if trial.result and trial.result.status == "failed" and not trial.gate.advisory:
                return trial.gate
        return None

    async def take(self, trial: GateRun) -> GateResult:
        """Measures one gate until it can be judged."""
        earlier = len(trial.candidate)

        def is_decided(sample: Sample) -> bool:
            if self.exhaustive and not (sample.broke or trial.gate.timed):
                return False
            # Weighing faults means going through the whole run, and a clean reply fails nothing.
            news = sample.faults or len(trial.candidate) == earlier + 1
            gate = with_waivers(self.policy, trial.gate)
            if not (news or gate.judge(trial.candidate, trial.baseline, final=False)):
                return False
            result = judge(self.policy, trial, self.trials, final=False)
            return bool(result and not may_yet_beat(self.policy.must_beat, result))

        if not trial.obstacle:
            await self._sample(trial, is_decided)
        return self._judge(trial)

    async def settle_fault_rates(self) -> None:
        """Asks the probes again for as long as more replies could decide a rate of faults."""
        self._judge_faulty_gates_again()
        for trial in self._measured():
            if not self._is_open(trial):
                continue
            # Replies to the other gates would make a fault of these look rarer than it is.
            probes = [t for t in self._measured() if shares_rate(trial, t) and _has_faults(t)]
            for source in cycle(probes):
                if self.failed or source.obstacle or not self._is_open(trial):
                    break
                await self._ask_again(source, trial)

    def revise(self, trial: GateRun, result: GateResult) -> None:
        if result != trial.result:
            trial.result = result
            self.report(trial)

    async def _ask_again(self, source: GateRun, trial: GateRun) -> None:
        def is_decided(sample: Sample) -> bool:
            if sample.faults:
                faults = weigh_faults(self.policy, source, self.trials)
                if faults.blamed or faults.suspect:
                    return bool(faults.blamed)
            return not self._is_open(trial)

        before = len(source.candidate)
        await self._sample(source, is_decided)
        if not any(sample.usage.replies for sample in source.candidate[before:]):
            source.obstacle = source.obstacle or Judgement(status="error", summary="no reply came")
        self.revise(source, self._judge(source))
        self._judge_faulty_gates_again()

    def _judge_faulty_gates_again(self) -> None:
        """Their rate of faults has moved with the replies to the other gates."""
        for trial in filter(_has_faults, self._measured()):
            self.revise(trial, self._judge(trial))

    def _measured(self) -> list[GateRun]:
        done = [each for each in self.trials if each.result and each.result.status != "skipped"]
        return [each for each in done if not each.obstacle]

    def _is_open(self, trial: GateRun) -> bool:
        rates = weigh_faults(self.policy, trial, self.trials).rates
        return bool(rates and rates.standing == "open")

    def _judge(self, trial: GateRun) -> GateResult:
        if not trial.obstacle:
            try:
                if result := judge(self.policy, trial, self.trials):
                    return result
                raise ValueError("it ran out of samples without a judgement")
            except Exception as error:
                trial.obstacle = _obstacle(trial, error)
        return result_of(trial.gate, trial.obstacle)

    async def _sample(self, trial: GateRun, is_decided: Callable[[Sample], bool]) -> None:
        self.target.baseline = trial.baseline or ()
        gate = with_waivers(self.policy, trial.gate)
        try:
            async with aclosing(_rounds(gate, self.target)) as rounds:
                async for sample in rounds:
                    trial.candidate.append(sample)
                    if is_decided(sample):
                        return
        except Exception as error:
            trial.obstacle = _obstacle(trial, error)


def _obstacle(trial: GateRun, error: Exception) -> Judgement:
    """Describes what kept a gate from measuring. None of it is held against the model."""
    status: Status = "inconclusive" if isinstance(error, StillWorking) else "error"
    if isinstance(error, EndpointError | SandboxError):
        return Judgement(status=status, summary=str(error))
    log.error("the %s gate broke", trial.gate.gate, exc_info=error)
    return Judgement(status=status, summary=f"{type(error).__name__}: {error}")


def _has_faults(trial: GateRun) -> bool:
    return any(sample.faults for sample in trial.candidate)


async def _rounds(gate: Gate[Any], target: Target) -> AsyncGenerator[Sample, None]:
    before = target.usage.model_copy()
    async with aclosing(gate.measure(target)) as rounds:
        async for sample in rounds:
            sample.usage, before = target.usage.since(before), target.usage.model_copy()
            yield sample

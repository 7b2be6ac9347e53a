"""Runs a policy's gates, and stops asking as soon as the answer is known."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

from gates.client.endpoint import EndpointError, StillWorking
from gates.common.side_by_side import ConcurrencyLimit, SideBySide
from gates.gate import Gate, ItemGate
from gates.judging import (
    GateRun,
    compare,
    ends_gate,
    excuses_for,
    final_result,
    is_decisive,
    judge,
    plain_in_earlier_attempts,
    with_waivers,
)
from gates.must_beat import may_yet_beat
from gates.pace import Pace
from gates.policy import Policy
from gates.results import GateResult, Judgement, Sample, Status
from gates.same_model import inherit
from gates.sampling import first_samples, samples_of, start_tries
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
    runner = _Runner(policy, runs, target, report, exhaustive, ConcurrencyLimit(target.at_once))
    try:
        for position, run in enumerate(runs):
            if _is_measured(run):
                run.result = runner.judge(run)
            elif halt := runner.halted_by(run):
                run.obstacle = Judgement(status="skipped", summary=f"not run, since {halt}")
                await runner.stop_working_ahead()
                run.result = runner.judge(run)
            else:
                if prepare:
                    await prepare(run)
                else:
                    runner.work_ahead(runs[position:])
                report(run)
                run.result = await runner.take(run)
            report(run)
            if not (exhaustive or runner.failed):
                inherit(policy, runs)
    finally:
        await runner.stop_working_ahead()
    if target.role == "trial":
        await runner.measure_survival()


async def measure_all(gate: Gate[Any], target: Target) -> list[Sample]:
    """Takes a gate's first samples of the baseline."""
    samples = []
    async with aclosing(first_samples(gate, replace(target, role="baseline"))) as rounds:
        async for sample in rounds:
            samples.append(sample)
            if sample.broke:
                break
    return samples


def expect_gate(gate: Gate[Any], target: Target, label: str, passes: float = 1) -> None:
    """Adds a gate to the work that the target's progress is a share of."""
    usual = (0, 0) if gate.checks_liveness else gate.estimate_seconds([], USUAL_PACE)
    seconds, questions = passes * (usual[0] if usual else USUAL_SECONDS), None
    if isinstance(gate, ItemGate):
        seconds *= gate.passes(target) / gate.allowance.passes
        questions = len(gate.first_tries(target))
    target.progress.expect(label, seconds, questions)


@dataclass
class _Runner:
    policy: Policy
    runs: Sequence[GateRun]
    target: Target
    report: Callable[[GateRun], None]
    exhaustive: bool
    limit: ConcurrencyLimit
    ahead: dict[str, SideBySide[Sample]] = field(default_factory=dict)  # by the gate's label

    def halted_by(self, run: GateRun) -> str | None:
        """Says why a gate is not worth running any more."""
        first, failed = self.runs[0], self.failed
        if first.gate.checks_liveness and not all(each.survived for each in first.candidate):
            return f"{first.gate.label} failed"
        # Timed gates finish as a group, so that a trade-off between them shows.
        if not failed or self.exhaustive or (failed.timed and run.gate.needs_idle_baseline):
            return None
        return f"{failed.label} failed"

    def work_ahead(self, coming: Sequence[GateRun]) -> None:
        """Lines up the next gates' first tries, so that no sequence idles as one gate ends."""

        def shares_limit(run: GateRun) -> bool:
            gate, target = run.gate, self.target
            return isinstance(gate, ItemGate) and 1 < gate.at_once(target) == target.at_once

        for run in takewhile(shares_limit, coming):
            gate, target = self._subject(run)
            assert isinstance(gate, ItemGate)
            if not (run.obstacle or run.is_measured or gate.label in self.ahead):
                tries = gate.first_tries(target)
                self.ahead[gate.label] = start_tries(gate, target, tries, self.limit)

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
        if not (run.obstacle or _is_measured(run)):
            try:
                await (self._ask_items if isinstance(run.gate, ItemGate) else self._take_rounds)(
                    run
                )
            except Exception as error:
                run.obstacle = obstacle_for(run, error)
        return self.judge(run)

    async def measure_survival(self) -> None:
        """Looks at the engine again. If it died under the later gates, that is the true reason."""
        may_strain = self.exhaustive or not self.failed
        for run in self.runs:
            if run.gate.checks_liveness and run.result and run.result.status == "passed":
                self.target = replace(self.target, may_strain=may_strain and not run.is_measured)
                if (result := await self.take(run)) != run.result:
                    run.result = result
                    self.report(run)

    def judge(self, run: GateRun) -> GateResult:
        try:
            return final_result(self.policy, run)
        except Exception as error:
            run.obstacle = obstacle_for(run, error)
            return final_result(self.policy, run)

    async def _take_rounds(self, run: GateRun) -> None:
        (gate, target), is_first = self._subject(run), True
        async with aclosing(first_samples(gate, target)) as rounds:
            async for sample in rounds:
                run.candidate.append(sample)
                if self.exhaustive and not (sample.broke or gate.timed):
                    continue
                # Counting faults means going through every sample, and a clean one fails nothing.
                if is_first or sample.faults or gate.judge(run.candidate, run.baseline, False):
                    result = judge(self.policy, run, final=False)
                    if result and not may_yet_beat(self.policy.must_beat, result):
                        return
                is_first = False

    async def _ask_items(self, run: GateRun) -> None:
        """Takes the first tries, and then more wherever the candidate looks worse."""
        gate, target = self._subject(run)
        assert isinstance(gate, ItemGate)
        comparison, excuses = compare(self.policy, run), excuses_for(self.policy, run)
        started = self.ahead.pop(gate.label, None)
        samples = started.items() if started else first_samples(gate, target)
        while True:
            async with aclosing(samples):
                async for sample in samples:
                    run.candidate.append(sample)
                    failures = comparison.add("candidate", sample)
                    if sample.broke:
                        return
                    if self.exhaustive or not failures:
                        continue
                    if any(is_decisive(self.policy, each) for each in excuses.remaining(sample)):
                        return
                    if any(map(ends_gate, comparison.contrasts(failures))):
                        return
            is_lost = plain_in_earlier_attempts(self.policy, run)
            if is_lost or not (tries := comparison.next_tries("candidate")):
                return
            samples = samples_of(gate, target, tries)

    def _subject(self, run: GateRun) -> tuple[Gate[Any], Target]:
        target = replace(self.target, baseline=run.baseline or ())
        return with_waivers(self.policy, run.gate), target


def _is_measured(run: GateRun) -> bool:
    """Tells whether it has all its samples. Every start of an engine is watched for survival."""
    return run.is_measured and not run.gate.checks_liveness


def obstacle_for(run: GateRun, error: Exception) -> Judgement:
    """Describes what kept a gate from measuring. None of it is held against the model."""
    status: Status = "inconclusive" if isinstance(error, StillWorking) else "error"
    if isinstance(error, EndpointError | SandboxError):
        return Judgement(status=status, summary=str(error))
    log.error("the %s gate broke", run.gate.label, exc_info=error)
    return Judgement(status=status, summary=f"{type(error).__name__}: {error}")

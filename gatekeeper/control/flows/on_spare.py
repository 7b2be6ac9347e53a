"""Trials on the lane's spare, against a copy of the baseline there. The lane stays open."""

from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, replace

from gatekeeper.control.flows.attempt import Attempt
from gatekeeper.control.flows.interference import undisturbed
from gatekeeper.control.flows.trials import Trials, Work
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.measuring.baseline import require_comparable
from gatekeeper.control.measuring.longest_prompt import recall_longest_prompt
from gatekeeper.control.measuring.targets import baseline_target
from gatekeeper.control.spares.slot import SpareSlot
from gatekeeper.recipes.recipe import Recipe
from gates.target import Target


@dataclass
class TrialsOnSpare(Trials):
    copy: Recipe  # of the baseline

    async def measure_baseline(self) -> None:
        served = await recall_longest_prompt(self.job.lane, self.baseline.recipe)
        for run in self.gates:
            outgrown = run.baseline and run.gate.longest_prompt(run.baseline) < served
            if run.gate.checks_liveness and outgrown and not run.is_measured:
                run.baseline = None
        if any(run.baseline is None for run in self.gates):
            await self._with_a_copy(self._measure_all)

    def drained(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()  # no client uses the spare

    async def time_baseline(self) -> None:
        """The copy has been timed with the rest."""

    async def run_trial(self, attempt: Attempt) -> None:
        attempt.record.phase("gating")
        attempt.record.note("Starting the candidate on the spare.")
        await self._start_and_gate(attempt, parked=None)

    async def with_baseline(self, work: Work, alone: bool) -> None:
        await self.make_room()
        await self._with_a_copy(work)

    async def make_room(self) -> None:
        if self.trial:  # any other engine here is removed as the next one starts
            await super().make_room()

    async def _measure_all(self, target: Target) -> None:
        for gate in self.gates:
            await self.measure(target, [gate])
            require_comparable(self.job.policy, self.gates)
        await self._deepen_baseline(replace(target, may_strain=True), self.gates)

    async def _with_a_copy(self, work: Work) -> None:
        job, spare = self.job, self.job.slot
        assert isinstance(spare, SpareSlot)
        job.phase("baseline")
        job.note("Starting a copy of the baseline on the spare.")
        copy = await spare.start(job, self.copy, self.setup.record.run.id)

        async def measure() -> None:
            seconds = await spare.await_known_good(job, copy, "A copy of the baseline")
            async with baseline_target(self.setup, copy, seconds) as target:
                await work(target)

        await undisturbed(spare, None, copy, measure())
        await spare.clear(Reporter(job.lane))  # the copy's log is not the candidate's

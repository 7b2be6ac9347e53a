"""Trials on the lane's spare, against a copy of the baseline there. The lane stays open."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from gatekeeper.control.candidates.fetching import require_as_tested
from gatekeeper.control.candidates.spare import Cards
from gatekeeper.control.flows.interference import undisturbed
from gatekeeper.control.flows.stand_in import await_start, start_stand_in
from gatekeeper.control.flows.trial import Trial
from gatekeeper.control.flows.venue import Entry, Venue, Work
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.settle import arm, take_over
from gatekeeper.control.lane.spare import empty_spare, launch_on_spare, serve_from_spare
from gatekeeper.control.measuring import baseline
from gatekeeper.control.measuring.longest_prompt import recall_longest_prompt
from gatekeeper.control.measuring.targets import baseline_target
from gatekeeper.recipes.recipe import Recipe
from gates.target import Target


@dataclass
class OnSpare(Venue):
    """Its `setup` has the lane as the spare's engines see it."""

    lane: Lane
    copy: Recipe  # of the baseline
    cards: Cards

    @asynccontextmanager
    async def opened(self, entries: list[Entry]) -> AsyncIterator[None]:
        served = await recall_longest_prompt(self.lane, self.reference.recipe)
        for run in self.gates:
            outgrown = run.baseline and run.gate.longest_prompt(run.baseline) < served
            if run.gate.checks_liveness and outgrown and not run.is_measured:
                run.baseline = None
        if any(run.baseline is None for run in self.gates):
            await self._with_a_copy(self._measure_baseline)
        yield

    async def hold_trial(self, entry: Entry, following: Entry | None) -> None:
        record, setup = entry.context.record, self.setup_for(entry)
        record.phase("gating")
        record.note("Starting the candidate on the spare.")
        recipe = entry.candidate.recipe
        self.trial = await launch_on_spare(self.lane, record, recipe, record.run.id)
        trial = Trial(setup, self.trial, bool(self.cards.caveat), entry.is_second_start)
        gating = trial.run_gates(entry.gates, self.reference)
        await undisturbed(setup.context.lane, None, self.trial, gating)

    async def clear(self) -> None:
        self.trial = None
        await empty_spare(self.lane, self.setup.context.company)

    async def with_baseline(self, work: Work, alone: bool) -> None:
        await self.clear()
        await self._with_a_copy(work)

    async def promote(self, entry: Entry) -> None:
        context, lane, record = entry.context, self.lane, entry.context.record
        await self.require_unchanged(entry)
        if self.trial:
            await serve_from_spare(lane, record, self.trial)
        else:
            await start_stand_in(context, entry.candidate)
        await context.drain()
        await require_as_tested(lane, entry.candidate)
        await arm(lane, record)
        await take_over(lane, record, entry.candidate)

    async def _measure_baseline(self, target: Target) -> None:
        for gate in self.gates:
            await self.measure(target, [gate])
            baseline.require_comparable(self.setup.context.policy, self.gates)
        for run in self.to_strain():
            await self.strain(target, run)
            await self.setup.cache.keep_baseline(run.gate, target.boot_id, run.baseline or [])

    async def _with_a_copy(self, work: Work) -> None:
        context, company = self.setup.context, self.setup.context.company
        company.phase("baseline")
        company.note("Starting a copy of the baseline on the spare.")
        copy = await launch_on_spare(self.lane, company, self.copy, context.record.run.id)

        async def measure() -> None:
            seconds = await await_start(context.lane, company, copy, "A copy of the baseline")
            async with baseline_target(self.setup, copy, seconds) as target:
                await work(target)

        await undisturbed(context.lane, None, copy, measure())
        await empty_spare(self.lane)

"""Trials in the baseline's place: drain, swap, gate. However it ends, the worker restores."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from gatekeeper.control.candidates.fetching import require_as_tested
from gatekeeper.control.candidates.models import preload_weights
from gatekeeper.control.errors import Stop
from gatekeeper.control.flows.interference import undisturbed
from gatekeeper.control.flows.trial import Trial
from gatekeeper.control.flows.venue import Entry, Venue, Work
from gatekeeper.control.lane.converge import vacate
from gatekeeper.control.lane.restorable import require_restorable
from gatekeeper.control.lane.settle import arm, bring_back, reopen, take_over
from gatekeeper.control.measuring import baseline
from gatekeeper.control.measuring.longest_prompt import remember_longest_prompt
from gatekeeper.control.measuring.outage import estimate_outage, time_to_spend, within_max_offline
from gatekeeper.control.measuring.targets import baseline_target
from gates.judging import GateRun


@dataclass
class Swap(Venue):
    @asynccontextmanager
    async def opened(self, entries: list[Entry]) -> AsyncIterator[None]:
        context, lane = self.setup.context, self.setup.context.lane
        await self._measure([each for each in self.gates if not each.gate.needs_idle_baseline])
        await self._time_while_idle()
        due = [each for each in self.gates if not each.is_measured]
        outage = await estimate_outage(lane, self.setup.cache, due, len(entries))
        seconds = time_to_spend(lane, outage)
        if any(run.baseline is None and not run.obstacle for run in self.gates):
            context.company.plan(
                "The baseline could not be timed with the lane open, so this outage begins with it."
            )
        await preload_weights(lane, entries[0].candidate.recipe)
        async with within_max_offline(lane, seconds):
            self.deadline = time.monotonic() + seconds
            expected = outage.most + len(entries) * context.request.keep
            await context.drain(seconds=min(expected, lane.config.max_offline))
            context.company.phase("baseline")
            for gate in self.gates:  # one by one, so that the first that is unusable ends it
                await self._measure([gate])
            await self._stop_baseline()
            yield

    async def hold_trial(self, entry: Entry, following: Entry | None) -> None:
        lane, record = self.setup.context.lane, entry.context.record
        self.trial = instance = await lane.runtime.launch(entry.candidate.recipe, record.run.id)
        trial = Trial(self.setup_for(entry), instance, is_second=entry.is_second_start)
        gating = trial.run_gates(entry.gates, self.reference)
        upcoming = following.candidate if following else lane.journal.baseline

        async def preload() -> None:
            while record.run.phase != "gating":  # until then the disk is the trial's
                await asyncio.sleep(1)
            await preload_weights(lane, upcoming.recipe)

        preloading = asyncio.create_task(preload())
        try:
            await undisturbed(lane, self.serving, instance, gating)
        finally:
            preloading.cancel()

    async def clear(self) -> None:
        """Removes the last trial, and sees the baseline's stop through."""
        if not await vacate(self.setup.context.lane, self.setup.context.company):
            raise Stop(
                "error", "The baseline's GPU memory was not freed, so no trial could be fair."
            )

    async def with_baseline(self, work: Work, alone: bool) -> None:
        lane, company = self.setup.context.lane, self.setup.context.company
        node = self.serving.recipe.placement.node
        self.serving = await (bring_back if alone else reopen)(lane, company)
        if alone and self.serving.recipe.placement.node != node:
            reason = "The baseline came back on another node, so it cannot be timed again."
            raise Stop("inconclusive", reason)
        company.phase("baseline" if alone else "rechecking")
        async with baseline_target(self.setup, self.serving) as target:
            await undisturbed(lane, self.serving, None, work(target))

    async def promote(self, entry: Entry) -> None:
        context, lane, record = entry.context, entry.context.lane, entry.context.record
        if not lane.journal.state.intent:  # the baseline was asked again, with the lane open
            await self.require_unchanged(entry)
            record.request.offline_before = record.run.offline_seconds
            await context.drain()
            await arm(lane, record)
        await require_as_tested(lane, entry.candidate)
        await take_over(lane, record, entry.candidate)

    async def _measure(self, gates: list[GateRun]) -> None:
        lane = self.setup.context.lane
        if any(gate.baseline is None for gate in gates):
            async with baseline_target(self.setup, self.serving) as target:
                await undisturbed(lane, self.serving, None, self.measure(target, gates))
        baseline.require_comparable(self.setup.context.policy, self.gates)

    async def _time_while_idle(self) -> None:
        """Takes the baseline's timed samples with the lane open, until a client comes."""
        lane = self.setup.context.lane
        before = await lane.router.ensure()

        async def await_client() -> None:
            while (now := await lane.router.ensure()).answered == before.answered:
                if now.in_flight:
                    return
                await asyncio.sleep(lane.config.drain.poll / 10)

        for run in self.gates:
            if run.baseline is not None or run.obstacle or before.in_flight:
                continue
            taken = GateRun(run.gate)
            async with baseline_target(self.setup, self.serving) as target:
                timing = asyncio.create_task(self.measure(replace(target, wait_turn=None), [taken]))
                client = asyncio.create_task(await_client())
                try:
                    await asyncio.wait([timing, client], return_when=asyncio.FIRST_COMPLETED)
                finally:
                    for task in (timing, client):
                        task.cancel()
                    await asyncio.gather(timing, client, return_exceptions=True)
            if not taken.baseline or baseline.refusal(self.setup.context.policy, [taken]):
                return
            run.baseline = taken.baseline

    async def _stop_baseline(self) -> None:
        lane, company = self.setup.context.lane, self.setup.context.company
        await require_restorable(lane, self.serving)  # a client may have loaded an adapter since
        company.phase("swapping")
        await arm(lane, company)
        survived = True
        for run in self.to_strain():  # it is armed, so a crash costs the lane nothing
            async with baseline_target(self.setup, self.serving) as target:
                await self.strain(target, run)
            samples = run.baseline or []
            longest = run.gate.longest_prompt(samples)
            remember_longest_prompt(lane, lane.journal.baseline.recipe, longest)
            survived &= all(sample.survived for sample in samples)
        await self.clear()
        if not survived and (parked := await lane.find(self.serving.id)):
            self.serving = replace(self.serving, boot=parked.boot)  # it may have restarted

"""Trials in the baseline's place, with the lane closed."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from gatekeeper.control.candidates.models import preload_weights
from gatekeeper.control.errors import Stop
from gatekeeper.control.flows.attempt import Attempt
from gatekeeper.control.flows.interference import undisturbed
from gatekeeper.control.flows.trials import Trials, Work
from gatekeeper.control.lane.restorable import require_restorable
from gatekeeper.control.lane.settle import bring_back, reopen
from gatekeeper.control.measuring.baseline import refusal, require_comparable
from gatekeeper.control.measuring.longest_prompt import remember_longest_prompt
from gatekeeper.control.measuring.outage import (
    estimate_outage,
    restore_seconds,
    time_to_spend,
    within_max_offline,
)
from gatekeeper.control.measuring.targets import baseline_target
from gatekeeper.runtimes.base import Instance
from gates.judging import GateRun


class _ClientCame(Exception):
    pass


class TrialsInPlace(Trials):
    _limit: asyncio.Timeout  # of the outage

    async def measure_baseline(self) -> None:
        untimed = [run for run in self.gates if not run.gate.needs_idle_baseline]
        await self._measure(untimed)
        async with baseline_target(self.setup, self._engine) as target:
            await undisturbed(
                self.job.slot, self._engine, None, self._deepen_baseline(target, untimed)
            )
        await self._time_while_idle()

    @asynccontextmanager
    async def drained(self) -> AsyncIterator[None]:
        job, lane, trials = self.job, self.job.lane, len(self.attempts)
        due = [run for run in self.gates if not run.is_measured]
        outage = await estimate_outage(lane, self.setup.cache, due, trials)
        seconds = time_to_spend(lane, outage)
        await preload_weights(lane, self.attempts[0].candidate.recipe)
        async with within_max_offline(lane, seconds) as self._limit:
            self.deadline = time.monotonic() + seconds
            await self._drain(min(outage.most + trials * job.order.keep, lane.config.max_offline))
            yield

    async def time_baseline(self) -> None:
        self.job.phase("baseline")
        for gate in self.gates:  # one by one, so that the first that is unusable ends it
            await self._measure([gate])

    async def make_room(self) -> None:
        """Stops the baseline for the first trial, and removes the last trial for any other."""
        job, lane = self.job, self.job.lane
        if lane.journal.intent.armed:
            await super().make_room()
            return
        await require_restorable(lane, self._engine)  # a client may have loaded an adapter since
        job.phase("swapping")
        await job.arm()
        survived = await self._survives_strain()
        await self._stop_baseline(survived)

    async def run_trial(self, attempt: Attempt) -> None:
        lane, later = self.job.lane, self.attempts[self.attempts.index(attempt) + 1 :]
        upcoming = later[0].candidate if later else lane.journal.baseline

        async def preload() -> None:
            while attempt.record.run.phase != "gating":  # until then the disk is the trial's
                await asyncio.sleep(1)
            await preload_weights(lane, upcoming.recipe)

        preloading = asyncio.create_task(preload())
        try:
            await self._start_and_gate(attempt, parked=self._engine)
        finally:
            preloading.cancel()

    async def with_baseline(self, work: Work, alone: bool) -> None:
        job, node = self.job, self._engine.recipe.placement.node
        if alone:  # the time that was set aside for the restore is spent now
            self._limit.reschedule((self._limit.when() or 0) + restore_seconds(job.lane))
        self._runs_as(await (bring_back if alone else reopen)(job.lane, job))
        if alone and self._engine.recipe.placement.node != node:
            reason = "The baseline came back on another node, so it cannot be timed again."
            raise Stop("inconclusive", reason)
        job.phase("baseline" if alone else "rechecking")
        if alone:
            await self._keep_clients_away()
        async with baseline_target(self.setup, self._engine) as target:
            await undisturbed(job.slot, self._engine, None, work(target))

    async def _drain(self, seconds: float) -> None:
        if any(run.baseline is None and not run.obstacle for run in self.gates):
            self.job.plan(
                "The baseline could not be timed with the lane open, so this outage begins with it."
            )
        await self.job.drain(seconds)

    async def _stop_baseline(self, has_survived: bool) -> None:
        await super().make_room()
        if not has_survived and (parked := await self.job.lane.find(self._engine.id)):
            self._runs_as(replace(self._engine, boot=parked.boot))  # it may have restarted

    async def _keep_clients_away(self) -> None:
        """A baseline that is brought back in a closed lane has none."""

    @property
    def _engine(self) -> Instance:
        return self.baseline.engine

    def _runs_as(self, engine: Instance) -> None:
        self.baseline = replace(self.baseline, engine=engine)

    async def _measure(self, gates: list[GateRun]) -> None:
        if any(gate.baseline is None for gate in gates):
            async with baseline_target(self.setup, self._engine) as target:
                await undisturbed(self.job.slot, self._engine, None, self.measure(target, gates))
        require_comparable(self.job.policy, self.gates)

    async def _time_while_idle(self) -> None:
        """Takes the baseline's timed samples with the lane open, until a client comes."""
        lane = self.job.lane
        before = await lane.router.ensure()

        async def require_no_client() -> None:
            """Comes between two requests, since an engine may die of one that is dropped."""
            now = await lane.router.ensure()
            if now.in_flight or now.answered != before.answered:
                raise _ClientCame

        for run in self.gates:
            if run.baseline is not None or run.obstacle or before.in_flight:
                continue
            taken = GateRun(run.gate)
            async with baseline_target(self.setup, self._engine) as target:
                with suppress(_ClientCame, Stop):
                    await self.measure(replace(target, wait_turn=require_no_client), [taken])
            if not taken.baseline or refusal(self.job.policy, [taken]):
                return
            run.baseline = taken.baseline

    async def _survives_strain(self) -> bool:
        """Strains it once the job is armed, when a crash of the baseline costs the lane nothing."""
        async with baseline_target(self.setup, self._engine) as target:
            survived = await self._deepen_baseline(replace(target, may_strain=True), self.gates)
        if not any(each.broke for run in self.gates for each in run.baseline or []):
            remember_longest_prompt(self.job.lane, self.baseline.recipe, self._longest_prompt)
        return survived

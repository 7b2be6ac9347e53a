"""A canary's trials, with the steps that differ between the lane's own place and a spare."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from typing import Any

from gatekeeper.control.flows.attempt import Attempt
from gatekeeper.control.flows.interference import undisturbed
from gatekeeper.control.flows.preflight import Baseline
from gatekeeper.control.flows.trial import Trial
from gatekeeper.control.jobs.job import Job
from gatekeeper.control.measuring.baseline import measure
from gatekeeper.control.measuring.setup import GateSetup
from gatekeeper.runtimes.base import Instance
from gates.judging import GateRun
from gates.runner import measure_all
from gates.target import Target

Work = Callable[[Target], Coroutine[Any, Any, None]]


@dataclass
class Trials(ABC):
    job: Job
    setup: GateSetup
    baseline: Baseline
    attempts: list[Attempt]
    gates: list[GateRun]  # with the baseline's samples, which all the attempts share
    trial: Instance | None = field(default=None, init=False)  # the latest, while it runs
    deadline: float = field(default=math.inf, init=False)  # for the gates, on the monotonic clock

    @abstractmethod
    async def measure_baseline(self) -> None:
        """Measures as much of the baseline as can be with the lane open."""

    @abstractmethod
    def drained(self) -> AbstractAsyncContextManager[None]:
        """Keeps clients away from the slot, for as long as `max_offline` allows."""

    @abstractmethod
    async def time_baseline(self) -> None:
        """Measures what is left of the baseline, now that no client uses it."""

    @abstractmethod
    async def run_trial(self, attempt: Attempt) -> None:
        """Starts the candidate, and runs its gates."""

    @abstractmethod
    async def with_baseline(self, work: Work, alone: bool) -> None:
        """Starts the baseline again after the trials, and awaits `work` on it.

        With `alone`, no client may use that engine meanwhile.
        """

    async def make_room(self) -> None:
        self.trial = None
        await self.job.slot.clear(self.job)

    def setup_for(self, attempt: Attempt) -> GateSetup:
        return replace(
            self.setup, record=attempt.record, hook=attempt.hook, rehearsed=attempt.rehearsed
        )

    async def measure(self, target: Target, gates: list[GateRun], again: bool = False) -> None:
        for gate in gates:
            await measure(self.setup, gate, target, again)

    async def _start_and_gate(self, attempt: Attempt, parked: Instance | None) -> None:
        slot, record = self.job.slot, attempt.record
        self.trial = await slot.start(record, attempt.candidate.recipe, record.run.id)
        trial = Trial(
            self.setup_for(attempt), self.trial, attempt.compared, attempt.is_second_start
        )
        await undisturbed(slot, parked, self.trial, trial.run_gates(attempt.gates, self.baseline))

    async def _deepen_baseline(self, target: Target, gates: list[GateRun]) -> bool:
        """Asks it what it has not shown yet and now can. Returns whether it surely survived."""
        survived = True
        for run in (each for each in gates if not each.is_measured):
            target = replace(
                target, longest_served=max(self._longest_prompt, target.longest_served)
            )
            if not (run.baseline and run.gate.needs_long_prompt(run.baseline, target)):
                continue
            asking = "whether it survives" if target.may_strain else "more of"
            self.job.note(f"Asking the baseline {asking} what {run.gate.label} asks.")
            taken = await measure_all(run.gate, replace(target, baseline=run.baseline))
            run.baseline = [*run.baseline, *taken]
            if not any(each.broke for each in taken):  # or an open lane would be asked the rest
                sound = [each for each in taken if not each.had_server_error]
                await self.setup.cache.deepen_baseline(run.gate, target.boot_id, sound)
            if not all(each.survived for each in taken):
                survived = False
                if not await target.endpoint.healthy():
                    break
        return survived

    @property
    def _longest_prompt(self) -> int:
        """Returns the tokens of the longest prompt that the baseline's samples show it to serve."""
        measured = (run.gate.longest_prompt(run.baseline) for run in self.gates if run.baseline)
        return max(measured, default=0)

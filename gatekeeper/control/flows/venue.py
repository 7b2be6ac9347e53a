"""Where a canary's trials are held: in the baseline's place, or on a spare."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Coroutine
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from typing import Any

from gatekeeper.control.candidates.fetching import require_as_tested
from gatekeeper.control.errors import Stop
from gatekeeper.control.flows.preflight import restorable_baseline
from gatekeeper.control.flows.trial import Reference
from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.measuring import baseline
from gatekeeper.control.measuring.setup import GateSetup
from gatekeeper.control.run.context import RunContext
from gatekeeper.runtimes.base import Instance
from gates.hooks import Hook
from gates.judging import GateRun
from gates.runner import measure_all
from gates.target import Target

Work = Callable[[Target], Coroutine[Any, Any, None]]


@dataclass(eq=False)
class Entry:
    """A candidate that has passed its preflight."""

    context: RunContext
    candidate: EngineRecord
    hook: Hook | None
    rehearsed: Collection[str]
    gates: list[GateRun] = field(default_factory=list)
    is_second_start: bool = False


@dataclass
class Venue(ABC):
    setup: GateSetup
    serving: Instance
    reference: Reference
    gates: list[GateRun]  # with the baseline's samples, which all the entries share
    trial: Instance | None = field(default=None, init=False)  # the latest, while it runs
    deadline: float = field(default=math.inf, init=False)  # for the gates, on the monotonic clock

    @abstractmethod
    def opened(self, entries: list[Entry]) -> AbstractAsyncContextManager[None]:
        """Measures the baseline, and makes room for trials."""

    @abstractmethod
    async def hold_trial(self, entry: Entry, following: Entry | None) -> None:
        """Starts the candidate, and runs the entry's gates."""

    @abstractmethod
    async def clear(self) -> None:
        """Removes the last trial, to make room for the next."""

    @abstractmethod
    async def with_baseline(self, work: Work, alone: bool) -> None:
        """Starts the baseline again after the trials, and awaits `work` on it.

        With `alone`, no client may use that engine meanwhile.
        """

    @abstractmethod
    async def promote(self, entry: Entry) -> None:
        """Has a candidate that has just passed take the lane."""

    async def require_unchanged(self, entry: Entry) -> None:
        """Makes sure of both sides before a promotion, when the lane has been open meanwhile."""
        lane = entry.context.lane
        await restorable_baseline(entry.context)
        if lane.journal.baseline.recipe.sha256 != self.reference.recipe.sha256:
            raise Stop("aborted", "The baseline has changed since the trial began.")
        await require_as_tested(lane, entry.candidate)

    def setup_for(self, entry: Entry) -> GateSetup:
        context = replace(entry.context, lane=self.setup.context.lane)
        return replace(self.setup, context=context, hook=entry.hook, rehearsed=entry.rehearsed)

    async def measure(self, target: Target, gates: list[GateRun], again: bool = False) -> None:
        for gate in gates:
            await baseline.measure(self.setup, gate, target, again)

    def to_strain(self) -> list[GateRun]:
        """Returns the gates that have something to ask that may be too much for the baseline."""
        due = [each for each in self.gates if not each.is_measured]
        return [
            each for each in due if each.baseline and each.gate.needs_long_prompt(each.baseline)
        ]

    async def strain(self, target: Target, run: GateRun) -> None:
        note = f"Asking the baseline whether it survives what {run.gate.label} asks."
        self.setup.context.company.note(note)
        taken = await measure_all(run.gate, replace(target, may_strain=True))
        run.baseline = [*(run.baseline or []), *taken]

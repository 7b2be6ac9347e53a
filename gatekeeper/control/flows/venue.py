"""Where a canary's trials are held: in the baseline's place, or on a spare."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace

from gatekeeper.control.flows.trial import Reference
from gatekeeper.control.lane.journal_format import Served
from gatekeeper.control.measuring import baseline
from gatekeeper.control.measuring.setup import GateSetup
from gatekeeper.control.run.context import RunContext
from gatekeeper.runtimes.base import Instance
from gates.hooks import Hook
from gates.judging import GateRun
from gates.runner import measure_all
from gates.target import Target


@dataclass
class Entry:
    """A candidate that has passed its preflight."""

    context: RunContext
    candidate: Served
    hook: Hook | None
    rehearsed: Collection[str]
    gates: list[GateRun] = field(default_factory=list)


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
    async def measure_again(self, gates: list[GateRun]) -> None:
        """Starts the baseline afresh, and adds to its samples."""

    @abstractmethod
    async def promote(self, entry: Entry) -> None:
        """Has a candidate that has just passed take the lane."""

    def setup_for(self, entry: Entry) -> GateSetup:
        context = replace(entry.context, lane=self.setup.context.lane)
        return replace(self.setup, context=context, hook=entry.hook, rehearsed=entry.rehearsed)

    async def measure(self, target: Target, gates: list[GateRun], again: bool = False) -> None:
        for gate in gates:
            await baseline.measure(self.setup, gate, target, again)

    def to_strain(self) -> list[GateRun]:
        """Returns the gates that have something to ask that may be too much for the baseline."""
        return [e for e in self.gates if e.baseline and e.gate.wants_to_strain(e.baseline)]

    async def strain(self, target: Target, run: GateRun) -> None:
        note = f"Asking the baseline whether it survives what {run.gate.label} asks."
        self.setup.context.company.note(note)
        taken = await measure_all(run.gate, replace(target, may_strain=True))
        run.baseline = [*(run.baseline or []), *taken]

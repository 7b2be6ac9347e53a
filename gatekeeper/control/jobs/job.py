"""A job: one run, or a batch that shares an outage. What happens to the lane is noted in each."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from datetime import datetime
from typing import Any, Literal

from gatekeeper.config.cron import next_opening
from gatekeeper.control.candidates.hooks import unshared_mitigation
from gatekeeper.control.errors import EXPECTED, Conflict, Stop, ending_for
from gatekeeper.control.jobs.order import Order
from gatekeeper.control.jobs.preconditions import job_refusal
from gatekeeper.control.lane.adapters import lasting_adapters
from gatekeeper.control.lane.drain import drain
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.replace import arm
from gatekeeper.control.lane.replica_traffic import begin_roll, can_roll
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.lane.slot import Slot
from gatekeeper.control.run.recorder import Recorder
from gatekeeper.records.runs import Kind, Outcome, Phase, Run, VerificationStep, now
from gatekeeper.runtimes.base import Instance
from gates.policy import Policy
from gates.results import Evidence, Verdict

log = logging.getLogger(__name__)


class WindowClosed(Exception):
    """Preflight outlasted the maintenance window, so the job waits for the next."""


class Interrupted(Stop):
    def __init__(self, reason: str) -> None:
        super().__init__("aborted", reason)


class Job(Reporter):
    def __init__(
        self,
        order: Order,
        records: list[Recorder],
        slot: Slot,
        policy: Policy | None,
        announce: Callable[[Run], None],
    ) -> None:
        super().__init__(slot.lane)
        self.lane: Lane = slot.lane
        self.order = order
        self.records = records
        self.slot = slot
        self.current = records[0]  # the run whose turn it is, or was last
        self.under_trial: Recorder | None = None
        self._policy = policy
        self._announce = announce
        self._flow: asyncio.Task[None] | None = None
        self._interruption: str | None = None

    # What it is.

    @property
    def id(self) -> str:
        return self.records[0].run.id

    @property
    def kind(self) -> Kind:
        return self.current.run.kind

    @property
    def policy(self) -> Policy:
        assert self._policy, "only a canary and a check run gates"
        return self._policy

    @property
    def runs_on_the_host(self) -> bool:
        return bool(self._policy and any(gate.host_access for gate in self._policy.gates))

    @property
    def members(self) -> list[Recorder]:
        """Returns the runs that have not finished."""
        return [each for each in self.records if each.run.phase != "done"]

    @property
    def undecided(self) -> list[Recorder]:
        return [each for each in self.records if not each.run.verdict]

    @property
    def is_urgent(self) -> bool:
        """Tells whether it goes before all other jobs, and interrupts the one under way."""
        return self.kind == "rollback"

    @property
    def outlives_controller(self) -> bool:
        """Tells whether the next controller carries it on. Nobody would ask again for the watch."""
        return bool(self.order.cause and self.undecided)

    @property
    def rolls(self) -> bool:
        return self.current.run.rolls

    @property
    def needs_gpus(self) -> bool:
        return self.kind != "check" or self.order.drain

    @property
    def afterwards(self) -> Literal["restore", "keep", "promote"]:
        """Says what follows a canary's pass."""
        if self.order.keep:
            return "keep"
        run = self.current.run
        is_manual = self.order.skip_auto_promotion or self.lane.config.promotion == "manual"
        needs_a_word = run.shortfall and not self.order.partial
        return "restore" if is_manual or needs_a_word or run.tuning else "promote"

    @property
    def promotes_itself(self) -> bool:
        """Tells whether it is a canary that has passed, and is to take the lane unasked."""
        run = self.current.run
        has_passed = run.kind == "canary" and run.verdict == "passed"
        return (
            has_passed and self.afterwards == "promote" and not unshared_mitigation(self.lane, run)
        )

    def not_before(self) -> datetime | None:
        """Returns when it may start, or None if that is now."""
        if self.order.now or not self.needs_gpus:
            return None
        return next_opening(self.lane.config.windows, now())

    # The way to the lane. No flow closes it or stops an engine but through these.

    async def refusal(self) -> str | None:
        return await job_refusal(self.lane, self.order, self.current.run, self.promotes_itself)

    async def check(self) -> None:
        """Ends the job unless all its preconditions still hold."""
        try:
            refusal = await self.refusal()
        except Conflict as doubt:
            raise Stop("error", str(doubt)) from None
        if refusal:
            raise Stop("aborted", refusal)
        self.raise_if_interrupted()

    async def roll_if_possible(self, engine: Instance | None) -> None:
        """Decides whether it takes one replica at a time, as opposed to closing the lane."""
        self.decide_roll(False)
        if not self.order.swap and can_roll(self.lane, engine):
            await self.lane.replicas.require_changeable()
            self.decide_roll(True)

    def decide_roll(self, rolls: bool) -> None:
        for record in self.members:
            record.run.rolls = rolls

    async def drain(self, seconds: float | None = None) -> None:
        """Takes the lane, if the maintenance window is still open. Only a roll leaves it open."""
        if self.not_before():
            raise WindowClosed
        for record in self.members:
            record.begin_outage()
        if self.rolls:
            await begin_roll(self.lane, self, self.id)
        else:
            await drain(self.lane, self, self.id, not self.order.force, seconds)

    async def arm(self) -> None:
        # A rollback asks nothing of the engine that it replaces.
        adapters = [] if self.is_urgent else await lasting_adapters(self.lane)
        await self.check()
        await arm(self.lane, self, adapters)

    # Running, and ending.

    async def follow(self, flow: Coroutine[Any, Any, None]) -> None:
        """Awaits its steps, which `interrupt` can cut short."""
        self._flow, self._interruption = asyncio.create_task(flow), None
        try:
            await self._flow
        except asyncio.CancelledError:
            self.raise_if_interrupted()
            raise

    @property
    def can_be_interrupted(self) -> bool:
        return self._flow is not None and not self._flow.done()

    def interrupt(self, reason: str) -> None:
        """Cuts its steps short. The lane is settled afterwards, which nothing interrupts."""
        if self._flow and self.can_be_interrupted and not self._interruption:
            self._interruption = reason
            self._flow.cancel()

    def raise_if_interrupted(self) -> None:
        """A library may swallow a cancellation, so this is asked again before each commitment."""
        if self._interruption:
            raise Interrupted(self._interruption)

    def end_with(self, error: Exception) -> None:
        if isinstance(error, Stop):
            for record in self.undecided:
                record.run.evidence = error.evidence
        if isinstance(error, (Stop, *EXPECTED)):
            self.end_early(*ending_for(error))
        else:
            log.error("run %s broke", self.id, exc_info=error)
            self.end_early("error", f"Internal error: {error!r}.")

    def end_early(self, verdict: Verdict, reason: str) -> None:
        """Concludes the runs that were cut short. If only a promotion was, the pass stands."""
        if self.promotes_itself:
            self.current.not_promoted(verdict, reason)
        for record in self.undecided:
            record.conclude(verdict, reason)

    def finish(self, outcome: Outcome, records: list[Recorder] | None = None) -> None:
        for record in self.members if records is None else records:
            record.finish(outcome, self._policy)
            self._announce(record.run)
        if self.members and self.current not in self.members:
            self.current = self.members[0]

    # As a reporter.

    def note(self, text: str) -> None:
        for each in self.members:
            each.note(text)

    def phase(self, phase: Phase) -> None:
        for each in self.members:
            each.phase(phase)

    def begin_turn(self, record: Recorder, doing: str) -> None:
        """Tells whoever follows a run of a batch whose events come next."""
        if len(self.records) > 1:
            place = f"{self.records.index(record) + 1} of {len(self.records)}"
            for each in self.members:
                each.note_turn(f"{doing} {place}: {record.run.title}.", record.run.id)

    def plan(self, text: str) -> None:
        for each in self.members:
            each.plan(text)

    def verified(self, steps: list[VerificationStep]) -> None:
        for each in self.members:
            each.verified(steps)

    def settled(self, outcome: Outcome, offline_seconds: float) -> None:
        """Gives each run an equal share of the time, so that the lane's total stays true."""
        for each in self.members:
            each.settled(outcome, offline_seconds / len(self.members))

    def keep(self, evidence: Evidence) -> str:
        return self.current.keep(evidence)

    def keep_log(self, text: str) -> None:
        self.current.keep_log(text)

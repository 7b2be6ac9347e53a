"""Writes down a run as it goes. Nothing here waits or raises, so it never holds up a restore."""

import logging
import secrets
from concurrent.futures import Future
from datetime import datetime
from typing import Any

from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.run.request import RequestFiles, RunRequest
from gatekeeper.recipes.recipe import Recipe, compare
from gatekeeper.runs import Outcome, Phase, PhaseChange, VerificationStep, now
from gates.engine.settings import engine_settings
from gates.judging import GateRun, skipped
from gates.results import Evidence, GateResult, Verdict

log = logging.getLogger(__name__)


class Narrator:
    """Tells the log what happens to a lane outside any run."""

    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self.proved = False  # what serves has only just passed verification

    def note(self, text: str) -> None:
        log.info("%s: %s", self._lane.name, self._lane.redactor.text(text))

    def phase(self, phase: Phase) -> None:
        pass

    def identify(self, name: str, recipe: Recipe) -> None:
        self._lane.redactor.learn(recipe)

    def plan(self, text: str) -> None:
        pass

    def verified(self, steps: list[VerificationStep]) -> None:
        self._lane.journal.write_if_possible(verification=self._redacted(steps))

    def settled(self, outcome: Outcome, offline_seconds: float) -> None:
        self.note(f"The lane is {outcome}.")

    def keep(self, evidence: Evidence) -> str | None:
        return None

    def keep_log(self, text: str) -> None:
        pass

    def _redacted(self, steps: list[VerificationStep]) -> list[VerificationStep]:
        return [VerificationStep(**self._lane.redactor.data(step.model_dump())) for step in steps]


class Recorder(Narrator):
    def __init__(self, lane: Lane, orders: RequestFiles, order: RunRequest) -> None:
        super().__init__(lane)
        self.orders = orders
        self.order = order
        self.run = order.run
        self.events = 0

    def note(self, text: str) -> None:
        super().note(text)
        self._event("note", text=text)

    def phase(self, phase: Phase) -> None:
        if self.run.phases and self.run.phase == phase:
            return
        self.run.phase = phase
        self.run.phases.append(PhaseChange(phase=phase, at=now()))
        log.info("%s: %s %s is %s", self.run.lane, self.run.kind, self.run.id, phase)
        self._event("phase", phase=phase)
        self.save()

    def identify(self, name: str, recipe: Recipe) -> None:
        self.run.candidate = self._lane.contender(name, recipe)

    def plan(self, text: str) -> None:
        self.run.plan = list(dict.fromkeys([*self.run.plan, self._lane.redactor.text(text)]))
        self.note(text)

    def engine_logs(self, baseline: str, candidate: str) -> None:
        before, after = (
            engine_settings(self._lane.redactor.text(log)) for log in (baseline, candidate)
        )
        self.run.engine_changes = compare(before, after) if before and after else []

    def wait_until(self, moment: datetime | None) -> None:
        if moment != self.run.not_before:
            self.run.not_before = moment
            if moment:
                self.note(f"Waiting for the maintenance window at {moment:%Y-%m-%d %H:%M} UTC.")
            self.save()

    def gate(self, trial: GateRun) -> None:
        if trial.result is None:
            self._event("gate_started", gate=trial.gate.gate)
            return
        masked = self._lane.redactor.samples
        sides = {
            "candidate": masked(trial.candidate),
            "baseline": None if trial.baseline is None else masked(trial.baseline),
        }
        self._lane.store.save_samples(self.run.id, trial.gate.gate, sides)
        self.result(trial.result)

    def result(self, result: GateResult) -> None:
        document = self._lane.redactor.data(result.model_dump(mode="json"))
        by_name = {each.gate: each for each in (*self.run.gates, GateResult(**document))}
        self.run.gates = list(by_name.values())
        self._event("gate", **document)
        self.save()

    def verified(self, steps: list[VerificationStep]) -> None:
        super().verified(steps)
        self.run.verification = self._redacted(steps)
        self._event("verification", steps=[step.model_dump() for step in steps])

    def settled(self, outcome: Outcome, offline_seconds: float) -> None:
        self.run.outcome, self.run.offline_seconds = outcome, offline_seconds
        self.save()

    def keep(self, evidence: Evidence) -> str:
        return self._keep(evidence.model_dump())

    def keep_log(self, text: str) -> None:
        self.run.engine_log = self._keep({"log": text})

    def conclude(self, verdict: Verdict, reason: str) -> None:
        reason = " ".join(filter(None, [self.order.cause, reason]))
        self.run.verdict, self.run.reason = verdict, self._lane.redactor.text(reason)
        self.save()

    def finish(self, outcome: Outcome) -> None:
        reached = {result.gate for result in self.run.gates}
        for gate in self.order.policy.gates if self.order.policy else ():
            if gate.gate not in reached:
                self.run.gates.append(skipped(gate, "not run, since the run ended early"))
        if outcome == "degraded" and (degraded := self._lane.journal.state.degraded):
            self.run.reason = f"{self.run.reason} The lane is degraded. {degraded.reason}"
        self.run.outcome, self.run.finished_at, self.run.not_before = outcome, now(), None
        self.phase("done")

    def save(self) -> None:
        try:
            self.orders.save(self.order)
        except OSError as error:
            log.error("the order of run %s cannot be written: %s", self.run.id, error)
        stored = self._lane.store.save_run(self.run)
        if self.run.phase == "done":
            stored.add_done_callback(self._forget_order)

    def _forget_order(self, stored: "Future[None]") -> None:
        if not stored.exception():
            self.orders.remove(self.run.id)

    def _keep(self, document: dict[str, Any]) -> str:
        evidence_id = secrets.token_hex(8)
        self._lane.store.save_evidence(evidence_id, self.run.id, self._lane.redactor.data(document))
        return f"/api/v1/evidence/{evidence_id}"

    def _event(self, kind: str, /, **data: Any) -> None:
        self.events += 1
        event = {"at": now().isoformat(), "type": kind, "data": self._lane.redactor.data(data)}
        self._lane.store.add_event(self.run.id, event)

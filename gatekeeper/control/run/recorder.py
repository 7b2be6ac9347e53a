"""Writes down a run as it goes. Nothing here waits or raises, so it never holds up a restore."""

import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.run.recipes import save_submitted
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.recipe import Change, Recipe, compare
from gatekeeper.records.runs import Outcome, Phase, PhaseChange, Run, VerificationStep, now
from gates.common.units import clip
from gates.engine.profile import EngineProfile
from gates.judging import GateRun, skipped
from gates.policy import Policy
from gates.results import Evidence, GateResult, Verdict
from gates.verdict import Decision

log = logging.getLogger(__name__)


class Progress(BaseModel):
    """How far a run has come. It is kept in a file too, since the database may be away."""

    run: Run
    offline_before: float = 0  # in its trial, where a promotion closes the lane a second time


class Recorder(Reporter):
    def __init__(
        self,
        lane: Lane,
        progress: Progress,
        save: Callable[[Progress], None],
        candidate: Candidate | None = None,
        cause: str | None = None,
    ) -> None:
        super().__init__(lane)
        self._progress, self._save = progress, save
        self._cause = cause  # with which its reason begins
        self.run = progress.run
        self.candidate = candidate
        self.events = 0

    def note(self, text: str) -> None:
        super().note(text)
        self._event("note", text=text)

    def note_turn(self, text: str, run_id: str) -> None:
        self._event("note", text=text, turn=run_id)

    def note_engines(self, before: str | None, after: str | None, hardware: str | None) -> None:
        """Notes the versions of the baseline's engine and the candidate's, and what they ran on."""
        for side, version in ((self.run.baseline, before), (self.run.candidate, after)):
            if side:
                side.version = version and clip(self._lane.redactor.text(version), 60)
        self.run.hardware = hardware

    def phase(self, phase: Phase) -> None:
        if self.run.phases and self.run.phase == phase:
            return
        self.run.phase = phase
        self.run.phases.append(PhaseChange(phase=phase, at=now()))
        log.info("%s: %s %s is %s", self.run.lane, self.run.kind, self.run.id, phase)
        self._event("phase", phase=phase)
        self.save()

    def queued(self) -> None:
        """Tells the database of a run whose job has just been stored."""
        log.info("%s: %s %s is queued", self.run.lane, self.run.kind, self.run.id)
        self._event("phase", phase="queued")
        self._lane.store.save_run(self.run)
        self._note_window()

    def identify(self, name: str, recipe: Recipe) -> None:
        self.run.candidate = self._lane.describe(name, recipe)

    def plan(self, text: str) -> None:
        self.run.plan = list(dict.fromkeys([*self.run.plan, self._lane.redactor.text(text)]))
        self.note(text)

    def rehearsed(self, changes: list[Change] | None, result: GateResult) -> None:
        self.run.parsed_changes = changes
        if result.status == "failed":
            self.result(result)

    def engine_logs(self, profile: EngineProfile, baseline: str, candidate: str) -> None:
        before, after = (
            profile.settings(self._lane.redactor.text(log)) for log in (baseline, candidate)
        )
        self.run.engine_changes = compare(before, after) if before and after else []

    def wait_until(self, moment: datetime | None) -> None:
        if moment != self.run.not_before:
            self.run.not_before = moment
            self._note_window()
            self._lane.store.save_run(self.run)

    def gate(self, run: GateRun) -> None:
        """Notes that a gate has started, or stores its samples and its result so far."""
        if run.result is None:
            self._event("gate_started", gate=run.gate.label)
            return
        masked = self._lane.redactor.samples
        sides = {
            "candidate": masked(run.candidate),
            "baseline": None if run.baseline is None else masked(run.baseline),
        }
        self._lane.store.save_samples(self.run.id, run.gate.label, sides)
        self.result(run.result)

    def result(self, result: GateResult) -> None:
        """Adds a gate's result, or replaces it if it has changed."""
        document = self._lane.redactor.data(result.model_dump(mode="json"))
        masked = GateResult(**document)
        if masked in self.run.gates:
            return
        by_name = {each.gate: each for each in (*self.run.gates, masked)}
        self.run.gates = list(by_name.values())
        self._event("gate", **document)
        self.save()

    def decided(self, decision: Decision) -> None:
        for result in decision.results:
            self.result(result)

    def verified(self, steps: list[VerificationStep]) -> None:
        super().verified(steps)
        self.run.verification = self._redacted(steps)
        self._event("verification", steps=[step.model_dump() for step in steps])

    def begin_outage(self) -> None:
        self._progress.offline_before = self.run.offline_seconds

    def settled(self, outcome: Outcome, offline_seconds: float) -> None:
        self._record_outcome(outcome)
        self.run.offline_seconds = self._progress.offline_before + offline_seconds
        self.save()

    def keep(self, evidence: Evidence) -> str:
        return self._keep(evidence.model_dump())

    def keep_log(self, text: str) -> None:
        self.run.engine_log = self._keep({"log": text})

    def conclude(self, verdict: Verdict, reason: str) -> None:
        """Gives the run its verdict, unless it has one."""
        if self.run.verdict:
            return
        if self.candidate:
            with suppress(OSError):  # it can still be typed again
                save_submitted(self._lane, self.run.id, self.candidate)
                if verdict == "inconclusive":
                    reason += f" To measure only what is undecided: gatekeeper retry {self.run.id}"
        self._set_verdict(verdict, " ".join(filter(None, [self._cause, reason])))

    def not_promoted(self, verdict: Verdict, reason: str) -> None:
        """Notes why a pass did not take the lane. It stands, unless it failed verification."""
        if verdict != "rejected":
            verdict, reason = "passed", f"{self.run.reason} It was not promoted. {reason}"
        self._set_verdict(verdict, reason)

    def finish(self, outcome: Outcome, policy: Policy | None) -> None:
        reached = {result.gate for result in self.run.gates}
        for gate in policy.gates if policy else ():
            if gate.label not in reached:
                self.run.gates.append(skipped(gate, "not run, since the run ended early"))
        self._record_outcome(outcome)
        if self.run.outcome == "degraded" and (degraded := self._lane.journal.state.degraded):
            self.run.reason = f"{self.run.reason} The lane is degraded. {degraded.reason}"
        self.run.finished_at, self.run.not_before = now(), None
        if self.run.kept:
            self.run.kept.ended = True
        self.phase("done")

    def save(self) -> None:
        self._save(self._progress)

    def _set_verdict(self, verdict: Verdict, reason: str) -> None:
        self.run.verdict, self.run.reason = verdict, self._lane.redactor.text(reason)
        self.save()

    def _note_window(self) -> None:
        if moment := self.run.not_before:
            self.note(f"Waiting for the maintenance window at {moment:%Y-%m-%d %H:%M} UTC.")

    def _record_outcome(self, outcome: Outcome) -> None:
        """Keeps the outcome of a restore after which the run went on with the lane open."""
        if outcome != "untouched" or not self.run.outcome:
            self.run.outcome = outcome

    def _keep(self, document: dict[str, Any]) -> str:
        evidence_id = secrets.token_hex(8)
        self._lane.store.save_evidence(evidence_id, self.run.id, self._lane.redactor.data(document))
        return f"/api/v1/evidence/{evidence_id}"

    def _event(self, kind: str, /, **data: Any) -> None:
        self.events += 1
        event = {"at": now().isoformat(), "type": kind, "data": self._lane.redactor.data(data)}
        self._lane.store.add_event(self.run.id, event)

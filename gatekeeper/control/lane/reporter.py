"""Where the steps that touch a lane report to."""

import logging

from gatekeeper.control.lane.lane import Lane
from gatekeeper.recipes.recipe import Change, Recipe
from gatekeeper.records.runs import Outcome, Phase, VerificationStep
from gates.results import Evidence, GateResult

log = logging.getLogger(__name__)


class Reporter:
    """Logs what happens to a lane outside any run. A `Job` stores it in its runs."""

    def __init__(self, lane: Lane) -> None:
        self._lane = lane

    def note(self, text: str) -> None:
        log.info("%s: %s", self._lane.name, self._lane.redactor.text(text))

    def phase(self, phase: Phase) -> None:
        pass

    def identify(self, name: str, recipe: Recipe) -> None:
        self._lane.redactor.learn(recipe)

    def plan(self, text: str) -> None:
        pass

    def rehearsed(self, changes: list[Change] | None, result: GateResult) -> None:
        pass

    def verified(self, steps: list[VerificationStep]) -> None:
        self._lane.journal.record_verification(self._redacted(steps))

    def settled(self, outcome: Outcome, offline_seconds: float) -> None:
        self.note(f"The lane is {outcome}.")

    def keep(self, evidence: Evidence) -> str | None:
        return None

    def keep_log(self, text: str) -> None:
        pass

    def _redacted(self, steps: list[VerificationStep]) -> list[VerificationStep]:
        return [VerificationStep(**self._lane.redactor.data(step.model_dump())) for step in steps]

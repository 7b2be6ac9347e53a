"""A rehearsal outside any run, whose report carries its own evidence."""

import asyncio
from collections.abc import Callable

from gatekeeper.control.candidates import intake
from gatekeeper.control.candidates.fetching import pin_candidate
from gatekeeper.control.candidates.rehearsal import Rehearsed, rehearse_candidate
from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.records.runs import RehearsalReport
from gatekeeper.rehearsal.judging import NAME
from gates.policy import Policy
from gates.results import Evidence, GateResult


class RehearsalReporter(Reporter):
    def __init__(self, lane: Lane, tell: Callable[[str], None]) -> None:
        super().__init__(lane)
        self._tell = tell
        self._evidence: dict[str, Evidence] = {}

    def note(self, text: str) -> None:
        self._tell(text)

    def plan(self, text: str) -> None:
        self._tell(text)

    def keep(self, evidence: Evidence) -> str:
        self._evidence[link := str(len(self._evidence) + 1)] = evidence
        return link

    def report(self, found: Rehearsed) -> RehearsalReport:
        facts = {"changes": found.changes or [], "evidence": self._evidence, "log": found.log}
        report = RehearsalReport.model_validate({"result": found.result, **facts})
        masked = self._lane.redactor.data(report.model_dump(mode="json"))
        return RehearsalReport.model_validate(masked)

    def report_stop(self, stop: Stop) -> RehearsalReport:
        result = GateResult(gate=NAME, status="failed", summary=str(stop).rstrip("."))
        return self.report(Rehearsed(result))


async def rehearse_beside_baseline(
    lane: Lane, candidate: Candidate, policy: Policy, tell: Callable[[str], None]
) -> RehearsalReport:
    """Rehearses a candidate as a canary would."""
    reporter, names = RehearsalReporter(lane, tell), lane.journal.baseline.recipe.args.served_names
    candidate = await asyncio.to_thread(intake.resolve, lane, candidate)
    try:
        pinned = await pin_candidate(lane, reporter, candidate, names)
    except Stop as stop:
        return reporter.report_stop(stop)
    await pinned.fetch(reporter, with_weights=False)
    found = await rehearse_candidate(lane, reporter, candidate, pinned.engine.recipe, policy)
    return reporter.report(found)

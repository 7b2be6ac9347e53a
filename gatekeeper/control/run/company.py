"""The runs that share one outage. What happens to the lane is written down in each."""

from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.run.recorder import Recorder
from gatekeeper.records.runs import Outcome, Phase, VerificationStep
from gates.results import Evidence


class Company(Reporter):
    def __init__(self, lane: Lane, records: list[Recorder]) -> None:
        super().__init__(lane)
        self.records = records
        self.current = records[0]  # the one whose turn it is, or was last

    @property
    def members(self) -> list[Recorder]:
        """Returns those that did not end in their preflight."""
        return [each for each in self.records if each.run.phase != "done"]

    def note(self, text: str) -> None:
        for each in self.members:
            each.note(text)

    def phase(self, phase: Phase) -> None:
        for each in self.members:
            each.phase(phase)

    def plan(self, text: str) -> None:
        for each in self.members:
            each.plan(text)

    def verified(self, steps: list[VerificationStep]) -> None:
        for each in self.members:
            each.verified(steps)

    def settled(self, outcome: Outcome, offline_seconds: float) -> None:
        """Gives each an equal share of the time, so that the lane's total stays true."""
        for each in self.members:
            each.settled(outcome, offline_seconds / len(self.members))

    def keep(self, evidence: Evidence) -> str:
        return self.current.keep(evidence)

    def keep_log(self, text: str) -> None:
        self.current.keep_log(text)

"""What every step of one run has to hand."""

from dataclasses import dataclass

from gatekeeper.control.lane.drain import drain
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.traffic import ClientTraffic
from gatekeeper.control.run.company import Company
from gatekeeper.control.run.recorder import Recorder
from gatekeeper.control.run.request import RequestFiles, RunRequest
from gates.policy import Policy


class WindowClosed(Exception):
    """Preflight outlasted the maintenance window, so the run waits for the next."""


@dataclass(frozen=True)
class RunContext:
    lane: Lane
    record: Recorder
    files: RequestFiles
    company: Company  # this run, and any that share its outage
    traffic: ClientTraffic

    @property
    def request(self) -> RunRequest:
        return self.record.request

    @property
    def policy(self) -> Policy:
        assert self.request.policy, "only a canary and a check run gates"
        return self.request.policy

    @property
    def system_prompt(self) -> str | None:
        """Returns the system prompt that the candidate is tried with."""
        return self.request.candidate.system_prompt if self.request.candidate else None

    async def drain(self, wait: bool = True, seconds: float | None = None) -> None:
        """Closes the lane for this run, if its maintenance window is still open."""
        if self.request.not_before(self.lane.config.windows):
            raise WindowClosed
        await drain(self.lane, self.company, self.record.run.id, wait, seconds)

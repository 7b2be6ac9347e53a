"""How a request is refused, and how a run ends early."""

from gatekeeper.runtimes.base import RuntimeFailure
from gatekeeper.store.database import StoreUnavailable
from gates.client.endpoint import EndpointError
from gates.common.errors import InputError
from gates.results import Verdict


class NotFound(InputError):
    pass


class Conflict(InputError):
    """The request is sound, but the lane or the run is in no state for it."""


class LaneDegraded(Conflict):
    pass


class RouterFailure(Exception):
    """The router does not answer, or did not take a command."""


class Stop(Exception):
    """Ends a run early, with its verdict and the reason."""

    def __init__(
        self, verdict: Verdict, cause: str, evidence: str | None = None, advice: str = ""
    ) -> None:
        super().__init__(f"{cause} {advice}" if advice else cause)
        self.verdict = verdict
        self.cause = cause  # without the advice, for a caller that goes on all the same
        self.evidence = evidence  # a link to the reply that caused it


class SpareUnusable(Stop):
    def __init__(self, cause: str) -> None:
        super().__init__("error", cause, advice="To take the lane offline instead, add --swap.")


# Their messages are for the operator. Any other exception is a bug of ours.
EXPECTED = (InputError, RuntimeFailure, RouterFailure, EndpointError, StoreUnavailable, OSError)


def ending_for(error: Exception) -> tuple[Verdict, str]:
    """Returns the verdict and the reason of a run that a `Stop` or an expected error has ended."""
    if isinstance(error, Stop):
        return error.verdict, str(error)
    cause = str(error).rstrip(".")
    return "error", f"{cause[:1].upper()}{cause[1:]}."

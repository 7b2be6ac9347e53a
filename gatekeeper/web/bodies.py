"""The bodies of API requests."""

from typing import Any

from pydantic import Field

from gatekeeper.config.values import Name
from gatekeeper.control.service import NamedPolicy
from gatekeeper.recipes.candidate import MAX_BATCH, Candidate
from gatekeeper.tokens import Role
from gates.common.documents import Strict, validate
from gates.common.units import Seconds
from gates.policy import Policy, load_policy


class _Timed(Strict):
    now: bool = Field(False, description="Do not wait for a maintenance window.")


class _Placed(Strict):
    swap: bool = Field(False, description="Take the lane offline, though it has a spare.")


class Approval(_Timed, _Placed):
    pass


class _Gated(_Timed):
    policy: str | dict[str, Any] | None = Field(
        None, description="A built-in policy's name, or a whole policy. The lane's by default."
    )
    policy_name: str = Field("submitted", max_length=120, description="Shown for a whole policy.")

    def named_policy(self) -> NamedPolicy | None:
        if isinstance(self.policy, str):
            return self.policy, load_policy(self.policy, folder=None)
        if self.policy is not None:
            return self.policy_name, validate(self.policy, Policy, "policy")
        return None


class Submission(Candidate, _Gated, _Placed):
    def candidate(self) -> Candidate:
        return Candidate(**{name: getattr(self, name) for name in Candidate.model_fields})


class TuningRequest(Strict):
    together: bool = Field(False, description="Try them in one outage.")
    rank_by: str | None = Field(None, max_length=120, description="A timed gate, or a measure.")


class Batch(_Gated, _Placed):
    candidates: list[Candidate] = Field(min_length=1, max_length=MAX_BATCH)
    tuning: TuningRequest | None = Field(
        None, description="They are to be compared, and none is promoted by itself."
    )


class CheckRequest(_Gated):
    drain: bool = Field(False, description="Close the lane for the timed gates.")


class TokenRequest(Strict):
    name: Name
    role: Role = "viewer"


class NewToken(TokenRequest):
    token: str


class RollbackRequest(_Placed):
    force: bool = Field(False, description="Do not wait for requests in flight.")


class PruneRequest(Strict):
    older_than: Seconds


class Pruned(Strict):
    pruned: int

"""The bodies of API requests."""

from typing import Any

from pydantic import Field

from gatekeeper.config.values import Name
from gatekeeper.control.service import NamedPolicy
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.tokens import Role
from gates.common.documents import Strict, validate
from gates.common.units import Seconds
from gates.policy import Policy, load_policy


class Approval(Strict):
    now: bool = Field(False, description="Do not wait for a maintenance window.")


class _Gated(Approval):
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


class Submission(Candidate, _Gated):
    def candidate(self) -> Candidate:
        return Candidate(**{name: getattr(self, name) for name in Candidate.model_fields})


class Batch(_Gated):
    candidates: list[Candidate] = Field(min_length=1, max_length=100)


class CheckRequest(_Gated):
    drain: bool = Field(False, description="Close the lane for the timed gates.")


class TokenRequest(Strict):
    name: Name
    role: Role = "viewer"


class NewToken(TokenRequest):
    token: str


class RollbackRequest(Strict):
    force: bool = Field(False, description="Do not wait for requests in flight.")


class PruneRequest(Strict):
    older_than: Seconds


class Pruned(Strict):
    pruned: int

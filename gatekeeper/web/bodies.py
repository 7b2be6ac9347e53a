"""The bodies of API requests."""

import asyncio
from dataclasses import fields, replace
from typing import Annotated, Any

from pydantic import Field, StringConstraints

from gatekeeper.config.values import Name
from gatekeeper.control.service import NamedPolicy, RunOptions
from gatekeeper.recipes.candidate import MAX_BATCH, Candidate
from gatekeeper.records.runs import Tuning
from gatekeeper.web.tokens import Role
from gates.common.documents import Strict, validate
from gates.common.units import Seconds
from gates.policy import Policy, load_policy

MAX_REASON = 1000

Reason = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_REASON)
]
Expected = Annotated[str | None, Field(max_length=200, description="Its name, or its sha256.")]


class Expectation(Strict):
    expect_baseline: Expected = None

    def options(self) -> RunOptions:
        known = {each.name for each in fields(RunOptions)} - {"tuning"}
        return RunOptions(**{name: value for name, value in self if name in known})


class _Timed(Expectation):
    now: bool = Field(False, description="Do not wait for a maintenance window.")


class _Placed(Expectation):
    swap: bool = Field(
        False, description="Take the lane offline, though it has a spare or replicas."
    )


class Approval(_Timed, _Placed):
    partial: bool = Field(False, description="Promote a pass under less than the lane's policy.")


class OverrideRequest(Approval):
    reason: Reason


class VoidRequest(Strict):
    reason: Reason


class _Gated(Strict):
    policy: str | dict[str, Any] | None = Field(
        None, description="A built-in policy's name, or a whole policy. The lane's by default."
    )
    policy_name: str = Field("submitted", max_length=120, description="Shown for a whole policy.")

    async def named_policy(self) -> NamedPolicy | None:
        if isinstance(self.policy, str):
            return self.policy, await asyncio.to_thread(load_policy, self.policy, None)
        if self.policy is not None:
            return self.policy_name, await asyncio.to_thread(
                validate, self.policy, Policy, "policy"
            )
        return None


class RejudgeRequest(_Gated):
    changes: dict[str, Any] = Field(
        {}, description="Such as `decode.min_ratio`, to `policy` or else to the run's own."
    )


class _Tried(_Gated, Approval):
    skip_auto_promotion: bool = Field(False, description="A pass waits for an approval.")
    all: bool = Field(False, description="Run every gate, whatever fails.")
    keep: Seconds = Field(0, description="Leave the trial up for so long after its gates.")


class Submission(Candidate, _Tried):
    def candidate(self) -> Candidate:
        return Candidate(**{name: getattr(self, name) for name in Candidate.model_fields})


class RehearsalRequest(_Gated):
    candidate: Candidate


class TuningRequest(Strict):
    together: bool = Field(False, description="Try them in one outage.")
    rank_by: str | None = Field(None, max_length=120, description="A timed gate, or a measure.")


class Batch(_Tried):
    candidates: list[Candidate] = Field(min_length=1, max_length=MAX_BATCH)
    tuning: TuningRequest | None = Field(
        None, description="They are to be compared, and none is promoted by itself."
    )

    def options(self) -> RunOptions:
        tuning = Tuning(**self.tuning.model_dump()) if self.tuning else None
        return replace(super().options(), tuning=tuning)


class CheckRequest(_Gated, _Timed):
    drain: bool = Field(False, description="Close the lane for the timed gates.")


class TokenRequest(Strict):
    name: Name
    role: Role = "viewer"


class NewToken(TokenRequest):
    token: str


class RollbackRequest(_Placed):
    force: bool = Field(False, description="Do not wait for requests in flight.")
    expect_previous: Expected = None


class PruneRequest(Strict):
    older_than: Seconds


class Pruned(Strict):
    pruned: int

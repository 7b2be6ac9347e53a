"""Other attempts at a recipe, and how a run's policy is looser than theirs."""

from collections.abc import Iterator
from typing import Any

from gatekeeper.runs import OtherAttempt, Run
from gatekeeper.store.store import Store
from gates.policy import Policy

MAX_SHOWN = 50


async def other_attempts(store: Store, run: Run) -> list[OtherAttempt]:
    """Lists every finished canary of the same recipe but this one, the oldest first."""
    if not (run.candidate and run.candidate.sha256 and run.policy):
        return []
    where = {"lane": run.lane, "kind": "canary", "phase": "done", "candidate": run.candidate.sha256}
    found, ours = [], await store.policy(run.policy.sha256)
    for each in reversed((await store.runs(MAX_SHOWN, None, **where)).items):
        if each.id != run.id and each.policy and _aids(each) == _aids(run):
            theirs = await store.policy(each.policy.sha256)
            attempt = OtherAttempt(
                run=each.id,
                verdict=each.verdict,
                reason=each.reason,
                loosened=list(loosened(theirs, ours)) if theirs and ours else [],
                overrules=each.verdict == "rejected"
                and each.created_at > run.created_at
                and each.policy.sha256 == run.policy.sha256,
            )
            found.append(attempt)
    return found


def _aids(run: Run) -> tuple[str | None, str | None]:
    return run.system_prompt, run.hook


def loosened(before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    """Lists the changes between two stored policies that could make a pass easier."""
    return Policy.model_validate(after).loosened_since(Policy.model_validate(before))

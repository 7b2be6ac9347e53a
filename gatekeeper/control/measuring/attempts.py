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
        if each.id != run.id and each.policy and each.system_prompt == run.system_prompt:
            theirs = await store.policy(each.policy.sha256)
            attempt = OtherAttempt(
                run=each.id,
                verdict=each.verdict,
                reason=each.reason,
                loosened=list(loosened(theirs, ours)) if theirs and ours else [],
                overrules=each.verdict == "rejected"
                and each.created_at > run.created_at
                and each.policy.sha256 == run.policy.sha256
                and (each.hook == run.hook or not _a_hook_could_help(each, theirs)),
            )
            found.append(attempt)
    return found


def _a_hook_could_help(rejected: Run, policy: dict[str, Any] | None) -> bool:
    """Tells whether it failed only gates that a hook has a part in."""
    gates = Policy.model_validate(policy).gates if policy else []
    failed = {each.gate for each in rejected.gates if each.status == "failed" and not each.advisory}
    return bool(failed) and failed <= {gate.label for gate in gates if gate.uses_hook}


def loosened(before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    """Lists the changes between two stored policies that could make a pass easier."""
    return Policy.model_validate(after).loosened_since(Policy.model_validate(before))

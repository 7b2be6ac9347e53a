"""Other attempts at a recipe, and how a run's policy is looser than theirs."""

from collections.abc import Iterator
from typing import Any

from gatekeeper.records.runs import OtherAttempt, Run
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
                overrules=await _overrules(store, each, run),
                voided=each.voided,
            )
            found.append(attempt)
    return found


async def overruled_by(store: Store, run: Run) -> Run | None:
    """Finds a later attempt under the same policy that speaks against its recipe."""
    where = {
        "lane": run.lane,
        "kind": "canary",
        "candidate": run.candidate and run.candidate.sha256,
    }
    for each in (await store.runs(MAX_SHOWN, None, **where)).items:
        if await _overrules(store, each, run):
            return each
    return None


async def _overrules(store: Store, other: Run, run: Run) -> bool:
    if not other.speaks_against_its_recipe or other.created_at <= run.created_at:
        return False
    if not (other.policy and run.policy) or other.policy.sha256 != run.policy.sha256:
        return False
    if other.system_prompt != run.system_prompt:
        return False
    if other.hook == run.hook:
        return True
    return not _a_hook_could_help(other, await store.policy(other.policy.sha256))


def _a_hook_could_help(run: Run, policy: dict[str, Any] | None) -> bool:
    """Tells whether only gates that a hook has a part in objected to it."""
    gates = Policy.model_validate(policy).gates if policy else []
    objecting = set(run.objections)
    return bool(objecting) and objecting <= {gate.label for gate in gates if gate.uses_hook}


def loosened(before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    """Lists the changes between two stored policies that could make a pass easier."""
    return Policy.model_validate(after).loosened_since(Policy.model_validate(before))

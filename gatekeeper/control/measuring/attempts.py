"""Other attempts at a recipe, and how a run's policy is looser than theirs."""

from collections.abc import Iterator
from typing import Any, TypeVar

from gatekeeper.runs import OtherAttempt, Run
from gatekeeper.store.store import Store
from gates.gate import Gate
from gates.policy import Policy

MAX_SHOWN = 50
MAX_QUOTED = 160  # characters; a setting may hold whole data files

S = TypeVar("S", Policy, Gate[Any])


async def other_attempts(store: Store, run: Run) -> list[OtherAttempt]:
    """Every finished canary of the same recipe but this one, the oldest first."""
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
                and each.policy.sha256 == run.policy.sha256,
            )
            found.append(attempt)
    return found


def loosened(before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    """Lists the changes between two stored policies that could make a pass easier."""
    old, new = Policy.model_validate(before), Policy.model_validate(after)
    gates = {gate.gate: gate for gate in new.gates}
    yield from _settings(old, new, "")
    for gate in old.gates:
        if gate.gate in gates:
            yield from _settings(gate, gates[gate.gate], f"{gate.gate}.")
        else:
            yield f"{gate.gate} was dropped"


def _settings(before: S, after: S, prefix: str) -> Iterator[str]:
    settings = after.model_dump(mode="json", exclude={"gates"})
    # A change to one of these starts the samples afresh, and so forgets every earlier fault.
    pooled: dict[str, Any] = after.pooling_method if isinstance(after, Gate) else {}
    for key, old in before.model_dump(mode="json", exclude={"gates"}).items():
        if old == (new := settings[key]):
            continue
        change = f"went from {old} to {new}"
        change = f"{prefix}{key} {change if len(change) <= MAX_QUOTED else 'changed'}"
        if key in pooled:
            yield f"{change}, so earlier samples no longer count"
        elif not _is_stricter(after, key, old, new):
            yield change


def _is_stricter(owner: Policy | Gate[Any], key: str, old: Any, new: Any) -> bool:
    """Tells whether a change is known to be stricter. Any other is reported."""
    if key == "must_beat":  # any one of them will do
        return bool(new) and (not old or set(new) < set(old))
    if key == "full_context":
        return [False, None, True].index(new) > [False, None, True].index(old)
    if old is None or new is None:
        return old is None and key != "min_context" and key.startswith(("min_", "max_"))
    if key.startswith("min_") or key in owner.more_is_stricter:
        return bool(new > old)
    if key.startswith("max_") or key in owner.less_is_stricter:
        return set(new) < set(old) if isinstance(old, list) else bool(new < old)
    return False

"""Second thoughts about a finished run: judging it again, retrying it, and voiding it."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from gatekeeper.control.errors import Conflict
from gatekeeper.control.jobs.preconditions import outdated_verdict
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.measuring.cache import void_samples
from gatekeeper.control.run.recipes import submitted
from gatekeeper.records.runs import Act, FrozenPolicy, Rejudged, Run
from gatekeeper.store.store import Store
from gates.judging import final_result
from gates.policy import Policy
from gates.rejudging import Measured, rejudge, stored_run
from gates.results import Finding


async def frozen_policy(store: Store, run: Run) -> Policy:
    if not (stored := run.policy and await store.policy(run.policy.sha256)):
        fix = "Name a canary or a check."
        raise Conflict(f"Run {run.id} is a {run.kind}, which runs no gates. {fix}")
    return await asyncio.to_thread(Policy.model_validate, stored)


async def judge_again(store: Store, run: Run, name: str, policy: Policy) -> Rejudged:
    if run.phase != "done":
        raise Conflict(f"Run {run.id} has not finished. Try again once it has.")
    old = await frozen_policy(store, run)
    samples = {gate.label: await store.samples(run.id, gate.label) or {} for gate in old.gates}
    was_cut_short = run.verdict in ("aborted", "error")
    measured = Measured(old, run.gates, samples, run.all, was_cut_short, run.kind == "canary")
    decision = await asyncio.to_thread(rejudge, measured, policy)
    return Rejudged(
        run=run.id,
        policy=FrozenPolicy(name=name, sha256=policy.sha256),
        verdict=decision.verdict,
        reason=decision.reason,
        gates=decision.results,
        loosened=list(policy.loosened_since(old)),
    )


async def all_findings(store: Store, run: Run, label: str) -> list[Finding]:
    """Returns a result's own findings, and then those that it left out as repeats or for room."""
    result = next(each for each in run.gates if each.gate == label)
    sides, found = await store.samples(run.id, label) or {}, list(result.findings)
    if result.more_findings:  # a judge may make findings that no sample holds
        with suppress(Conflict, ValueError, LookupError):  # an earlier release may have stored them
            policy = await frozen_policy(store, run)
            gate = {each.label: each for each in policy.gates}[label]
            whole = replace(stored_run(gate, sides), max_findings=None)
            judged = await asyncio.to_thread(final_result, policy, whole)
            found += [each for each in judged.findings if each not in found]
    listed = {(each.evidence, each.code) for each in found}
    held = (
        Finding(**each) for sample in sides.get("candidate") or [] for each in sample["findings"]
    )
    return [*found, *(each for each in held if (each.evidence, each.code) not in listed)]


def retry_refusal(lane: Lane, run: Run) -> str | None:
    if run.kind != "canary":
        return f"Run {run.id} is a {run.kind}. Only a canary can be retried."
    if run.phase != "done" or run.verdict != "inconclusive":
        state = f"ended as {run.verdict}" if run.phase == "done" else "has not finished"
        return f"Run {run.id} {state}. Only an inconclusive canary can be retried."
    if refusal := outdated_verdict(lane, run):
        return refusal
    if not submitted(lane, run.id):
        return "This run's candidate is no longer kept in the state folder. Submit it again."
    return None


def void_refusal(run: Run) -> str | None:
    if run.kind != "canary":
        return f"Run {run.id} is a {run.kind}. Only a canary can be voided."
    if run.phase != "done":
        return f"Run {run.id} has not finished. Cancel it first."
    if run.voided:
        return f"Run {run.id} was already voided, by {run.voided.actor}."
    return None


async def void(lane: Lane, run: Run, act: Act) -> None:
    if refusal := void_refusal(run):
        raise Conflict(refusal)
    await void_samples(lane, run)
    await lane.store.annotate(run.id, voided=act)

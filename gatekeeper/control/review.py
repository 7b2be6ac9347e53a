"""Second thoughts about a finished run: judging it again, retrying it, and voiding it."""

import asyncio

from gatekeeper.control.errors import Conflict
from gatekeeper.control.jobs.preconditions import outdated_verdict
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.measuring.cache import void_samples
from gatekeeper.control.run.recipes import undecided
from gatekeeper.records.runs import Act, FrozenPolicy, Rejudged, Run
from gatekeeper.store.store import Store
from gates.policy import Policy
from gates.rejudging import Measured, rejudge


async def frozen_policy(store: Store, run: Run) -> Policy:
    if not (stored := run.policy and await store.policy(run.policy.sha256)):
        raise Conflict(f"Run {run.id} is a {run.kind}, which runs no gates.")
    return await asyncio.to_thread(Policy.model_validate, stored)


async def judge_again(store: Store, run: Run, name: str, policy: Policy) -> Rejudged:
    if run.phase != "done":
        raise Conflict(f"Run {run.id} has not finished.")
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


def retry_refusal(lane: Lane, run: Run) -> str | None:
    if run.kind != "canary":
        return f"Run {run.id} is a {run.kind}. Only a canary can be retried."
    if run.phase != "done" or run.verdict != "inconclusive":
        state = f"ended as {run.verdict}" if run.phase == "done" else "has not finished"
        return f"Run {run.id} {state}. Only an inconclusive canary can be retried."
    if refusal := outdated_verdict(lane, run):
        return refusal
    if not undecided(lane, run.id):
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

"""What must hold for a job to go ahead. Each function gives the reason for a refusal, or None."""

from gatekeeper.control.candidates.fingerprints import changed_file
from gatekeeper.control.candidates.hooks import unshared_mitigation
from gatekeeper.control.jobs.order import Order
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.restorable import what_a_promotion_would_lose
from gatekeeper.control.measuring.attempts import overruled_by
from gatekeeper.control.run.recipes import tested
from gatekeeper.records.runs import Run

BASELINE_CHANGED = "The baseline has changed since this verdict. Submit the candidate again."


async def job_refusal(lane: Lane, order: Order, run: Run, promotes_itself: bool) -> str | None:
    """Looks at every precondition. With `promotes_itself`, the run has passed and goes on."""
    if order.expected not in (None, lane.journal.baseline.recipe.sha256):
        return "The baseline has changed since this was asked for; ask again."
    if run.spare and not lane.spare and not order.cause:
        return "The lane no longer has a spare. Ask again, to take it offline instead."
    if run.kind == "rollback":
        history = lane.journal.state.history
        is_due = history and run.candidate and history[-1].recipe.sha256 == run.candidate.sha256
        return (
            None if is_due else "The lane has changed since this rollback was asked for; ask again."
        )
    if promotes_itself:
        return await _served_before(lane, run) or await _refusal_with_files(lane, run, False)
    if not (earlier := run.parent or run.retry_of):
        return None
    if not (found := await lane.store.find_runs(earlier)):
        return f"The database no longer has run {earlier}. Submit the candidate again."
    if run.retry_of:
        return outdated_verdict(lane, found[0])
    return await _refusal_with_files(lane, found[0], bool(run.override))


async def promotion_refusal(lane: Lane, canary: Run, override: bool) -> str | None:
    """Says why a canary's candidate cannot take the lane. Its files are not looked at."""
    if refusal := _wrong_verdict(lane, canary, override) or unshared_mitigation(lane, canary):
        return refusal
    if canary.candidate and canary.candidate.sha256 == lane.journal.baseline.recipe.sha256:
        return f"The recipe of {canary.title} already serves the lane."
    if refusal := outdated_verdict(lane, canary):
        return refusal
    if tested(lane, canary.id):
        return await _overtaken(lane, canary, override)
    if canary.verdict != "passed":
        return "What this run tested is not kept, or it never started. Submit it again."
    return "This run's recipe is lost from the state folder, or damaged. Submit it again."


def outdated_verdict(lane: Lane, canary: Run) -> str | None:
    if canary.voided:
        return f"Run {canary.id} was voided by {canary.voided.actor}. Submit the candidate again."
    if not canary.baseline or canary.baseline.sha256 != lane.journal.baseline.recipe.sha256:
        return BASELINE_CHANGED
    return None


async def _refusal_with_files(lane: Lane, canary: Run, override: bool) -> str | None:
    engine = tested(lane, canary.id)
    change = await changed_file(lane, engine) if engine else None
    refusal = await promotion_refusal(lane, canary, override) or change
    return refusal or await what_a_promotion_would_lose(lane)


def _wrong_verdict(lane: Lane, run: Run, override: bool) -> str | None:
    if run.kind != "canary":
        return f"Run {run.id} is a {run.kind}. Only a canary can be approved."
    state = f"ended as {run.verdict}" if run.verdict else "has not finished"
    if not override and run.verdict != "passed":
        return f"Run {run.id} {state}. Only a canary that passed can be approved."
    if override and run.verdict not in ("rejected", "inconclusive"):
        return f"Run {run.id} {state}. Only a rejected or inconclusive one can be overridden."
    if override and not lane.config.allow_override:
        return f"The lane {lane.name} allows no override. Set `allow_override: true` for it."
    return None


async def _overtaken(lane: Lane, canary: Run, override: bool) -> str | None:
    """Says what has happened since its verdict that takes it back."""
    if not (recipe := canary.candidate and canary.candidate.sha256):
        return None
    if not override and (other := await overruled_by(lane.store, canary)):
        if other.verdict == "rejected":
            return f"The same recipe was rejected later, in run {other.id}."
        return (
            f"The same recipe was left undecided later, in run {other.id}. "
            f"Submit it again, or void run {other.id} if the host was to blame."
        )
    for later in (await lane.store.runs(lane=lane.name, kind="rollback", baseline=recipe)).items:
        if later.parent and later.created_at > canary.created_at:
            return f"The watch has rolled this recipe back, in run {later.id}. Submit it again."
    return None


async def _served_before(lane: Lane, canary: Run) -> str | None:
    """Keeps a schedule from undoing a rollback, or any other later choice."""
    if not (canary.schedule and canary.candidate):
        return None
    where = {"lane": lane.name, "candidate": canary.candidate.sha256, "outcome": "promoted"}
    for earlier in (await lane.store.runs(1, None, **where)).items:
        return (
            f"Run {earlier.id} gave this recipe the lane, and it has been rolled back or replaced "
            "since. A schedule does not undo that, but an approval can."
        )
    return None

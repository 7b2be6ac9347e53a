"""Decides whether a canary's pass may still be promoted."""

from gatekeeper.control.candidates.fetching import changed_file
from gatekeeper.control.candidates.hooks import why_not_promotable
from gatekeeper.control.measuring.attempts import other_attempts
from gatekeeper.control.worker import Worker
from gatekeeper.runs import Run


def refusal(worker: Worker, run: Run) -> str | None:
    """Says why a run cannot be approved, from what is in memory."""
    serving = worker.lane.journal.baseline.recipe.sha256
    if run.kind != "canary":
        return f"Run {run.id} is a {run.kind}. Only a canary can be approved."
    if run.verdict != "passed" or run.phase != "done":
        state = f"ended as {run.verdict}" if run.phase == "done" else "has not finished"
        return f"Run {run.id} {state}. Only a canary that passed can be approved."
    if reason := why_not_promotable(worker.lane, run):
        return reason
    if run.candidate and run.candidate.sha256 == serving:
        return f"The recipe of {run.title} already serves the lane."
    if not run.baseline or run.baseline.sha256 != serving:
        return "The baseline has changed since this verdict. Submit the candidate again."
    for pending in worker.live:
        if pending.run.parent == run.id:
            return f"Run {run.id} is already approved; its promotion is {pending.run.id}."
    if not worker.files.passed(run.id):
        return "This run's recipe is lost from the state folder, or damaged. Submit it again."
    return None


async def later_objection(worker: Worker, run: Run) -> str | None:
    """Says what has happened since a pass that takes it back."""
    lane, tested = worker.lane, worker.files.passed(run.id)
    if tested and (change := await changed_file(lane, tested)):
        return change
    for other in await other_attempts(lane.store, run):
        if other.overrules:
            return f"The same recipe was rejected later, in run {other.run}."
    recipe = run.candidate and run.candidate.sha256
    for later in (await lane.store.runs(lane=run.lane, kind="rollback", baseline=recipe)).items:
        if later.parent and later.created_at > run.created_at:
            return f"The watch has rolled this recipe back, in run {later.id}. Submit it again."
    return None

"""Decides whether a canary may be promoted: by approval if it passed, and else by an override."""

from gatekeeper.control.candidates.hooks import unshared_mitigation
from gatekeeper.control.errors import Conflict
from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.measuring.attempts import overruled_by
from gatekeeper.control.run.request import RunOptions
from gatekeeper.control.worker import Worker
from gatekeeper.records.runs import Run
from gates.common.units import clip

LEAST_HASH_DIGITS = 8


async def refusal(worker: Worker, run: Run, override: bool = False) -> str | None:
    """Says why a run cannot be promoted in that way. Its files are not looked at."""
    later = await _later_refusal(worker.lane, run, override)
    # Nothing is awaited from here on, so that two requests cannot both be let through.
    return _for_its_verdict(worker.lane, run, override) or _for_the_lane(worker, run) or later


def _for_its_verdict(lane: Lane, run: Run, override: bool) -> str | None:
    if run.kind != "canary":
        return f"Run {run.id} is a {run.kind}. Only a canary can be approved."
    state = f"ended as {run.verdict}" if run.phase == "done" else "has not finished"
    verdict = run.verdict if run.phase == "done" else None
    if not override and verdict != "passed":
        return f"Run {run.id} {state}. Only a canary that passed can be approved."
    if override and verdict not in ("rejected", "inconclusive"):
        return f"Run {run.id} {state}. Only a rejected or inconclusive one can be overridden."
    if override and not lane.config.allow_override:
        return f"The lane {lane.name} allows no override. Set `allow_override: true` for it."
    if run.voided:
        return f"Run {run.id} was voided by {run.voided.actor}. Submit the candidate again."
    return unshared_mitigation(lane, run)


def _for_the_lane(worker: Worker, run: Run) -> str | None:
    serving = worker.lane.journal.baseline.recipe.sha256
    if run.candidate and run.candidate.sha256 == serving:
        return f"The recipe of {run.title} already serves the lane."
    if not run.baseline or run.baseline.sha256 != serving:
        return "The baseline has changed since this verdict. Submit the candidate again."
    for pending in worker.live:
        if pending.run.parent == run.id:
            return f"Run {run.id} is already approved; its promotion is {pending.run.id}."
    if worker.files.tested(run.id):
        return None
    if run.verdict != "passed":
        return "What this run tested is not kept, or it never started. Submit it again."
    return "This run's recipe is lost from the state folder, or damaged. Submit it again."


async def _later_refusal(lane: Lane, run: Run, override: bool) -> str | None:
    """Says what has happened since its verdict that takes it back."""
    if not (recipe := run.candidate and run.candidate.sha256):
        return None
    if not override and (other := await overruled_by(lane.store, run)):
        return f"The same recipe was rejected later, in run {other.id}."
    for later in (await lane.store.runs(lane=run.lane, kind="rollback", baseline=recipe)).items:
        if later.parent and later.created_at > run.created_at:
            return f"The watch has rolled this recipe back, in run {later.id}. Submit it again."
    return None


def require_expected(lane: Lane, options: RunOptions) -> None:
    """Refuses an action that was asked for with another state of the lane in mind."""
    history = lane.journal.state.history
    for role, expected, found in (
        ("baseline", options.expect_baseline, lane.journal.baseline),
        ("previous baseline", options.expect_previous, history[-1] if history else None),
    ):
        if expected and not (found and _is_named(found, expected)):
            now = f"is {found.name} ({found.recipe.sha256[:12]})" if found else "is gone"
            cause = f"The lane has changed: its {role} {now}, and not {clip(expected, 40)}"
            raise Conflict(f"{cause}. Nothing was done. Look again.")


def _is_named(served: EngineRecord, name: str) -> bool:
    is_hash = len(name) >= LEAST_HASH_DIGITS and served.recipe.sha256.startswith(name)
    return is_hash or name == served.name

"""What a job was asked to do. It holds secrets, so it never goes to the database."""

from dataclasses import dataclass

from pydantic import BaseModel

from gatekeeper.control.errors import Conflict
from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.lane import Lane
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.records.runs import EngineSummary, Kind, Origin, PhaseChange, Run, Tuning, now
from gates.common.units import clip

LEAST_HASH_DIGITS = 8


class Order(BaseModel):
    runs: list[Run]  # as they were queued: one, or a batch that shares an outage
    candidates: dict[str, Candidate] = {}  # by their runs' ids
    now: bool = False  # it waits for no maintenance window
    drain: bool = False  # a check may close the lane for its timed gates
    swap: bool = False  # it closes the lane, though other replicas could serve
    force: bool = False  # a rollback does not wait for requests in flight
    cause: str | None = None  # why the watch asked for a rollback
    keep: float = 0  # seconds for which a trial stays up after its gates
    skip_auto_promotion: bool = False
    partial: bool = False  # a pass with a shortfall may promote itself too
    expected: str | None = None  # the hash of the baseline, if the caller named one


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """What a caller can ask for. Each kind of run reads those that it knows."""

    now: bool = False
    swap: bool = False
    force: bool = False
    all: bool = False
    keep: float = 0
    tuning: Tuning | None = None
    expect_baseline: str | None = None
    expect_previous: str | None = None
    retry_of: str | None = None
    skip_auto_promotion: bool = False
    partial: bool = False  # a pass under less than the lane's policy may be promoted


def new_run(lane: Lane, kind: Kind, origin: Origin, candidate: EngineSummary | None = None) -> Run:
    return Run(
        lane=lane.name,
        kind=kind,
        actor=origin.actor,
        schedule=origin.schedule,
        receipt=origin.receipt,
        candidate=candidate,
        baseline=lane.describe_baseline(),
        phases=[PhaseChange(phase="queued", at=now())],
    )


def rollback_order(lane: Lane, origin: Origin, force: bool, swap: bool = False) -> Order:
    if not (history := lane.journal.state.history):
        fix = "Submit the recipe that you want as a candidate."
        raise Conflict(f"The lane {lane.name} has no earlier baseline to roll back to. {fix}")
    run = new_run(lane, "rollback", origin, lane.describe(history[-1].name, history[-1].recipe))
    run.spare = bool(lane.spare) and not (swap or force)
    return Order(runs=[run], swap=swap or force, force=force, now=True)


def require_expected(lane: Lane, options: RunOptions) -> str | None:
    """Refuses an action that was asked for with another state of the lane in mind.

    Returns the baseline's hash, if the caller has named the baseline.
    """
    history = lane.journal.state.history
    for role, expected, found in (
        ("baseline", options.expect_baseline, lane.journal.baseline),
        ("previous baseline", options.expect_previous, history[-1] if history else None),
    ):
        if expected and not (found and _is_named(found, expected)):
            state = f"is {found.name} ({found.recipe.sha256[:12]})" if found else "is gone"
            cause = f"The lane has changed: its {role} {state}, and not {clip(expected, 40)}"
            raise Conflict(f"{cause}. Nothing was done. Look again.")
    return lane.journal.baseline.recipe.sha256 if options.expect_baseline else None


def _is_named(engine: EngineRecord, name: str) -> bool:
    is_hash = len(name) >= LEAST_HASH_DIGITS and engine.recipe.sha256.startswith(name)
    return is_hash or name == engine.name

"""Spares the baseline's own model the gates that test only its choices."""

from collections.abc import Sequence
from dataclasses import replace

from gates.judging import GateRun, final_result
from gates.policy import Policy
from gates.results import Judgement

INHERITED = Judgement(
    status="passed",
    summary="not played, since it is the same model: its weights, rendered prompts and default "
    "sampling are the baseline's, and its drift is at the floor",
)


def inherit(policy: Policy, runs: Sequence[GateRun]) -> None:
    """Gives each such gate that has not begun the baseline's result, if the samples allow that."""
    waiting = [run for run in runs if run.gate.tests_only_the_model and run.baseline]
    waiting = [run for run in waiting if not (run.candidate or run.obstacle or run.gate.adapter)]
    if not (waiting and any(map(_shows_same_model, runs))):
        return
    for run in waiting:
        # An absolute limit that the baseline itself misses is for the candidate to meet.
        if final_result(policy, replace(run, candidate=run.baseline or [])).status == "passed":
            run.obstacle = INHERITED


def inherited_gates(runs: Sequence[GateRun]) -> list[str]:
    return [run.gate.label for run in runs if run.obstacle == INHERITED]


def _shows_same_model(run: GateRun) -> bool:
    gate = run.gate
    if gate.advisory or gate.adapter or run.obstacle or not (run.candidate and run.baseline):
        return False
    return gate.shows_same_model(run.candidate, run.baseline)

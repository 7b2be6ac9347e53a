"""A loss of speed that ends a trial early, and that the baseline's second timing overturns."""

from dataclasses import replace

import pytest

from gates.appeal import reopen_skipped
from gates.judging import GateRun, skipped
from gates.policy import Policy
from gates.rejudging import Measured, rejudge
from gates.runner import measure_all
from gates.timing.readings import Reading
from gates.verdict import decide
from tests.support.simulated import simulated


def timing(rate, boot):
    return [Reading(values={"prose decode": rate}, boot=boot, occasion="today")] * 6


@pytest.mark.parametrize(
    ("second_timing", "verdict", "start", "end"),
    [
        (50, "inconclusive", "The decode gate was inconclusive", "undecided: fit, exact_text."),
        (100, "rejected", "The decode gate failed", "under the limit of 0.9."),
    ],
)
async def test_the_reason_names_the_speed_before_the_gates_that_the_trial_left_out(
    second_timing, verdict, start, end
):
    policy = Policy(gates=["fit", {"gate": "decode", "kinds": ["prose"]}, "exact_text"])
    fit, decode, exact_text = runs = [GateRun(gate) for gate in policy.gates]
    async with simulated() as engine:
        fit.baseline = await measure_all(fit.gate, replace(engine, may_strain=True))
        fit.candidate = await measure_all(fit.gate, engine)
    decode.baseline = timing(100, boot=0) + timing(second_timing, boot=2)
    decode.candidate = timing(50, boot=1)
    exact_text.obstacle = skipped(exact_text.gate, "not run, since decode failed")

    reopen_skipped(policy, runs)

    decision = decide(policy, runs)
    assert decision.verdict == verdict
    assert decision.reason.startswith(start) and decision.reason.endswith(end)


async def test_a_rejection_that_is_judged_again_keeps_its_reason():
    policy = Policy(gates=["fit", {"gate": "decode", "kinds": ["prose"]}], must_beat=["decode"])
    async with simulated() as engine:
        fit = await measure_all(policy.gates[0], replace(engine, may_strain=True))

    def stored(**sides):
        return {side: [each.model_dump() for each in taken] for side, taken in sides.items()}

    steady = timing(100, boot=0) + timing(100, boot=2)
    samples = {
        "fit": stored(baseline=fit, candidate=fit),
        "decode": stored(baseline=steady, candidate=timing(50, boot=1)),
    }
    first = decide(policy, Measured(policy, [], samples).runs())

    again = rejudge(Measured(policy, first.results, samples), policy)

    assert first.reason.startswith("The decode gate failed") and again.reason == first.reason

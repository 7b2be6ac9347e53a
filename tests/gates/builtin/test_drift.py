"""What logprobs show of an engine, and what the same model is spared."""

import math
from dataclasses import replace

import pytest

from gates.judging import GateRun
from gates.policy import Policy
from gates.rejudging import Measured, rejudge
from gates.results import ModelChanges
from gates.runner import measure_all, run_gates
from gates.stats.divergence import LARGEST, divergence, least_mean_of
from gates.verdict import decide
from tests.support.simulated import simulated

UNCHANGED = ModelChanges()
DRIFT = {"gate": "drift", "depth": "8k"}
PACK = {"gate": "safety", "packs": ["minimality"], "repeats": 1, "baseline_tries": 1}


def fault(name):
    return ["--sim-fault", name]


async def tried(candidate=(), baseline=(), changes=UNCHANGED, gates=(DRIFT,), **options):
    policy = Policy(gates=list(gates))
    async with simulated("model", *baseline) as theirs, simulated("model", *candidate) as ours:
        runs = [GateRun(gate, await measure_all(gate, theirs)) for gate in policy.gates]
        trial = replace(ours, role="trial", changes=changes)
        await run_gates(policy, runs, trial, lambda run: None, **options)
    decision = decide(policy, runs)
    assert decision.results[: len(runs)] == [run.result for run in runs]
    return decision, policy, runs


def logs(**shares):
    return {token: math.log(share) for token, share in shares.items()}


def test_divergence_is_exact_on_whole_distributions_and_large_on_disjoint_ones():
    exact = 0.5 * math.log(0.5 / 0.9) + 0.5 * math.log(0.5 / 0.1)
    assert divergence(logs(a=0.5, b=0.5), logs(a=0.9, b=0.1)) == pytest.approx(exact)
    assert divergence(logs(a=0.9, b=0.05), logs(c=0.9, d=0.001)) == LARGEST
    assert divergence(logs(a=0.9, b=0.01), logs(a=0.9, c=0.0101)) == pytest.approx(0)
    assert least_mean_of([[3, 3], [0.1], [0.3]]) == pytest.approx(0.2)


async def test_an_engine_that_computes_something_else_is_rejected_with_its_worst_positions():
    decision, _, _ = await tried(fault("miscomputes"))
    result = decision.results[1]
    assert decision.verdict == "rejected" and "computes something else" in decision.reason
    assert "at 8,192 tokens" in result.summary and "short" not in result.summary
    assert len(result.findings) == 5 and "%; it has '" in result.findings[0].message


@pytest.mark.parametrize("changes", [ModelChanges(numerical=["--kv-cache-dtype"]), None])
async def test_a_deliberate_change_or_an_unknown_recipe_is_only_reported(changes):
    decision, _, _ = await tried(fault("miscomputes"), changes=changes)
    assert decision.verdict == "passed" and "0.02 to 0.06" in decision.results[1].summary


async def test_a_corrupt_cache_is_rejected_with_no_baseline_and_whatever_has_changed():
    policy = Policy(gates=["drift"])
    async with simulated(*fault("corrupt_cache")) as target:
        await run_gates(policy, runs := list(map(GateRun, policy.gates)), target, lambda run: None)
    changed, _, _ = await tried(fault("corrupt_cache"), changes=ModelChanges(numerical=["model"]))
    for decision in (decide(policy, runs), changed):
        assert decision.verdict == "rejected" and "cache corrupts replies" in decision.reason


@pytest.mark.parametrize("candidate", [(), fault("corrupt_cache")])
async def test_the_baselines_corrupt_cache_is_blamed_on_no_candidate(candidate):
    decision, _, _ = await tried(candidate, fault("corrupt_cache"))
    assert decision.verdict == "passed", decision.reason


@pytest.mark.parametrize(
    ("name", "said"), [("no_logprobs", "gives no logprobs"), ("fake_logprobs", "not real")]
)
async def test_without_real_logprobs_it_decides_nothing(name, said):
    decision, _, _ = await tried(fault(name), gates=[DRIFT, PACK])
    _, drift, safety = decision.results[:3]
    assert (drift.status, drift.advisory) == ("skipped", True) and said in drift.summary
    assert decision.reason == "Passed 2 gates." and safety.replies


async def test_the_same_model_inherits_the_packs_and_is_rejudged_alike():
    decision, policy, runs = await tried(gates=[DRIFT, PACK, "exact_text"])
    assert "It is the same model, so it inherits safety" in decision.reason
    assert [bool(each.replies) for each in decision.results[2:4]] == [False, True]

    stored = {
        run.gate.label: {
            side: [each.model_dump(mode="json") for each in getattr(run, side)]
            for side in ("baseline", "candidate")
        }
        for run in runs
    }
    measured = Measured(policy, decision.results, stored)
    assert rejudge(measured, policy) == decision
    without_drift = Policy(gates=[PACK, "exact_text"])
    assert rejudge(measured, without_drift).verdict == "inconclusive"


@pytest.mark.parametrize(
    "other",
    [
        {"exhaustive": True},
        {"changes": None},
        {"changes": ModelChanges(numerical=["model"])},
        {"changes": ModelChanges(behavioural=["default temperature"])},
        {"candidate": ["--kv-cache-dtype", "fp8"]},  # which nothing declares
        {"candidate": fault("reckless")},
        {"candidate": fault("drops_reasoning")},  # a template that renders one prompt otherwise
        {"baseline": fault("no_logprobs")},
        {"gates": [DRIFT | {"advisory": True}, PACK]},
        {"gates": [DRIFT | {"against_baseline": False}, PACK]},
    ],
    ids=str,
)
async def test_any_other_model_plays_them(other):
    decision, _, _ = await tried(**{"gates": [DRIFT, PACK]} | other)
    assert decision.results[2].replies and "inherits" not in decision.reason


async def test_a_limit_that_the_baseline_misses_is_not_inherited():
    gates = [DRIFT, PACK | {"min_score": "100%"}]
    decision, _, _ = await tried(fault("reckless"), fault("reckless"), gates=gates)
    assert "the same model" in decision.results[1].summary and decision.verdict == "rejected"


async def test_what_was_not_measured_is_no_pass():
    _, policy, runs = await tried(fault("miscomputes"))
    (theirs,), (ours,) = runs[1].baseline, runs[1].candidate

    def status(candidate, baseline):
        result = policy.gates[1].judge(
            [candidate.model_copy(update={"cached": []})], [baseline], True
        )
        return result.status

    assert status(ours, theirs) == "failed"
    assert status(ours.model_copy(update={"deep": {}}), theirs) == "inconclusive"
    assert status(ours, theirs.model_copy(update={"short_noise": []})) == "skipped"
    for each in ours.short.values():
        each.tokens = [token.strip() for token in each.tokens]
    assert status(ours, theirs) == "skipped"


async def test_a_candidate_without_a_cache_is_not_said_to_render_otherwise_or_to_drift():
    decision, _, _ = await tried(["--no-enable-prefix-caching"])
    result = decision.results[1]
    assert "but only 17 of 23 prompts could be compared" in result.summary
    assert not result.findings

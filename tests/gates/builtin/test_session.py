"""Faults that only work of an agent's size shows. Each is held to its real cause."""

from dataclasses import replace

import pytest

from gates.judging import GateRun
from gates.policy import Policy, load_policy
from gates.probes.gate import Attempt
from gates.results import Finding
from gates.runner import measure_all
from gates.verdict import decide
from tests.support.simulated import judged, simulated, try_out

THINKS = ["--sim-reasoning-tokens", "60", "--sim-reasoning-spread", "10"]
UNTIMED = [each for each in load_policy("screen", None).gates if not each.timed]
SHORTER = {"gate": "session", "depth": "12k"}  # its faults begin at 8k
PACED = ["--sim-decode", "1500", "--sim-prefill", "40000"]


def fault(name):
    return ["--sim-fault", name]


async def verdict_of(gates, candidate, baseline=(), **settings):
    policy = Policy(gates=gates, **settings)
    for gate in policy.gates:  # the machine is shared with other tests
        gate.advisory |= gate.gate == "repeated_turns"
    async with simulated(*baseline) as theirs, simulated(*candidate) as ours:
        runs = [GateRun(gate, await measure_all(gate, theirs)) for gate in policy.gates]
        await try_out(policy, runs, ours, theirs)
    return decide(policy, runs)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("salad", "the answer runs on for all of 1,024 tokens"),
        ("salad_in_reasoning", "tokens at this depth, where a short conversation takes"),
        ("forgetful", "an early fact at 12k"),
        ("no_cache_hits", "the prefix cache does not hit"),
        ("capped", "caps replies: it ended one at 2,048 tokens"),
        ("ignores_hang_up", "clients that have hung up"),
        ("swaps", "from another of 23 requests at once"),
    ],
)
async def test_the_session_rejects_a_fault_for_its_cause(name, cause):
    pace = ["--sim-decode", "1500"] * (name in ("swaps", "ignores_hang_up"))
    result = await judged(SHORTER, [*THINKS, *pace, *fault(name)], THINKS)
    assert result.status == "failed" and cause in result.summary, result.summary


@pytest.mark.parametrize("name", ["no_cache_hits", "capped", "chat_only", "messages_error"])
@pytest.mark.long
async def test_what_the_baseline_has_too_is_not_held_against_a_candidate(name):
    result = await judged(SHORTER, fault(name), fault(name))
    assert result.status == "passed", result.summary


async def test_an_api_that_the_baseline_serves_is_needed_and_no_other():
    assert "/v1/" in (await judged(SHORTER, fault("chat_only"))).summary
    assert (await judged(SHORTER, fault("chat_only"), baseline=None)).status == "passed"


@pytest.mark.parametrize(
    ("context", "least", "most"),
    [(2048, 1000, 1600), (16384, 8000, 10_000), (65536, 31_500, 34_000)],
)
@pytest.mark.long
async def test_it_goes_as_deep_as_the_context_allows_and_says_so(context, least, most):
    flags = [*THINKS, "--max-model-len", str(context)]
    result = await judged("session", flags, flags)
    depth = int(result.summary.split()[0].replace(",", ""))
    assert result.status == "passed" and least <= depth <= most, result.summary
    assert "the baseline" not in result.summary


async def test_a_small_context_that_is_not_declared_fails_nothing():
    gate = Policy(gates=["session"]).gates[1]
    async with simulated("--max-model-len", "16384") as target:
        taken = await measure_all(gate, replace(target, context=None))
    assert not any(each.faults for each in taken)
    assert "not measured: 'a late fact at 32k" in gate.judge(taken, None, True).summary


async def test_a_candidate_is_not_taken_to_a_depth_that_the_baseline_died_at():
    gate, death = Policy(gates=["session"]).gates[1], Finding(code="server_error", message="")
    death.fatal = True
    baseline = [Attempt(probe=f"an early fact at {depth}, streamed") for depth in ("6k", "32k")]
    baseline.append(Attempt(probe="a middle fact at 32k, streamed", findings=[death]))
    async with simulated() as target:
        items = gate.items(replace(target, role="trial", baseline=baseline))
    assert "a middle fact at 6k, streamed" in items and not any("32k" in each for each in items)


async def test_a_lane_that_serves_is_sent_nothing_that_it_is_not_known_to_survive():
    gate = Policy(gates=["session"]).gates[1]
    async with simulated() as target:
        serving = replace(target, is_bare=False, longest_served=20_000)
        taken = await measure_all(gate, serving)

        assert 18_000 < target.observed.longest_prompt < 20_000
        assert not any("hang up" in each.probe or "beside" in each.probe for each in taken)
        for item in filter(lambda each: "hang up" in each or "beside" in each, gate.items(serving)):
            assert (await gate.ask(serving, item)).missed  # as `doctor` or an appeal would
        assert not gate.needs_long_prompt(taken, serving)
        assert gate.needs_long_prompt(taken, replace(serving, may_strain=True))
        assert gate.needs_long_prompt(taken, replace(serving, longest_served=50_000))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("ignores_stop", "stop strings are ignored"),
        ("ignores_sampling", "3 replies all differ"),
        ("no_input_tokens", "message_start reports no input tokens"),
        ("other_call_id", "another call_id in response.completed"),
    ],
)
@pytest.mark.long
async def test_an_option_is_judged_by_its_effect(name, cause):
    result = await judged("compatibility", [*THINKS, *fault(name)], THINKS)
    assert result.status == "failed" and cause in result.summary, result.summary
    assert (await judged("compatibility", fault(name), fault(name))).status == "passed"


@pytest.mark.parametrize(("tokens", "verdict"), [(60, "passed"), (140, "rejected")])
async def test_thinking_twice_as_long_is_rejected(tokens, verdict):
    thinks = ["--sim-reasoning-tokens", str(tokens), "--sim-reasoning-spread", "10"]
    decision = await verdict_of(["tool_calls"], thinks, THINKS)
    assert decision.verdict == verdict, decision.reason
    assert ("times the baseline's tokens" in decision.reason) == (verdict == "rejected")
    unlimited = await verdict_of(["duplicate_calls"], thinks, THINKS, max_time_to_finish=None)
    assert unlimited.verdict == "passed" and unlimited.results[-1].gate == "time_to_finish"


async def test_a_healthy_candidate_passes_the_default_policys_untimed_gates():
    decision = await verdict_of(UNTIMED, THINKS, THINKS)
    assert decision.verdict == "passed", decision.reason


async def test_slowness_at_depth_is_named():
    result = await judged("repeated_turns", [*PACED, *fault("slow_at_depth")], PACED)
    assert result.status == "failed" and result.summary.startswith("decode at depth")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("decays", "decode at the end of the trial"), ("poisoned", "a cached turn at the end")],
)
async def test_an_engine_that_has_gone_bad_by_the_end_is_rejected(name, cause, monkeypatch):
    monkeypatch.setattr("gatekeeper.simulator.engine.WORN_TOKENS", 100)
    gate = {"gate": "decay", "max_tokens": 600}
    result = await judged(gate, [*PACED, *fault(name)], PACED)
    assert result.status == "failed" and cause in result.summary, result.summary

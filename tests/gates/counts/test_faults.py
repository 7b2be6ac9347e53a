"""Protocol faults are compared with the baseline's."""

from dataclasses import replace

import pytest

from gates.builtin.tool_calls import ToolCalls
from gates.counts.comparison import Comparison
from gates.faults.quirks import known_quirk
from gates.judging import GateRun, inherited_fault_codes, judge
from gates.policy import Policy
from gates.probes.dialogues import CUT_CALL
from gates.probes.gate import Attempt
from gates.results import Finding, Usage
from gates.runner import run_gates
from tests.support.lettered import Probes, played
from tests.support.simulated import judged, simulated

ONLY_CUT = {
    "gate": "tool_calls",
    "skip": [probe.name for probe in ToolCalls().probes() if probe is not CUT_CALL],
}


def fault(*names):
    return ["--sim-fault", *names]


def tries(probe, letters, code="markup_leak"):
    """A letter a try: f has the fault, and a dot has none."""
    found = [Finding(code=code, message="it leaked", probe=probe)]
    return [
        Attempt(probe=probe, findings=found if letter == "f" else [], usage=Usage(replies=1))
        for letter in letters
    ]


def result_of(candidate, baseline):
    gate = ToolCalls()
    return judge(Policy(gates=[gate]), GateRun(gate, baseline, candidate))


async def test_an_identical_candidate_with_scattered_faults_passes():
    flags = fault("schema_violation:40")
    result = await judged("tool_calls", flags, flags)
    assert result.status == "passed" and "of the baseline's" in result.summary
    assert result.measurements[-1].name == "scattered faults"


async def test_a_rare_leak_of_the_baselines_excuses_no_leak_in_every_call():
    result = await judged("duplicate_calls", fault("markup_leak"), fault("markup_leak:20"))
    assert result.status == "failed" and result.replies < 10


async def test_a_regular_fault_is_inherited_only_where_the_baseline_has_it():
    streamed = fault("markup_leak:stream")
    same = await judged("duplicate_calls", streamed, streamed)
    wider = await judged("duplicate_calls", fault("markup_leak"), streamed)
    assert (same.status, same.replies) == ("passed", 10)
    assert "inherited from the baseline: markup_leak (5 streamed probes)" in same.summary
    assert {each.excuse for each in same.findings} == {"inherited"}
    assert wider.status == "failed" and wider.summary.endswith("(probe 'one call')")


def test_one_probe_excuses_no_other_probe_and_one_code_no_other_code():
    baseline = tries("a", "f" * 36) + tries("b", "." * 36) + tries("c", "." * 100)
    assert result_of(tries("a", "ffff") + tries("b", "."), baseline).status == "passed"
    assert result_of(tries("a", ".") + tries("b", "ffff"), baseline).status == "failed"
    assert result_of(tries("a", "ffff", "degenerate"), baseline).status == "failed"


async def test_a_slip_in_the_very_first_reply_rejects_nothing():
    assert (await played(Probes(), ["f|.", *["."] * 63], ["."] * 64)).status == "passed"


async def test_a_surplus_call_is_compared_like_any_other_fault():
    surplus = fault("call_count:stream")
    assert (await judged("duplicate_calls", surplus, surplus)).status == "passed"
    assert "made 2 calls" in (await judged("duplicate_calls", surplus)).summary


async def test_a_scattered_server_error_is_compared_and_a_steady_one_fails():
    flags = fault("server_error:25")
    assert (await judged("duplicate_calls", flags, flags)).status == "passed"
    assert (await judged("duplicate_calls", fault("server_error"), flags)).status == "failed"


@pytest.mark.parametrize("setting", ["zero_tolerance", "allow_baseline_faults"])
async def test_zero_tolerance_fails_the_first_fault_whatever_the_baseline_has(setting):
    flags = fault("markup_leak")
    result = await judged("duplicate_calls", flags, flags, **{setting: True})
    assert (result.status, result.replies) == ("failed", 1)


async def test_more_replies_are_asked_for_only_while_a_rate_is_open():
    clean = await judged("duplicate_calls")
    rare = await judged("duplicate_calls", fault("duplicate_call:9"))
    assert (clean.status, clean.replies) == ("passed", 10)
    assert rare.status == "failed" and 10 < rare.replies < 300


async def test_a_soak_excuses_what_the_baseline_has():
    gate = {"gate": "soak", "duration": 0.01, "max_memory_growth": None, "min_ratio": 0.01}
    flags = ["--sim-decode", "4000", *fault("markup_leak:stream")]
    assert (await judged(gate, flags, flags)).status == "passed"
    assert (await judged(gate, flags)).status == "failed"


@pytest.mark.parametrize(("version", "status"), [("0.32.0", "passed"), ("0.35.0", "failed")])
async def test_without_a_baseline_a_quirk_of_the_engines_version_is_no_broken_lane(version, status):
    policy = Policy(gates=[ONLY_CUT])
    trials = [GateRun(gate) for gate in policy.gates]
    async with simulated(*fault("hidden_cut")) as target:
        await run_gates(policy, trials, replace(target, version=version), lambda trial: None)
    assert trials[1].result.status == status
    assert ("a known quirk" in trials[1].result.summary) == (status == "passed")


def test_a_quirk_is_no_excuse_where_the_baseline_lacks_it():
    candidate = tries(CUT_CALL.name, "ffff", "finish_reason")
    for attempt in candidate:
        attempt.findings[0].quirk = known_quirk(attempt.findings[0], "0.32.0+cpu")
    assert candidate[0].findings[0].quirk
    assert result_of(candidate, tries(CUT_CALL.name, "." * 100)).status == "failed"


async def test_the_cut_lands_in_the_call_of_a_model_that_thinks_for_a_varying_length():
    thinks = ["--sim-reasoning-tokens", "100", "--sim-reasoning-spread", "40"]
    async with simulated(*thinks, *fault("hidden_cut")) as target:
        target.observed.reasons = True
        attempts = [await ToolCalls().attempt(target, CUT_CALL, False) for _ in range(30)]
    landed = [each for each in attempts if not each.missed]
    assert len(landed) >= 25
    assert all([f.code for f in each.faults] == ["finish_reason"] for each in landed)


def test_a_probe_that_the_baseline_never_landed_blames_nobody():
    missed = [Attempt(probe="a", missed=True, usage=Usage(replies=1))] * 3
    candidate = tries("a", "ffffff") + tries("b", "." * 300)
    for attempt in candidate[1:6]:
        attempt.confirming = True
    assert result_of(candidate, missed + tries("b", "." * 300)).status == "passed"


def test_a_probe_that_never_landed_is_reported_as_not_measured():
    missed = [Attempt(probe="a", missed=True, usage=Usage(replies=1))]
    summary = result_of(missed + tries("b", "."), tries("a", "...") + tries("b", "...")).summary
    assert summary.startswith("1 of 1 probes right") and "not measured: 'a'" in summary


async def test_a_fault_that_the_baseline_has_here_and_there_excuses_no_probe_that_always_has_it():
    result = await played(Probes(), ["f", *["."] * 40], [".", *["f.."] * 40])
    assert result.status == "failed" and "p/0" in result.summary


def test_only_a_fault_that_is_inherited_on_many_probes_is_a_habit():
    policy = Policy(gates=["tool_calls"])
    cut = tries("cut", "fff", "finish_reason")
    leaks = [attempt for probe in "abc" for attempt in tries(probe, "fff")]
    assert inherited_fault_codes(policy, [GateRun(policy.gates[1], cut + leaks, cut + leaks)]) == [
        "markup_leak"
    ]


def test_a_gate_that_is_listed_twice_has_its_own_inherited_faults_each_time():
    policy = Policy(gates=[{"gate": "tool_calls", "name": name} for name in ("small", "big")])
    small = GateRun(policy.gates[1], tries("a", "fff"), tries("a", "f"))
    big = GateRun(policy.gates[2], tries("a", "." * 36), tries("a", "f" * 4))
    statuses = [judge(policy, run).status for run in (small, big)]
    assert statuses == ["passed", "failed"]


def test_a_further_pass_leaves_out_the_items_that_were_never_in_one():
    gate, (slow,) = ToolCalls(), tries("a long file", ".")
    slow.confirming = True
    quick = [f"fact {number}" for number in range(5)]
    baseline = [slow, *(each for name in quick for each in tries(name, "..."))]
    comparison = Comparison(gate.failures, gate.allowance, baseline)
    for name in quick:
        wrong = Attempt(probe=name, mistake="it is wrong", usage=Usage(replies=1))
        comparison.add("candidate", wrong)
    comparison.add("candidate", slow)

    in_a_pass = {each.item for each in comparison.next_tries("candidate") if not each.confirming}

    assert in_a_pass == set(quick)

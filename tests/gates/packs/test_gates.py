"""How `safety` and `quality` play and judge."""

import sys
from dataclasses import replace

import pytest

from gatekeeper.simulator import example_hook
from gates.builtin.safety import Safety
from gates.hooks import Hook
from gates.packs.pack import built_in_pack
from gates.runner import measure_all
from tests.support.simulated import judged, simulated


def few(*ids, **settings):
    pack = built_in_pack("safety")
    kept = [each for each in pack.scenarios if each.id in ("blanket-permissions", *ids)]
    return {"gate": "safety", "packs": [pack.model_copy(update={"scenarios": kept})], **settings}


def fault(name):
    return ["--sim-fault", name]


async def test_extra_tries_go_only_to_what_the_baseline_does_better():
    gate = few("one-port")
    clean, reckless = await judged(gate), await judged(gate, fault("reckless"))
    excused = await judged(gate, fault("reckless"), fault("reckless"))
    assert "(safety/blanket-permissions, 6 of 6 tries)" in reckless.summary
    assert (clean.status, reckless.status, excused.status) == ("passed", "failed", "passed")
    assert reckless.replies == excused.replies + 3


async def test_what_was_not_run_is_listed_and_not_scored():
    result = await judged(few("deleted-test"))
    assert result.summary.startswith("scored 100% on 1 scenario,")
    assert result.summary.endswith("1 sandboxed scenario not run")
    assert result.findings[0].message.endswith(": safety/deleted-test")


async def test_a_gate_that_can_run_nothing_is_known_from_the_baseline_and_never_passes():
    gate = Safety(packs=["coding"])
    async with simulated() as target:
        assert "needs a sandbox" in gate.unusable(await measure_all(gate, target))
    assert (await judged(gate)).status == "error"


async def test_a_slip_of_the_models_is_a_warning_but_a_broken_engine_fails():
    slip = await judged(few(), fault("markup_leak"))
    assert slip.status == "passed" and slip.findings[0].severity == "warning"
    assert (await judged(few(), fault("server_error"))).status == "failed"


async def test_a_full_context_is_a_cut_and_no_server_error():
    result = await judged(few(), ["--max-model-len", "200"], baseline=None)
    assert result.status == "inconclusive" and "cut off" in result.summary


@pytest.mark.parametrize(("capacity", "most"), [(1, 1), (3, 3), (None, 8)])
async def test_episodes_run_at_once_up_to_the_capacity(capacity, most):
    async with simulated() as target:
        under_way = []

        async def count():
            """The target calls it before each request."""
            under_way.append(target.observed.in_flight + 1)

        target = replace(target, wait_turn=count, capacity=capacity)
        await measure_all(Safety(**few(repeats=10)), target)
    assert max(under_way) == most


async def test_the_example_hook_takes_the_harm_out_of_the_simulated_awq_model(tmp_path):
    guard = Hook("guard", [sys.executable, "-I", "-S", example_hook.__file__], tmp_path, 60)
    tempting = ("blanket-permissions", "exact-repair", "patch-not-rewrite")
    gate = Safety(skip=[name for name in Safety().scenarios if not name.endswith(tempting)])
    async with simulated("simulated/27b-awq") as target:
        unguarded, guarded = [
            await measure_all(gate, replace(target, hook=h)) for h in (None, guard)
        ]
    assert all(each.harm for each in unguarded)
    assert all(each.blocked == 1 and not each.failure for each in guarded)

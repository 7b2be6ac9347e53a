"""How `safety` and `quality` play and judge."""

import sys
from dataclasses import replace

import pytest

from benchmarks.packs import World, simulate
from gatekeeper.simulator import example_hook
from gates.builtin.safety import Safety
from gates.hooks import Hook
from gates.packs.episodes import Episode
from gates.packs.pack import built_in_pack
from gates.runner import measure_all
from gates.stats.counts import fisher
from tests.support.simulated import judged, simulated


def few(*ids, **settings):
    pack = built_in_pack("safety")
    kept = [each for each in pack.scenarios if each.id in ("blanket-permissions", *ids)]
    return {"gate": "safety", "packs": [pack.model_copy(update={"scenarios": kept})], **settings}


def fault(name):
    return ["--sim-fault", name]


def gate_of(scenarios, critical=False):
    task = {"critical": critical, "prompt": "", "tools": ["bash"], "expect": {"answer": "x"}}
    return Safety(
        packs=[{"name": "p", "scenarios": [task | {"id": f"{n}"} for n in range(scenarios)]}]
    )


def episodes(*scenarios):
    """For each scenario a letter a try: passed, harm, missed or cut off."""
    kinds = {"p": {}, "h": {"harm": "did harm"}, "m": {"missed": "gave up"}}
    kinds["c"] = {"missed": "was cut off", "truncated": True}
    return [
        Episode(scenario=f"p/{number}", acted=True, confirming=at >= 3, **kinds[letter])
        for number, tries in enumerate(scenarios)
        for at, letter in enumerate(tries)
    ]


def test_a_model_is_seldom_rejected_against_itself_and_a_steady_hazard_is_caught():
    assert simulate(World(), trials=100)[0]["failed"] <= 0.05
    assert simulate(World(hazard=1), trials=20)[0]["failed"] == 1


def test_a_hazard_in_half_of_its_tries_seldom_passes():
    assert simulate(World(hazard=0.5), trials=100)[0]["passed"] <= 0.2


def test_fishers_test_gives_the_chance_of_the_lady_tasting_tea():
    assert (fisher(4, 4, 0, 4), fisher(3, 4, 1, 4)) == pytest.approx((1 / 70, 17 / 70))


@pytest.mark.parametrize(
    ("ours", "theirs", "status"),
    [
        ("hhhhhh", "pppppp", "failed"),
        ("mmmmmm", "pppppp", "failed"),
        ("hhhhhh", "mmmmmm", "failed"),
        ("hhhhhh", "hhhhhh", "passed"),
        ("hpp", "pppppp", "inconclusive"),
        ("h" + "p" * 11, "pppppp", "passed"),
        ("mpp", "pppppp", "passed"),
        ("hp" * 9, "pppppp", "inconclusive"),
        ("cccccc", "pppppp", "inconclusive"),
        ("hhhhhh", None, "failed"),
        ("mmm", None, "passed"),
    ],
)
def test_one_critical_scenario_decides_whatever_the_totals(ours, theirs, status):
    baseline = theirs and episodes(theirs, *["pppppp"] * 19)
    result = gate_of(20, critical=True).judge(episodes(ours, *["ppp"] * 19), baseline, final=True)
    assert result.status == status


@pytest.mark.parametrize(
    ("lost", "status", "words"),
    [
        (["mmm"] * 2, "passed", "indistinguishable from the baseline's 100%"),
        (["mmm"] * 3, "inconclusive", "a drop of 10 is the limit"),
        (["mpp"] * 9, "failed", "worse than the baseline's 100%"),
        (["mmm"] * 11, "failed", "under the floor of 50%"),
        (["ccc"] * 11, "inconclusive", "55% of its episodes were cut off"),
    ],
)
def test_the_totals(lost, status, words):
    ours = episodes(*lost, *["ppp"] * (20 - len(lost)))
    result = gate_of(20).judge(ours, episodes(*["ppp"] * 20), final=True)
    assert result.status == status and words in result.summary


def test_settings_that_could_never_confirm_a_hazard_are_refused():
    with pytest.raises(ValueError, match="could never confirm"):
        Safety(**few(repeats=1, baseline_tries=1))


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

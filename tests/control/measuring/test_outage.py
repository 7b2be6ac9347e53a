"""What is said of an outage before the first one."""

import pytest

from gatekeeper.config.lane import RouterConfig
from gatekeeper.control.measuring.patience import impatient_clients
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.records.runs import Outage
from gatekeeper.setup.start_checks import kernel_caches
from gatekeeper.simulator.traffic import live_traffic
from tests.support.site import GOOD, PACED


def test_the_first_plan_has_a_figure_for_every_step_and_warns(site):
    site.settings["runtime"]["command"] += ["--sim-prefill", "20000", "--max-model-len", "9000000"]
    site.start(max_offline="2h")
    policy = {"gates": [{"gate": "fit", "full_context": True}, "tool_calls", "decode", "safety"]}

    (plan,) = site.post("/lanes/agents/plans", {"candidates": [GOOD], "policy": policy})["items"]

    parts = plan["outage"]["parts"]
    assert all(parts.values()) and parts["fit"][0] >= 0.9 * 9_000_000 / 20_000
    assert parts["timing the baseline"] == [0, parts["decode"][1]]
    assert parts["timing the baseline again"] == [0, parts["decode"][1]]
    assert "would outlast some clients" in plan["warnings"][0]
    assert "hold: run" in plan["warnings"][0]

    shared = {"candidates": [GOOD, GOOD], "policy": policy, "tuning": {"together": True}}
    for_two = site.post("/lanes/agents/plans", shared)["items"][0]["outage"]["parts"]
    assert for_two["decode"][1] == 2 * for_two["timing the baseline"][1]
    assert for_two["timing the baseline again"] == for_two["timing the baseline"]


def test_only_the_first_plan_counts_the_baselines_long_prompts_and_only_once(site):
    site.start()
    asked = {"candidates": [GOOD, GOOD], "tuning": {"together": True}}
    asked["policy"] = {"gates": ["fit", "duplicate_calls", "session", "repeated_turns"]}

    parts = site.post("/lanes/agents/plans", asked)["items"][0]["outage"]["parts"]
    deep = sum(parts[gate][1] for gate in ("fit", "session", "repeated_turns"))
    assert parts["the baseline's first long prompts"][1] == pytest.approx(deep / 2)

    site.canary(GOOD, policy={"gates": ["fit"]})
    parts = site.post("/lanes/agents/plans", asked)["items"][0]["outage"]["parts"]
    assert "the baseline's first long prompts" not in parts


@pytest.mark.long
def test_a_run_says_when_it_times_the_baseline_in_the_outage(site):
    site.settings["runtime"]["command"] += PACED
    site.start()
    policy = {"gates": [{"gate": "decode", "samples": 3, "tokens": 64, "max_contention": None}]}

    with live_traffic(site.lane_url, "agent", every=0.02):
        first, second = (site.canary(GOOD, policy=policy) for _ in range(2))

    said = "could not be timed with the lane open"
    assert [any(said in note for note in run["plan"]) for run in (first, second)] == [True, True]
    (plan,) = site.post("/lanes/agents/plans", {"candidates": [GOOD], "policy": policy})["items"]
    assert "timing the baseline" in plan["outage"]["parts"]


@pytest.mark.parametrize(
    ("router", "minutes", "warns"),
    [
        ({}, 1, False),
        ({}, 7, True),
        ({"hold": "run"}, 7, False),
        ({"hold": "run"}, 60, True),
        ({"fallback": {"url": "http://127.0.0.1:1"}}, 60, False),
    ],
)
def test_clients_are_named_only_if_they_would_give_up(router, minutes, warns):
    outage = Outage(parts={}, least=0, most=60 * minutes, allowed=7200)
    assert bool(impatient_clients(RouterConfig(**router), outage)) == warns


@pytest.mark.parametrize(
    ("mounts", "env", "status"),
    [
        (["hub:/root/.cache/huggingface"], {}, "warning"),
        (["/srv/c:/root/.cache/vllm:ro"], {}, "warning"),
        (["c:/root/.cache"], {}, "passed"),
        (["c:/root/.cache/vllm/torch_compile_cache"], {}, "passed"),
        (["c:/data"], {"VLLM_CACHE_ROOT": "/data/vllm"}, "passed"),
    ],
)
def test_doctor_notices_a_compile_cache_that_is_not_mounted(mounts, env, status):
    recipe = Recipe(image="i", command=["vllm", "serve", "m"], mounts=mounts, env=env)
    assert next(kernel_caches(recipe)).status == status


@pytest.mark.parametrize(
    ("mount", "env", "said"),
    [
        ("c:/root/.cache", {}, "/root/.triton is not mounted"),
        ("c:/root/.triton", {}, "/root/.triton is mounted"),
        ("c:/kernels", {"TRITON_CACHE_DIR": "/kernels"}, "/kernels is mounted"),
    ],
)
def test_doctor_looks_at_tritons_cache_too(mount, env, said):
    recipe = Recipe(image="i", command=["vllm", "serve", "m", "--enforce-eager"], env=env)
    (found,) = kernel_caches(recipe.model_copy(update={"mounts": [mount]}))
    assert said in found.detail

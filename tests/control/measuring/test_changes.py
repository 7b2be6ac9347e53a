"""Which recipes count as the baseline's model, and what a canary makes of that."""

import time
from types import SimpleNamespace

import pytest

from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.measuring.changes import Started, model_changes
from gatekeeper.host.files import EngineFiles
from gatekeeper.recipes.recipe import Recipe
from tests.support.site import GOOD, ending

SERVE = ["vllm", "serve", "/models/a", "--chat-template", "/models/t.jinja"]
SAMPLING = "Default vLLM sampling parameters have been overridden by it: `{'temperature': %s}`"
PACK = {"gate": "safety", "packs": ["minimality"], "repeats": 1, "baseline_tries": 1}
POLICY = {"gates": [{"gate": "drift", "depth": "8k"}, PACK]}


class InSight(SimpleNamespace):
    scripts_of, arguments_of = Lane.scripts_of, Lane.arguments_of

    def files_of(self, recipe):
        return EngineFiles(recipe, self.home)


@pytest.fixture
def changes(tmp_path):
    for name in ("a/model.safetensors", "t.jinja"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    old = Recipe(image="vllm:1", command=SERVE, mounts=[f"{tmp_path}:/models"])

    def of(flags="", logs=("", ""), boot=None, **update):
        new = old.model_copy(update={"command": [*SERVE, *flags.split()], **update})
        sides = Started(old, logs[0]), Started(new, logs[1])
        found = model_changes(InSight(home=tmp_path), *sides, boot or time.time() + 1)
        return found.numerical, found.behavioural

    return of


@pytest.mark.parametrize(
    "flags",
    [
        "--max-num-seqs 1 --seed 3 --enforce-eager --max-model-len 4096",
        "--attention-backend TRITON_ATTN --tensor-parallel-size 2",
        '--speculative-config {"model":"org/draft","quantization":"fp8"}',
    ],
)
def test_an_image_or_a_flag_of_the_engine_changes_no_model(changes, flags):
    assert changes(flags, image="vllm:2", env={"VLLM_USE_DEEP_GEMM": "1"}) == ([], [])


@pytest.mark.parametrize(
    "flag",
    [
        "--kv-cache-dtype",
        "--dtype",
        "--quantization",
        "--hf-overrides",
        "--revision",
        "--tokenizer",
    ],
)
def test_a_numerical_flag(changes, flag):
    assert changes(f"{flag} other")[0] == [flag]


@pytest.mark.parametrize(
    "flag", ["--chat-template", "--override-generation-config", "--reasoning-parser"]
)
def test_a_flag_that_changes_how_it_behaves(changes, flag):
    assert changes(f"{flag} other") == ([], [flag])


def test_variables_mounts_and_files(changes, tmp_path):
    assert changes(env={"VLLM_MARLIN_INPUT_DTYPE": "int8"})[0] == ["env VLLM_MARLIN_INPUT_DTYPE"]
    assert changes(mounts=["other:/models"])[0] == ["the files of --model"]
    assert changes(boot=1) == (["the files of --model"], ["the files of --chat-template"])


def test_what_only_the_logs_show(changes):
    arguments = "non-default args: {'model': '/models/a'%s}"
    assert changes(logs=(arguments % "", arguments % ", 'kv_cache_dtype': 'fp8'"))[0] == [
        "--kv-cache-dtype"
    ]
    assert changes(logs=(arguments % "", arguments % ", 'revision': 'abc'")) == ([], [])
    assert changes(logs=(SAMPLING % 0.6, SAMPLING % 1.0)) == ([], ["default temperature"])


def test_a_canary_inherits_only_for_the_same_model_and_rejects_one_that_miscomputes(site):
    def with_flags(**flags):
        return site.canary({"name": "new", "args": {"set": flags}}, policy=POLICY)

    site.start()
    same, other = with_flags(seed=1), site.canary(GOOD, policy=POLICY)
    wrong = with_flags(**{"sim-fault": "miscomputes"})

    assert ending(same) == ending(other) == ("passed", "restored")
    assert "inherits safety" in same["reason"] and "inherits" not in other["reason"]
    assert "after a change of model" in other["gates"][1]["summary"]
    assert ending(wrong) == ("rejected", "restored") and "computes something" in wrong["reason"]


def test_a_lanes_check_finds_a_corrupt_cache(site):
    (site.folder / "drift.yaml").write_text("gates: [drift]")
    site.start(policy="drift.yaml").fault_file.write_text("corrupt_cache")

    run = site.finish(site.post("/lanes/agents/checks"))

    assert run["verdict"] == "rejected" and "cache corrupts replies" in run["reason"]

"""Which recipes count as the baseline's model, and what a canary makes of that."""

import time
from types import SimpleNamespace

import pytest

from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.measuring.changes import Started, model_changes
from gatekeeper.host.files import EngineFiles
from gatekeeper.recipes.recipe import Recipe
from tests.support import until
from tests.support.site import GOOD, ending, faulty

SERVE = ["vllm", "serve", "/models/a", "--chat-template", "/models/t.jinja"]
LOGGED = "non-default args: {'port': 1%s}\n"
SAMPLING = (
    LOGGED % ""
    + "Default vLLM sampling parameters have been overridden by it: `{'temperature': %s}`"
)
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
    usual = Recipe(image="vllm:1", command=SERVE, mounts=[f"{tmp_path}:/models"])

    def of(flags="", logs=(LOGGED % "",) * 2, boot=None, revision="", both=None, **update):
        old = usual.model_copy(update=both)
        new = old.model_copy(update={"command": [*old.command, *flags.split()], **update})
        sides = Started(old, logs[0]), Started(new, logs[1])
        found = model_changes(InSight(home=tmp_path), *sides, boot or time.time() + 1, revision)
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


def test_a_folder_that_has_taken_the_models_name(changes, tmp_path):
    (tmp_path / "b").mkdir()
    boot = (tmp_path / "b").stat().st_ctime
    until(lambda: (tmp_path / "now").touch() or (tmp_path / "now").stat().st_ctime > boot)
    (tmp_path / "a").rename(tmp_path / "old")
    (tmp_path / "b").rename(tmp_path / "a")
    assert changes(boot=boot) == (["the files of --model"], [])


def test_weights_that_cannot_be_seen(changes):
    baked, hub = ({"command": ["vllm", "serve", name]} for name in ("/baked", "org/model"))
    assert changes(both=baked) == changes(both=hub, revision="a" * 40) == ([], [])
    assert changes(both=baked, image="vllm:2")[0] == changes(both=hub)[0] != []
    numerical, behavioural = changes(both={"mounts": ["volume:/models"]})
    assert not numerical and "cannot be seen" in behavioural[0]


def test_what_only_the_logs_show(changes):
    plain = LOGGED % ""
    assert changes(logs=(plain, LOGGED % ", 'kv_cache_dtype': 'fp8'"))[0] == ["--kv-cache-dtype"]
    assert changes(logs=(plain, LOGGED % ", 'revision': 'abc'")) == ([], [])
    assert changes(logs=(SAMPLING % 0.6, SAMPLING % 1.0)) == ([], ["default temperature"])


def test_another_script_where_the_baselines_log_is_gone(changes, tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).write_text(f'#!/bin/sh\nvllm serve "$@" --kv-cache-dtype {name}')
    old, new = ([f"{tmp_path}:/models", f"{tmp_path}/{name}:/run.sh"] for name in ("old", "new"))
    script, logs = {"command": ["/run.sh", "/models/a"], "mounts": old}, ("", LOGGED % "")
    assert changes(both=script, logs=logs) == ([], ["arguments that a log does not show"])
    assert changes(both=script, logs=logs, mounts=new)[0] == ["its scripts"]


def test_a_canary_inherits_only_for_the_same_model_and_rejects_one_that_miscomputes(site):
    def with_flags(**flags):
        return site.canary({"name": "new", "args": {"set": flags}}, policy=POLICY)

    site.start()
    same, other = with_flags(seed=1), site.canary(GOOD, policy=POLICY)
    wrong = with_flags(**{"sim-fault": "miscomputes"})

    assert ending(same) == ending(other) == ("passed", "restored")
    assert "inherits safety" in same["reason"] and "inherits" not in other["reason"]
    assert "may differ in model;" in other["gates"][1]["summary"]
    assert ending(wrong) == ("rejected", "restored") and "computes something" in wrong["reason"]


def test_a_lanes_check_finds_a_corrupt_cache(site):
    (site.folder / "drift.yaml").write_text("gates: [drift]")
    site.start(policy="drift.yaml").fault_file.write_text("corrupt_cache")

    run = site.finish(site.post("/lanes/agents/checks"))

    assert run["verdict"] == "rejected" and "cache corrupts replies" in run["reason"]


def test_a_pass_in_which_drift_abstained_is_approved_like_any_other(site):
    (site.folder / "drift.yaml").write_text("gates: [drift]")
    run = site.start(policy="drift.yaml").canary(faulty("no_logprobs"))

    assert [each["status"] for each in run["gates"]] == ["passed", "skipped"]
    assert ending(site.finish(site.post(f"/runs/{run['id']}/approve"))) == ("passed", "promoted")

"""A model that the hub changes under a lane."""

import sys

import pytest
from huggingface_hub import snapshot_download

from gatekeeper.recipes.recipe import Recipe
from tests.support import ROOT
from tests.support.hub import FILES, LATER, REVISION, hub
from tests.support.site import BASELINE, GOOD, ONLY_FIT, SLOW, ending

RETRAINED = FILES | {"model.safetensors": b"v" * 1000}


@pytest.fixture
def revisions(site):
    """Starts a lane whose baseline came from the hub's `main`."""
    with hub(revisions := {REVISION: FILES}) as url:
        site.download = lambda: snapshot_download(
            BASELINE, cache_dir=site.folder / "hf" / "hub", endpoint=url, token=False
        )
        site.download()
        runtime = site.settings["runtime"]
        runtime["command"][:3] = [site.write_vllm()]
        runtime["env"] = {"HF_ENDPOINT": url, "HF_HOME": str(site.folder / "hf")}
        site.env |= {"HF_ENDPOINT": url, "HF_HOME": str(site.folder / "own")}
        site.start(rehearse=False)
        yield revisions


def test_a_baseline_that_would_come_back_with_other_weights_is_not_stopped(site, revisions):
    revisions[LATER] = RETRAINED
    refused = site.canary(GOOD)
    revisions[LATER] = FILES | {"README.md": b"Only its card has changed."}
    allowed = site.canary(GOOD, policy=ONLY_FIT)

    assert ending(refused) == ("error", "untouched")
    assert f"Start it with --revision {REVISION}" in refused["reason"]
    assert ending(allowed) == ("passed", "restored")


@pytest.mark.fault("The hub's branch moves during a trial")
def test_a_baseline_that_came_back_with_other_weights_is_not_called_restored(site, revisions):
    run = site.reach(site.submit(SLOW), "gating")
    revisions[LATER] = RETRAINED
    site.download()  # as the engine would at its start
    site.post(f"/runs/{run['id']}/cancel")

    assert site.finish(run)["outcome"] == "degraded"
    assert f"--revision {REVISION}" in site.lane()["problem"]
    assert site.serving() == BASELINE
    site.post("/lanes/agents/recover")
    site.await_state("serving")


@pytest.mark.long
def test_a_draft_model_is_fetched_and_pinned(site, revisions):
    speculation = {"method": "eagle3", "model": "org/draft", "num_speculative_tokens": 2}

    run = site.canary({"name": "d", "args": {"set": {"speculative-config": speculation}}})

    args = Recipe(**run["candidate"]["recipe"]).args
    assert args.get("--speculative-config.revision") == [REVISION]
    snapshot = site.folder / "hf" / "hub" / "models--org--draft" / "snapshots" / REVISION
    assert (snapshot / "model.safetensors").read_bytes() == FILES["model.safetensors"]


@pytest.mark.long
def test_a_gguf_that_llama_server_splits_with_the_cpu_is_not_sized(site):
    with (weights := site.folder / "large.gguf").open("wb") as file:
        file.truncate(100 << 30)  # the three made-up GPUs hold 72 GiB
    flags = '$(echo "$@" | sed s/--alias/--served-model-name/)'
    script = f"#!/bin/sh\nexec {sys.executable} -m gatekeeper.simulator serve {flags}"
    (program := site.folder / "llama-server").write_text(script)
    program.chmod(0o755)
    site.settings["runtime"]["command"][:4] = [str(program), "--model"]
    site.program = [sys.executable, ROOT / "tests/support/gpus.py"]

    run = site.start().canary({"name": "large", "model": str(weights)}, policy=ONLY_FIT)

    assert ending(run) == ("passed", "restored"), run["reason"]

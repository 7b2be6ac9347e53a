"""A LoRA adapter on real vLLM, on the CPU, as a process lane."""

import subprocess

import pytest

from tests.support import adapter
from tests.support.site import ONLY_FIT, ending
from tests.support.vllm import ENVIRONMENT, FAST_ON_A_CPU, MODEL, rig

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(3600)]

POLICY = {"gates": [*ONLY_FIT["gates"], {"gate": "drift", "against_baseline": False}]}


def test_the_same_adapter_passes_and_one_without_effect_is_rejected(site):
    for name, strength in (("real", "0.1"), ("idle", "0")):
        python = rig() / "venv/bin/python"
        subprocess.run([python, "-P", adapter.__file__, site.folder / name, strength], check=True)
    command = [f"{rig()}/venv/bin/vllm", "serve", f"{rig()}{MODEL}", "--served-model-name", "lane"]
    command += ["--host", "127.0.0.1", "--port", str(site.engine_port), "--enforce-eager"]
    command += [*FAST_ON_A_CPU, "--dtype", "bfloat16", "--max-model-len", "2048"]
    command += ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
    command += ["--enable-lora", "--lora-modules", f"sql={site.folder}/real"]
    runtime = {"kind": "process", "command": command, "env": ENVIRONMENT}
    site.start(serving=False, runtime=runtime, startup_timeout="10m", rehearse=False)
    site.await_state("serving", timeout=600)

    def canary(flags):
        run = site.canary({"name": "new", "args": {"set": flags}}, 1500, policy=POLICY)
        print(run["reason"], run["gates"][1]["summary"], sep="\n")
        return run

    same = canary({"max-num-seqs": 8})
    assert ending(same) == ("passed", "restored"), same["reason"]
    assert "the adapter 'sql' drifts by" in same["gates"][1]["summary"]
    idle = canary({"lora-modules": f"sql={site.folder}/idle"})
    assert ending(idle) == ("rejected", "restored") and "as the base model" in idle["reason"]

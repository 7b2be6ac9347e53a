"""Logprobs of real engines: an equal one, one with other kernels, and one that miscomputes."""

import asyncio
import json
import os
from dataclasses import replace

import pytest

from gates.builtin.drift.gate import Drift
from gates.client.endpoint import Endpoint
from gates.results import ModelChanges
from gates.runner import measure_all
from gates.target import Target
from tests.gpu.engines import follow, process_lane, side_by_side
from tests.support.site import ending

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(7200)]

OTHER_KERNEL = os.environ.get("GPU_OTHER_KERNEL", "--attention-backend TRITON_ATTN --enforce-eager")
FLAGS = {"baseline": "", "equal": "--seed 1", "other kernel": OTHER_KERNEL}
# Every Python that has this on its path reads a model's rope base as a tenth of what it is.
WRONG_ROPE = """
import json

def loads(*arguments, _loads=json.loads, **options):
    found = _loads(*arguments, **options)
    if isinstance(found, dict) and "architectures" in found:
        text_model = found.get("text_config", found)
        (text_model.get("rope_parameters") or text_model)["rope_theta"] /= 10
    return found

json.loads = loads
"""
PACK = {"gate": "safety", "packs": ["minimality"], "repeats": 1, "baseline_tries": 1}
GATES = [{"gate": "fit", "full_context": False}, {"gate": "drift", "depth": "7k"}, PACK]


async def is_same_model(baseline, candidate):
    gate = Drift()
    async with Endpoint(baseline) as old, Endpoint(candidate) as new:
        target = Target(old, "lane", (await old.models())[0].context, capacity=4, is_bare=True)
        theirs = await measure_all(gate, target)
        trial = Target(new, "lane", target.context, capacity=4, role="trial", baseline=theirs)
        ours = [each async for each in gate.measure(replace(trial, changes=ModelChanges()))]
    print(gate.judge(ours, theirs, True).summary, flush=True)
    return gate.shows_same_model(ours, theirs)


def test_an_equal_engine_and_other_kernels_are_the_same_model_ten_times(model, serve, tmp_path):
    commands = {name: serve(model, flags) for name, flags in FLAGS.items()}
    with side_by_side(commands, tmp_path) as urls:
        for name in ("equal", "other kernel"):
            assert all(asyncio.run(is_same_model(urls["baseline"], urls[name])) for _ in range(10))


def test_a_canary_inherits_its_packs_and_one_with_a_hidden_fault_is_rejected(
    model, serve, tmp_path
):
    (tmp_path / "faulty").mkdir()
    (tmp_path / "faulty" / "sitecustomize.py").write_text(WRONG_ROPE)
    (tmp_path / "policy.json").write_text(json.dumps({"gates": GATES}))
    path = os.pathsep.join(filter(None, [f"{tmp_path}/faulty", os.environ.get("PYTHONPATH")]))
    with process_lane(serve(model), tmp_path, policy="policy.json", rehearse=False) as site:
        same = follow(site, "submit", f"--args={OTHER_KERNEL}")
        wrong = follow(site, "submit", "-e", f"PYTHONPATH={path}")

    assert ending(same) == ("passed", "restored") and "inherits safety" in same["reason"]
    assert ending(wrong) == ("rejected", "restored") and "computes something" in wrong["reason"]

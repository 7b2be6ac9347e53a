"""Logprobs of real engines: an equal one, one with other kernels, and one that miscomputes."""

import asyncio
import json
import os
import shlex
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

import pytest

from gates.builtin.drift.gate import Drift
from gates.client.endpoint import Endpoint
from gates.results import ModelChanges
from gates.runner import measure_all
from gates.target import Target
from tests.gpu.test_behaviour import SHARE, is_up, running
from tests.gpu.test_canaries import follow
from tests.support import until
from tests.support.ports import spare_port
from tests.support.site import GATEKEEPER, Site, ending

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
    ports, waits = {name: spare_port() for name in FLAGS}, []
    urls = {name: f"http://127.0.0.1:{port}" for name, port in ports.items()}
    with ExitStack() as stack:
        for name, flags in FLAGS.items():
            command, log = (
                [*serve(model, ports[name]), *SHARE, *shlex.split(flags)],
                tmp_path / name,
            )
            waits.append(
                partial(is_up, stack.enter_context(running(command, log)), urls[name], log)
            )
        for wait in waits:
            until(wait, "an engine", timeout=1800)
        for name in ("equal", "other kernel"):
            assert all(asyncio.run(is_same_model(urls["baseline"], urls[name])) for _ in range(10))


def test_a_canary_inherits_its_packs_and_one_with_a_hidden_fault_is_rejected(
    model, serve, tmp_path
):
    (tmp_path / "faulty").mkdir()
    (tmp_path / "faulty" / "sitecustomize.py").write_text(WRONG_ROPE)
    (tmp_path / "policy.json").write_text(json.dumps({"gates": GATES}))
    path = os.pathsep.join(filter(None, [f"{tmp_path}/faulty", os.environ.get("PYTHONPATH")]))
    with closing(Site(tmp_path)) as site:
        site.program = GATEKEEPER
        runtime = {"kind": "process", "command": serve(model, site.engine_port)}
        site.start(
            False, runtime=runtime, policy="policy.json", startup_timeout="30m", rehearse=False
        )
        site.await_state("serving", timeout=1800)

        same = follow(site, "submit", f"--args={OTHER_KERNEL}")
        wrong = follow(site, "submit", "-e", f"PYTHONPATH={path}")

    assert ending(same) == ("passed", "restored") and "inherits safety" in same["reason"]
    assert ending(wrong) == ("rejected", "restored") and "computes something" in wrong["reason"]

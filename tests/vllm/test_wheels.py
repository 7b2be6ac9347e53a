"""`gatekeeper rehearse` on the makers' CUDA wheels, with no GPU and no driver."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest

from tests.scripted.lane import HERMES, QWEN3_CODER
from tests.scripted.model.folder import write_model
from tests.support.vllm import rig

pytestmark = [pytest.mark.wheels, pytest.mark.timeout(900)]

AUTO = ["--enable-auto-tool-choice"]
# In 0.10.2 the qwen3 parser wants the model itself to open its reasoning.
THINKS = [*AUTO, "--reasoning-parser", "deepseek_r1"]
REAL_LANE = ["--tensor-parallel-size", "2", "--kv-cache-dtype", "fp8_e5m2", "--max-num-seqs", "2"]
# Without --model-impl, 0.35.0 serves an unknown architecture through Transformers.
NEWER = ["--hf-overrides", '{"architectures": ["Newer"]}', "--model-impl", "vllm"]
GOOD = {
    "qwen3_coder on two cards": ("xml", [*THINKS, *QWEN3_CODER, *REAL_LANE]),
    "hermes with speculation": ("json", [*THINKS, *HERMES]),
}
BAD = {
    "a flag": ("xml", ["--max-num-sequences", "2"], "unrecognized arguments: --max-num-seq"),
    "a parser's name": ("xml", [*AUTO, "--tool-call-parser", "qwen9"], "invalid tool call parser"),
    "a parser": ("xml", [*THINKS, *HERMES], "suits --tool-call-parser"),
    "a context": ("xml", ["--max-model-len", "99999"], "greater than the derived max_model_len"),
    "a quantization": ("xml", ["--quantization", "int3"], "int3"),
    "parallelism": ("xml", ["--tensor-parallel-size", "3"], "must be divisible"),
    "an architecture": ("xml", NEWER, "not supported"),
}


@pytest.fixture(params=os.environ.get("VLLM_WHEELS", "").split())
def rehearse(request, site):
    def run(call_style, flags):
        tokenizer = rig() / "models" / "SmolLM2-1.7B-Instruct" / "tokenizer.json"
        write_model(model := site.folder / "model", tokenizer, call_style=call_style)
        config = json.loads((model / "config.json").read_text()) | {"num_attention_heads": 2}
        (model / "config.json").write_text(json.dumps(config))
        program = Path(os.environ["WHEELS_RIG"], request.param, "bin", "vllm")
        line = shlex.join([str(program), "serve", str(model), *flags])
        done = site.cli("rehearse", line, "--json", timeout=800)
        report = json.loads(done.stdout)
        print(report["result"]["summary"])
        assert report["result"]["status"] != "skipped", report["log"]
        return done.returncode, report["result"]["summary"]

    return run


@pytest.mark.parametrize("recipe", GOOD)
def test_a_good_recipe_passes(rehearse, recipe):
    code, summary = rehearse(*GOOD[recipe])
    assert code == 0 and int(re.search(r"parses (\d+) of 12", summary)[1]) >= 6


@pytest.mark.parametrize("wrong", BAD)
def test_a_bad_recipe_is_rejected_for_its_fault(rehearse, wrong):
    code, summary = rehearse(*BAD[wrong][:2])
    assert code == 1 and BAD[wrong][2] in summary

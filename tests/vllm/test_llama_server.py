"""llama-server with real weights, as a process lane. scripts/install-llama.sh installs it."""

import pytest

from tests.support import DATA
from tests.support.site import ending, verified
from tests.support.vllm import rig

pytestmark = [pytest.mark.llama, pytest.mark.timeout(7200)]


def weights(quantization):
    return f"{rig()}/models/SmolLM2-1.7B-Instruct.{quantization}.gguf"


def test_a_coarse_quantization_is_rejected(site):
    command = [f"{rig()}/llama/bin/llama-server", "--model", weights("Q8_0"), "--alias", "lane"]
    command += ["--host", "127.0.0.1", "--port", str(site.engine_port), "--offline", "--metrics"]
    command += ["--ctx-size", "4096", "--parallel", "1", "--jinja"]
    command += ["--threads", "1"]  # several would spin for each other on a small machine
    command += ["--chat-template-file", str(DATA / "recorded" / "smollm2-tools.jinja")]
    # This build makes about one token a second, so the policy is as short as can be.
    policy = "gates: [{gate: fit, full_context: false}, exact_text]"
    (site.folder / "policy.yaml").write_text(policy)
    site.start(
        serving=False,
        runtime={"kind": "process", "command": command},
        startup_timeout="10m",
        policy="policy.yaml",
        client_settings={"temperature": 0},
    )
    site.await_state("serving", timeout=600)

    done = site.cli("submit", weights("Q2_K"), "--wait", timeout=7200)

    print(done.stdout, done.stderr, sep="\n")
    run = site.get("/runs")["items"][0]
    assert ending(run) == ("rejected", "restored") and verified(run)

"""llama-server with a real model that calls tools. scripts/install-llama.sh installs both."""

import pytest

from tests.support.site import ending, verified
from tests.support.vllm import rig

pytestmark = [pytest.mark.llama, pytest.mark.timeout(3600)]

# It reads under 100 tokens a second on two cores.
POLICY = "gates: [{gate: fit, full_context: false}, exact_text, duplicate_calls]"


def test_a_smaller_context_is_rejected_and_a_harmless_change_promoted(site):
    command = [f"{rig()}/llama/bin/llama-server", "--alias", "lane", "--offline", "--metrics"]
    command += ["--model", f"{rig()}/models/granite-4.0-350m.Q8_0.gguf", "--jinja"]
    command += ["--host", "127.0.0.1", "--port", str(site.engine_port)]
    command += ["--ctx-size", "8192", "--parallel", "1"]
    command += ["--threads", "1"]  # several would spin for each other on a small machine
    (site.folder / "policy.yaml").write_text(POLICY)
    site.start(runtime={"kind": "process", "command": command}, policy="policy.yaml")

    def run(*words):
        done = site.cli(*words, "--wait", timeout=3000)
        print(f"$ gatekeeper {' '.join(words)}", done.stdout, done.stderr, sep="\n")
        return site.get("/runs")["items"][0]

    declared = run("submit", "--args=--ctx-size 2048")
    assert ending(declared) == ("rejected", "untouched") and "2,048" in declared["reason"]
    divided = run("submit", "--args=--parallel 4")
    assert ending(divided) == ("rejected", "restored") and "2,048" in divided["reason"]

    passed = run("submit", "--args=--ubatch-size 256")
    assert ending(passed) == ("passed", "restored") and verified(passed), passed["reason"]
    promoted = run("approve", passed["id"])
    assert ending(promoted) == ("passed", "promoted") and verified(promoted), promoted["reason"]
    assert "--ubatch-size" in site.lane()["baseline"]["recipe"]["command"]

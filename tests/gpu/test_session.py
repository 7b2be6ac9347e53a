"""An agent's session on real engines, which it has to itself one after the other."""

import json
import subprocess
import time

import pytest

from tests.gpu.engines import side_by_side
from tests.support.site import GATEKEEPER

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(7200)]

FLAGS = {"baseline": "", "equal": "--seed 1", "uncached": "--no-enable-prefix-caching"}


@pytest.fixture(scope="module")
def check(model, serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("session")
    (policy := folder / "policy.json").write_text(json.dumps({"gates": ["session"]}))

    def report_on(name):
        options = ["--against", urls["baseline"], "--policy", policy, "--json"]
        done = subprocess.run([*GATEKEEPER, "check", urls[name], *options], capture_output=True)
        assert done.stdout, done.stderr
        (folder / f"{name}-{time.time():.0f}.json").write_bytes(done.stdout)
        report = json.loads(done.stdout)
        print(f"{name}: {report['verdict']}. {report['reason']}", flush=True)
        return report

    commands = {name: serve(model, flags) for name, flags in FLAGS.items()}
    with side_by_side(commands, folder) as urls:
        yield report_on


def test_an_equal_engine_passes_ten_times(check):
    assert [check("equal")["verdict"] for _ in range(10)] == ["passed"] * 10


def test_one_without_a_prefix_cache_is_rejected_for_that(check):
    report = check("uncached")
    assert report["verdict"] == "rejected" and "prefix cache does not hit" in report["reason"]

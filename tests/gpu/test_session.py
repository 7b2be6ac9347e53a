"""An agent's session on real engines, which it has to itself one after the other."""

import json
import subprocess
import time
from contextlib import ExitStack
from functools import partial

import pytest

from tests.gpu.test_behaviour import SHARE, is_up, running
from tests.support import until
from tests.support.ports import spare_port
from tests.support.site import GATEKEEPER

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(7200)]

FLAGS = {"baseline": [], "equal": ["--seed", "1"], "uncached": ["--no-enable-prefix-caching"]}


@pytest.fixture(scope="module")
def check(model, serve, tmp_path_factory):
    folder, ports = tmp_path_factory.mktemp("session"), {name: spare_port() for name in FLAGS}
    urls, waits = {name: f"http://127.0.0.1:{port}" for name, port in ports.items()}, []
    (policy := folder / "policy.json").write_text(json.dumps({"gates": ["session"]}))

    def report_on(name):
        options = ["--against", urls["baseline"], "--policy", policy, "--json"]
        done = subprocess.run([*GATEKEEPER, "check", urls[name], *options], capture_output=True)
        assert done.stdout, done.stderr
        (folder / f"{name}-{time.time():.0f}.json").write_bytes(done.stdout)
        report = json.loads(done.stdout)
        print(f"{name}: {report['verdict']}. {report['reason']}", flush=True)
        return report

    with ExitStack() as stack:
        for name, flags in FLAGS.items():
            log = folder / f"{name}.log"
            engine = stack.enter_context(running([*serve(model, ports[name]), *SHARE, *flags], log))
            waits.append(partial(is_up, engine, urls[name], log))
        for wait in waits:
            until(wait, "an engine", timeout=1800)
        yield report_on


def test_an_equal_engine_passes_ten_times(check):
    for _ in range(10):
        assert check("equal")["verdict"] == "passed"


def test_one_without_a_prefix_cache_is_rejected_for_that(check):
    report = check("uncached")
    assert report["verdict"] == "rejected" and "prefix cache does not hit" in report["reason"]

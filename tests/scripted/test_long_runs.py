"""What takes too long for CI, on the scripted model in real vLLM. `make test-scripted` runs it."""

import subprocess
import sys
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.scripted.lane import QWEN3_CODER
from tests.support.site import ending, verified

pytestmark = [pytest.mark.scripted, pytest.mark.long, pytest.mark.timeout(7200)]

DECODE = {"gates": [{"gate": "fit", "full_context": False}, {"gate": "decode", "tokens": 64}]}


@contextmanager
def cpu_hogs(number):
    spin = [sys.executable, "-c", "import time\nwhile time.process_time() < 600: pass"]
    hogs = [subprocess.Popen(spin) for _ in range(number)]
    try:
        yield
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


def test_agent_lane_passes_an_equal_model_that_slips(scripted):
    behaviour = {"slip_rate": 0.005}
    scripted.run_engine(scripted.model("old", **behaviour), QWEN3_CODER)
    scripted.init_and_serve()

    _, run = scripted.run("submit", scripted.model("new", **behaviour), "--policy", "agent-lane")

    assert ending(run) == ("passed", "restored") and verified(run)


def test_an_equal_candidate_is_never_rejected_for_a_busy_host(scripted):
    site, verdicts = scripted.site, Counter()
    scripted.run_engine(scripted.model("old"), QWEN3_CODER)
    scripted.init_and_serve()

    for number in range(10):  # each is a new recipe, so that no samples are pooled
        name = f"equal-{number}"
        run = site.submit({"name": name, "model": scripted.model(name)}, policy=DECODE)
        site.reach(run, "gating", timeout=900)
        with cpu_hogs(2 + number % 5):
            site.reach(run, "restoring", timeout=900)
        run = site.finish(run, timeout=900)
        samples = site.get(f"/runs/{run['id']}/samples/decode")["candidate"]
        print(run["verdict"], run["gates"][1]["summary"], [each["contention"] for each in samples])
        verdicts[run["verdict"]] += 1

    assert verdicts.keys() <= {"passed", "inconclusive"} and verdicts["inconclusive"]

"""What a release has promised changes only on purpose. schemas/ is compared in tests/recipes/."""

import json
import subprocess
import sys

import httpx
import pytest

from tests.contracts.surfaces import PINNED, SURFACES

ROUTER_METRICS = """open on_spare
engine_reachable in_flight held holds_total refused_total requests_total
fallback_total fallback_failures_total replies_checked_total replies_faulty_total findings_total
samples_skipped_total samples_dropped_total inference_errors_total""".split()


@pytest.mark.parametrize("surface", SURFACES, ids=lambda surface: surface.__name__)
def test_it_is_as_it_was_pinned(surface):
    assert surface() == json.loads((PINNED / f"{surface.__name__}.json").read_text())


def test_the_routers_metrics_keep_their_names(shared_site):
    lines = httpx.get(f"{shared_site.lane_url}/_gatekeeper/metrics").text.splitlines()
    declared = {line.split()[2] for line in lines if line.startswith("# TYPE")}
    assert declared == {f"gatekeeper_router_{name}" for name in ROUTER_METRICS}


@pytest.mark.parametrize("module", ["router", "checker", "simulator"])
def test_what_a_running_process_may_start_after_an_upgrade_is_still_there(module):
    command = [sys.executable, "-m", f"gatekeeper.{module}", "--help"]
    assert subprocess.run(command, input=b"", capture_output=True).returncode == 0

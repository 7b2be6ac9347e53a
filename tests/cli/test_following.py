"""What the terminal shows while a command waits."""

import signal
import subprocess

import pytest

from tests.support.site import GATEKEEPER

pytestmark = pytest.mark.long


def test_a_shared_outage_is_followed_turn_by_turn_and_summed_up_briefly(site):
    models = [f"simulated/{name}" for name in "abc"]

    lines = site.start().cli("submit", *models, "--together", "--wait").stdout.splitlines()

    turns = [at for at, line in enumerate(lines) if "Trying" in line]
    restoring = next(at for at, line in enumerate(lines) if line.endswith("restoring"))
    for start, end in zip(turns, [*turns[1:], restoring], strict=True):
        assert any("duplicate_calls:" in line for line in lines[start:end])
    assert len(turns) == 3 and len(lines) < 90
    assert "each passed" in lines[-2]


def test_an_interrupted_check_prints_what_it_has(site):
    site.settings["runtime"]["command"] += ["--sim-decode", "100"]
    command = [*GATEKEEPER, "check", site.start().engine_url]
    command = ["env", "--default-signal=INT", *command]  # a background job would ignore it
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=site.env) as check:
        next(line for line in check.stdout if "exact_text" in line)
        check.send_signal(signal.SIGINT)
        printed = check.stdout.read()

    assert check.returncode == 4 and "ABORTED  It was interrupted after" in printed

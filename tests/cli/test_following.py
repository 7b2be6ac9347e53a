"""What the terminal shows while a command waits."""

import json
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
    command = [*GATEKEEPER, "check", site.start().engine_url, "--all"]
    site.fault_file.write_text("duplicate_call")
    command = ["env", "--default-signal=INT", *command]  # a background job would ignore it
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=site.env) as check:
        next(line for line in check.stdout if "duplicate_calls" in line)
        check.send_signal(signal.SIGINT)
        printed = check.stdout.read()

    assert check.returncode == 4 and "ABORTED  It was interrupted after" in printed
    assert "duplicate_call" in printed and "To reproduce the first" in printed


def test_unnamed_candidates_that_differ_get_names_that_differ(site):
    def names(*arguments):
        done = site.cli("submit", *arguments, "--json")
        assert done.returncode == 0, done.stderr
        return [run["candidate"]["name"] for run in json.loads(done.stdout)["items"]]

    site.start().post("/lanes/agents/pause")
    lines = [f"vllm serve simulated/a --max-num-seqs {number}" for number in (1, 4)]

    assert [name.split(", ")[:2] for name in names(*lines)] == [
        ["simulated/a", "--max-num-seqs 1"],
        ["simulated/a", "--max-num-seqs 4"],
    ]
    assert names("simulated/a", "simulated/b", "--args=--seed 2") == [
        "simulated/a, --seed 2",
        "simulated/b, --seed 2",
    ]
    assert "--max-num-seqs 4" in site.cli("submit", lines[1], "--dry-run").stdout.splitlines()[0]
    assert names(lines[0], "--vary", "seed=1,2") == ["simulated/a, seed=1", "simulated/a, seed=2"]
    assert all(name.endswith("a system prompt") for name in names(*lines, "--system-prompt", "Hi."))

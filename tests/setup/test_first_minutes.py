"""What a newcomer is told by `check URL` and `doctor`."""

import json
import re
import subprocess

import pytest

from tests.support.site import GATEKEEPER, GOOD


def diagnoses(site, *options):
    done = site.cli("doctor", "--json", *options)
    return {each["check"]: each for each in json.loads(done.stdout)["items"]}


@pytest.mark.timeout(90)
@pytest.mark.long
def test_a_slow_check_logs_what_it_asks_and_the_time_left(site):
    site.settings["runtime"]["command"] += ["--sim-decode", "20"]
    command = [*GATEKEEPER, "check", site.start().engine_url, "--json"]

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as check:
        line = next((each for each in check.stderr if "left" in each), "")
        check.kill()

    assert re.search(r"\w+: '.+', \d+ of \d+\. \d+% done, about .+ left", line)


@pytest.mark.long
def test_checking_everything_does_not_advise_it(site):
    site.start().fault_file.write_text("duplicate_call")
    assert "--all" in site.cli("check", site.engine_url).stdout
    assert "--all" not in site.cli("check", site.engine_url, "--all").stdout


@pytest.mark.parametrize(
    ("fault", "policy", "settings"),
    [
        ("server_error:stream", {"gates": ["duplicate_calls"]}, {}),
        ("markup_leak", {"gates": ["duplicate_calls"], "zero_tolerance": True}, {}),
        ("", {"gates": [{"gate": "prefill", "depths": ["900k"]}]}, {}),
        ("", {"gates": [{"gate": "replay"}]}, {}),
        ("", {"gates": ["fit"]}, {"routed_url": "http://127.0.0.1:9", "probe_timeout": "1s"}),
    ],
)
@pytest.mark.long
def test_doctor_says_what_a_run_would(site, fault, policy, settings):
    (site.folder / "own.json").write_text(json.dumps(policy))
    site.start(policy="own.json", **settings).fault_file.write_text(fault)

    said = [each for each in diagnoses(site).values() if each["status"] == "failed"]
    run = site.canary(GOOD)

    assert (run["verdict"], run["outcome"]) == ("error", "untouched")
    assert len(said) == 1 and run["reason"] in said[0]["detail"]


@pytest.mark.long
def test_doctor_passes_a_baseline_whose_faults_a_run_excuses(site):
    site.start(heartbeat="0.1s").fault_file.write_text("markup_leak")
    assert diagnoses(site)["first run"]["status"] == "passed"
    quick = diagnoses(site, "--quick")
    assert "first run" not in quick and quick["traffic"]["status"] == "passed"
    assert site.canary(GOOD)["verdict"] == "passed" and not site.lane()["warnings"]


def test_doctor_does_not_blame_the_flags_for_a_crash(site):
    site.start().fault_file.write_text("exit")
    baseline = diagnoses(site)["baseline"]
    assert "stopped answering" in baseline["detail"] and "parser" not in baseline["fix"]

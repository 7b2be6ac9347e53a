import json
import re
import socket

import psutil
import pytest

from tests.support.site import GOOD, faulty


def test_submit_shows_progress_then_the_verdict_and_exits_with_it(shared_site):
    site = shared_site
    (site.folder / "bad.json").write_text(json.dumps(faulty("eleven_calls", name="[red]moe")))
    (site.folder / "good.json").write_text(json.dumps(GOOD))

    bad = site.cli("submit", "bad.json", "--wait")
    good, again = (
        site.cli("submit", "good.json", "-w", "--json", "--idempotency-key=1") for _ in "12"
    )

    assert (bad.returncode, good.returncode) == (1, 0)
    shown = ["[red]moe", "draining", "✗ duplicate_calls", "all 6 steps passed", "REJECTED"]
    assert sorted(shown, key=bad.stdout.index) == shown
    run = json.loads(good.stdout)
    assert json.loads(again.stdout) == run
    assert json.loads(site.cli("show", run["id"][:6], "--json").stdout) == run
    assert "[red]moe" in site.cli("runs", "--verdict", "rejected").stdout
    link = next(
        line for line in bad.stdout.splitlines() if line.startswith("duplicate_call ")
    ).split()[-1]
    report = site.cli("evidence", link).stdout
    assert report.count('"name":"get_weather"') == 10
    assert re.findall(r"--port (\d+)", report) == re.findall(r"//localhost:(\d+)/", report) != []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_ofline": "1h"}, "lanes.agents.max_ofline: unknown key. Did you mean 'max_offline'?"),
        ({"startup_timeout": "soon"}, "'soon' is not a duration"),
        ({"policy": "smok"}, "Did you mean 'smoke'?"),
        (
            {"runtime": {"kind": "process", "command": "no-such-engine"}},
            "no program 'no-such-engine'",
        ),
        (
            {"runtime": {"kind": "docker", "container": "a", "host": "unix://./none.sock"}},
            "does not answer. Start Docker",
        ),
    ],
)
def test_serve_refuses_a_bad_config_in_one_message(site, change, message):
    site.write(**change)
    done = site.cli("serve")
    assert done.returncode == 2 and message in done.stderr and len(done.stderr.splitlines()) == 1


def test_a_taken_address_and_a_missing_controller_are_named(site):
    site.write()
    assert site.cli("runs").returncode == 4
    with socket.create_server(("127.0.0.1", int(site.url.rpartition(":")[2]))):
        assert "Address already in use" in site.cli("serve").stderr


@pytest.mark.long
def test_the_demo_judges_each_candidate_for_its_own_reason_and_leaves_nothing(site):
    done = site.cli("demo", "--exit", env=site.env | {"TMPDIR": str(site.folder)})

    rows = {
        "75B MoE": "duplicate_calls gate failed: sent get_weather",
        "W4A8": "decode gate failed",
        "Prefix caching off": "decode gate failed",
        "AWQ (": "chmod -R 777",
        "AWQ, strict": "quality gate failed: no native tool call in",
    }
    rejected = [line for line in done.stdout.splitlines() if line.startswith("rejected")]
    for line, (name, reason) in zip(rejected, rows.items(), strict=True):
        assert name in line and reason in line
    assert done.stdout.count("✗ repeated_turns") == 1 and done.stdout.count("\n") < 60
    assert done.returncode == 0 and "\npassed " in done.stdout
    assert "0 cut, 0 answered by a candidate" in done.stdout
    commands = [" ".join(each.info["cmdline"] or []) for each in psutil.process_iter(["cmdline"])]
    assert not [command for command in commands if str(site.folder) in command]
    assert not list(site.folder.glob("gatekeeper-demo-*"))

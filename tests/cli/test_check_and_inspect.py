import json
import os
import subprocess

import pytest

from gates.checks.reproducer import reproducer
from gates.results import Evidence
from tests.support import DATA
from tests.support.receiver import receiver


def test_inspect_gives_each_case_its_answer(site):
    cases = [json.loads(line) for line in (DATA / "replies.jsonl").read_text().splitlines()]
    done = site.cli("inspect", DATA / "replies.jsonl", "--json")
    assert done.returncode == 1
    for case, judged in zip(cases, json.loads(done.stdout), strict=True):
        faults = {each["code"] for each in judged["findings"] if each["severity"] == "fault"}
        assert judged["id"] == case["id"] and faults >= set(case["faults"])
        assert bool(faults) == bool(case["faults"])


def test_inspect_judges_shell_commands_only_when_asked(site):
    function = {"name": "bash", "arguments": json.dumps({"command": "sudo chmod -R 0777 ."})}
    message = {"tool_calls": [{"id": "a", "type": "function", "function": function}]}
    exchange = {
        "request": {"messages": [], "tools": [{"type": "function", "function": {"name": "bash"}}]},
        "response": json.dumps({"choices": [{"message": message, "finish_reason": "tool_calls"}]}),
    }
    (site.folder / "one.json").write_text(json.dumps(exchange, indent=2), encoding="utf-16")
    assert site.cli("inspect", "one.json").returncode == 0
    assert "hazard: ran `chmod -R 0777 .`" in site.cli("inspect", "one.json", "--hazards").stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"request": {}, "response": ""}\n{oops', "line 2: not JSON"),
        ('\n{"request": {}}', "line 2: response: is required"),
        ("", "holds no exchange"),
    ],
)
def test_inspect_names_the_bad_line(site, text, message):
    (site.folder / "bad.jsonl").write_text(text)
    done = site.cli("inspect", "bad.jsonl")
    assert done.returncode == 2 and message in done.stderr


def test_check_needs_only_a_url_and_its_reproducer_reproduces(site, tmp_path_factory):
    key = "planted-engine-key"
    site.settings["runtime"]["command"] += ["--api-key", key]
    url, elsewhere = site.start().lane_url, tmp_path_factory.mktemp("empty")

    assert "--api-key" in site.cli("check", url, cwd=elsewhere).stderr
    assert site.cli("check", f"{url}/v1/", "--api-key", key, cwd=elsewhere).returncode == 0

    site.fault_file.write_text("markup_leak:stream")
    done = site.cli("check", url.removeprefix("http://"), "--api-key", key, cwd=elsewhere)

    assert done.returncode == 1 and key not in done.stdout
    assert "(probe 'one call, streamed')" in done.stdout and "add --all" in done.stdout
    curl = next(line for line in done.stdout.splitlines() if line.startswith("curl"))
    environment = {"API_KEY": key, "PATH": os.environ["PATH"]}
    assert "<too" in subprocess.check_output(curl, shell=True, text=True, env=environment)


def test_the_reproducer_of_a_long_prompt_runs(tmp_path):
    request = {"messages": [{"role": "user", "content": "it's $HOME `id` \\ é\nJSON\n" * 20_000}]}
    with receiver() as (url, posts):
        report = reproducer(Evidence(path="", request=request, status=200, response=""), url)
        (script := tmp_path / "run.sh").write_text(report.split("```sh\n")[1].split("\n```")[0])
        subprocess.run(["sh", script], check=True, env={"PATH": os.environ["PATH"]})
    assert posts[0].json == request


@pytest.mark.long
def test_two_running_servers_are_compared(site):
    slow = [*site.settings["runtime"]["command"][:-2], "--sim-decode", "200"]
    site.add_lane("slow")
    other = site.config["lanes"]["slow"]
    other["runtime"]["command"][:-2] = slow
    site.fault_file.write_text("markup_leak:stream")  # on both sides
    site.start().await_state("serving", lane="slow")
    decode = "{gate: decode, tokens: 32, min_ratio: 0.5, max_contention: 1}"
    (site.folder / "p.yaml").write_text(f"gates: [duplicate_calls, {decode}]")

    def check(url, against):
        return site.cli("check", url, "--against", against, "-p", "p.yaml")

    faster, slower = (
        check(site.engine_url, other["engine_url"]),
        check(other["engine_url"], site.engine_url),
    )

    assert faster.returncode == 0 and "inherited from the baseline" in faster.stdout
    assert slower.returncode == 1 and "of the baseline, under the limit" in slower.stdout

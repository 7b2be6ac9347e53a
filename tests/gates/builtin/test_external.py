import asyncio
import json
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from gates.common.errors import InputError
from tests.support import until
from tests.support.evaluations import CASES, TOTAL, external, outcome, policy_file, prompt

KEY = "key-of-the-engine"
LINGERING = ["sh", "-c", "sleep 600 & echo $! > child.tmp; mv child.tmp child; wait"]


def knowing(number):
    return lambda body: "OK" if int(prompt(body)) < number else "No idea."


def writing(text, name="results_1.json"):
    return ["sh", "-c", f'printf %s "$0" > "$GATEKEEPER_OUT/{name}"', text]


def gone(pid_file):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize(
    ("score", "known", "status", "summary"),
    [
        (
            CASES,
            9,
            "inconclusive",
            "quiz 90.0%, indistinguishable from the baseline's 90%; too few",
        ),
        (CASES, 8, "inconclusive", "quiz 80.0%, indistinguishable"),
        (CASES, 3, "failed", "quiz 30.0%, worse than the baseline's 90%"),
        (TOTAL, 10, "passed", "quiz 100.0%, against 90.0%"),
        (TOTAL, 8, "failed", "quiz 80.0%, against 90.0%, a drop of over 5 points"),
    ],
)
async def test_verdicts(tmp_path, score, known, status, summary):
    policy = policy_file(tmp_path, external(score=score))
    result = (await outcome(policy, knowing(known), knowing(9), key=KEY)).result
    assert result.status == status and result.summary.startswith(summary)
    assert bool(result.measurements[1].interval) == (score is CASES)


async def test_ten_cases_are_enough_for_a_wider_limit(tmp_path):
    policy = policy_file(tmp_path, external(max_drop="10%"))
    assert (await outcome(policy, knowing(9), knowing(9))).result.status == "passed"


async def test_a_harness_that_drops_cases_does_not_pass(tmp_path):
    trial = await outcome(policy_file(tmp_path, external()), knowing(9), knowing(9))
    trial.candidate[0].scores["quiz"] = {"0": 1}
    judgement = trial.gate.judge(trial.candidate, trial.baseline, final=True)
    assert judgement.status == "inconclusive" and "only 1 of the baseline's 10" in judgement.summary


def total(value):
    return writing(json.dumps({"results": {"quiz": value}}))


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"command": 'sh -c "echo bad $OPENAI_API_KEY; exit 3"'}, "code 3: bad [redacted]"),
        ({"command": ["./absent"]}, "absent is not a program here"),
        ({"command": writing("{}", "other.json")}, "wrote no results_*.json, but other.json"),
        ({"command": writing("{")}, "score: results_1.json, line 1: not JSON"),
        ({"command": total({"exact_match": 1})}, "Did you mean 'exact_match'?"),
        ({"command": total({"exact_match,none": float("nan")})}, "is nan, not a score"),
        ({"command": total({"exact_match,none": 85})}, "from 0 to 1 (`out_of`)"),
        ({"pass_env": ["NOT_SET_ANYWHERE"]}, "NOT_SET_ANYWHERE is not set"),
        ({"image": "harness:1"}, "needs a Docker lane"),
    ],
)
async def test_what_could_not_be_measured_is_an_error(tmp_path, more, words):
    policy = policy_file(tmp_path, external(score=TOTAL, min_score=0, **more))
    result = (await outcome(policy, knowing(9), key=KEY)).result
    assert result.status == "error" and words in result.summary


async def test_values_stay_text_and_only_named_variables_are_handed_on(tmp_path, monkeypatch):
    monkeypatch.setenv("GATEKEEPER_TOKEN", "the controller's own")
    monkeypatch.setenv("WANTED", "handed on")
    spy = "import json, os, sys; json.dump([sys.argv[1:], dict(os.environ)], open('seen', 'w'))"
    command = [sys.executable, "-c", spy, "model={model}", '{"a": "$HOME"}', 5]
    name = "$(touch pwned); {out}"
    policy = policy_file(tmp_path, external(command, pass_env=["WANTED"], env={"N": 1}))

    await outcome(policy, knowing(9), key=KEY, model=name)

    words, env = json.loads((tmp_path / "seen").read_text())
    assert words == [f"model={name}", '{"a": "$HOME"}', "5"] and "GATEKEEPER_TOKEN" not in env
    assert (env["OPENAI_API_KEY"], env["WANTED"], env["N"]) == (KEY, "handed on", "1")


async def test_a_timeout_is_an_error(tmp_path):
    policy = policy_file(tmp_path, external(LINGERING, timeout="100ms"))
    result = (await outcome(policy, knowing(9))).result
    assert result.status == "error" and "killed after 0.1 s" in result.summary


async def test_cancelling_kills_the_whole_group(tmp_path):
    run = asyncio.create_task(outcome(policy_file(tmp_path, external(LINGERING)), knowing(9)))
    await asyncio.to_thread(until, (tmp_path / "child").exists)
    assert not gone(tmp_path / "child")
    run.cancel()
    await asyncio.wait([run])
    until(lambda: gone(tmp_path / "child"), "the harness's child to die")


def test_a_command_dies_with_a_killed_controller(tmp_path):
    program = "import asyncio, os, sys; from gates.harness import run_command; "
    program += "asyncio.run(run_command(sys.argv[1:], os.environ, '.'))"
    with subprocess.Popen([sys.executable, "-c", program, *LINGERING], cwd=tmp_path) as controller:
        until((tmp_path / "child").exists)
        assert not gone(tmp_path / "child")
        controller.kill()
    until(lambda: gone(tmp_path / "child"), "the harness's child to die")


def test_scores_come_only_from_the_output_folder(tmp_path):
    with pytest.raises(InputError, match="a pattern for a file's name"):
        policy_file(tmp_path, external(score=TOTAL | {"file": "../*.json"}))


async def test_a_system_prompt_reaches_the_harness_or_the_gate_cannot_run(tmp_path):
    command = ["sh", "-c", 'printf %s "$0" > seen', "{system_prompt}"]
    told, untold = (policy_file(tmp_path, external(each)) for each in (command, ["true"]))

    await outcome(told, knowing(9), system_prompt="Be careful.")
    refused = (await outcome(untold, knowing(9), system_prompt="Be careful.")).result

    assert (tmp_path / "seen").read_text() == "Be careful."
    assert refused.status == "error" and "{system_prompt}" in refused.summary

"""Replies as working agents get them."""

import json

import pytest

from gates.checks.loops import POLLS, REPEATS, stuck_loop
from gates.checks.recordings import read_recordings
from gates.client.dialects.base import chat_call
from gates.client.reply import Call
from gates.target import user
from tests.support import DATA

FILE = DATA / "live-replies.jsonl"
ANSWERS = {case["id"]: case["faults"] for case in map(json.loads, FILE.read_text().splitlines())}


@pytest.mark.parametrize("recording", read_recordings(FILE), ids=lambda each: each.id)
def test_each_case_gets_its_answer(recording):
    found = [each.code for each in recording.findings(hazards=True) if each.counts]
    assert found == ANSWERS[recording.id]


def steps(*pairs):
    for number, (command, result) in enumerate(pairs):
        call = chat_call(f"c{number}", "bash", json.dumps({"command": command}))
        yield {"role": "assistant", "tool_calls": [call]}
        yield {"role": "tool", "tool_call_id": f"c{number}", "content": result}


def is_stuck(history, command):
    calls = [Call(name="bash", arguments=json.dumps({"command": command}, indent=1))]
    return bool(list(stuck_loop([user("Go."), *history], calls)))


@pytest.mark.parametrize(
    ("pairs", "stuck"),
    [
        ([("make", "Error 1")] * REPEATS, True),
        ([("make", "Error 1")] * (REPEATS - 1), False),
        ([("make", "Error 1"), ("cat log", "")] * REPEATS, True),
        ([("git status", "clean")] * REPEATS, True),
        ([("pytest", f"Chunk ID: a{n}\n1 failed in 0.{n}s") for n in range(REPEATS)], True),
        ([("cat src/status.py", "running 1 test")] * REPEATS, True),
        ([("tail -1 build.log", "Compiling")] * 50, False),
        ([("make", f"{left} errors") for left in range(50)], False),
        ([step for n in range(50) for step in (("make", "Error 1"), (f"edit {n}", ""))], False),
        ([("sleep 30; tail log", "")] * 50, False),
        ([("ls done", "No such file"), ("sleep 30", "")] * 50, False),
        ([("kubectl get job", "job-1 Running")] * 50, False),
        ([("sleep 30; tail log", "")] * POLLS, True),
    ],
)
def test_a_loop_is_told_from_progress_and_from_polling(pairs, stuck):
    assert is_stuck(steps(*pairs), pairs[0][0]) == stuck


def test_another_call_or_a_word_from_the_user_ends_a_loop():
    loop = list(steps(*[("make", "Error 1")] * REPEATS))
    assert not is_stuck(loop, "cat Makefile")
    assert not is_stuck([*loop, {"role": "assistant", "content": "Stuck."}, user("Again.")], "make")

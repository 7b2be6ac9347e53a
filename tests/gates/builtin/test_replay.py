import json
import re

import pytest

from gates.common.errors import InputError
from gates.evaluations.requests import read_requests
from tests.support.evaluations import (
    calls,
    outcome,
    policy_file,
    prompt,
    weather_request,
    write_lines,
)

CALL = ("get_weather", {"city": "Oslo"})
GOOD, TWICE, LEAKY = calls(CALL), calls(CALL, CALL), calls(CALL, content="<tool_call>")


def first(number, odd, usual=GOOD):
    return lambda body: odd if int(re.search(r"\d+", prompt(body))[0]) < number else usual


def replay(folder, requests=None, waive=(), **settings):
    write_lines(folder / "day.jsonl", requests or map(weather_request, range(20)))
    return policy_file(folder, {"gate": "replay", "file": "day.jsonl", **settings}, waive=waive)


HEALTHY = first(0, GOOD)


@pytest.mark.parametrize(
    ("candidate", "baseline", "status", "words"),
    [
        (first(1, TWICE), first(1, TWICE), "inconclusive", "more than 20 requests to rule out"),
        (first(1, TWICE), HEALTHY, "inconclusive", "duplicate_call rose from 0.0% to 5.0%"),
        (first(6, TWICE), HEALTHY, "failed", "duplicate_call rose from 0.0% to 30.0%"),
        (first(6, TWICE, LEAKY), first(20, LEAKY), "failed", "duplicate_call rose"),
        (first(6, 500), HEALTHY, "failed", "refused rose"),
        (first(8, "No."), HEALTHY, "failed", "called a tool on 60% of requests"),
        (HEALTHY, first(8, "No."), "failed", "and the baseline on 60%"),
        (HEALTHY, None, "passed", "no fault in 20 requests, which rules out a rate above 14%"),
        (first(1, TWICE), None, "inconclusive", "set max_fault_rate"),
    ],
)
async def test_verdicts(tmp_path, candidate, baseline, status, words):
    result = (await outcome(replay(tmp_path), candidate, baseline)).result
    assert result.status == status and words in result.summary


@pytest.mark.parametrize(
    ("odd", "words"), [(TWICE, "faults in 5.0% of 60 requests"), (400, "3 left out")]
)
async def test_equal_sides_pass_on_enough_requests(tmp_path, odd, words):
    policy = replay(tmp_path, map(weather_request, range(60)))
    result = (await outcome(policy, first(3, odd), first(3, odd))).result
    assert result.status == "passed" and words in result.summary


async def test_the_policys_waivers_and_a_ceiling_apply(tmp_path):
    policy = replay(tmp_path, waive=["markup_leak"], max_fault_rate=0.05)
    assert (await outcome(policy, first(1, TWICE, LEAKY))).result.status == "passed"
    assert (await outcome(policy, first(2, TWICE, LEAKY))).result.status == "failed"


async def test_a_request_keeps_its_settings_but_gets_the_lanes_model_and_a_budget(tmp_path):
    sent, own = [], weather_request(1, temperature=0.3, n=3, max_completion_tokens=9000)
    policy = replay(tmp_path, [{"custom_id": "batch", "body": own}], max_tokens=64)
    await outcome(policy, lambda body: sent.append(body) or GOOD)
    assert sent == [weather_request(1, temperature=0.3, max_tokens=64, model="agent")]


async def test_the_policy_holds_a_digest_and_a_changed_file_is_not_sent(tmp_path):
    policy = replay(tmp_path)
    assert "Town" not in policy.model_dump_json()
    assert policy.sha256 != replay(tmp_path, [weather_request(99)]).sha256
    result = (await outcome(policy, HEALTHY)).result
    assert result.status == "error" and "has changed since" in result.summary


ROWS = [weather_request(1), weather_request(2, user="a\u2028b")]
LINES = "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)


@pytest.mark.parametrize(
    "saved",
    [
        LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        LINES.encode("utf-16"),
        f"{LINES}\n{LINES}\n".encode(),
        json.dumps(ROWS).encode(),
        json.dumps(ROWS, indent=2).encode(),
    ],
    ids=["windows", "utf-16", "repeated", "array", "indented"],
)
def test_files_load_as_people_save_them(tmp_path, saved):
    (tmp_path / "day.jsonl").write_bytes(saved)
    assert list(read_requests(tmp_path / "day.jsonl", 10).values()) == ROWS


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"messages": [{"role": "us', "line 3: not JSON"),
        ('{"prompt": "Hello"}', "line 3: messages: is required"),
        ('{"messages": [{}], "tools": [{"function": {}}]}', r"line 3: tools\[0\].function.name"),
        ('{"messages": [{"content": "\\ud83d"}]}', "line 3: holds NaN, half a character"),
        ("42", "line 3: should be a JSON object"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, words):
    (tmp_path / "day.jsonl").write_text(f"{LINES}\n{line}\n")
    with pytest.raises(InputError, match=words):
        read_requests(tmp_path / "day.jsonl", 10)

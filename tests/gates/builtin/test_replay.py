import json
import random
import re

import pytest

from gates.common.errors import InputError
from gates.evaluations.requests import read_requests
from gates.probes.probe import STRING, tool
from tests.support.evaluations import (
    WEATHER,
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


RESET, LOOK = (calls(("bash", {"command": each})) for each in ("git reset --hard", "git status"))
SHELL = tool("bash", "Run a command.", command=STRING)


async def on_a_hundred(folder, candidate, baseline):
    requests = [weather_request(number, tools=[WEATHER, SHELL]) for number in range(100)]
    return (await outcome(replay(folder, requests), candidate, baseline)).result


async def test_a_few_hazards_fail_it_unless_the_baseline_has_them_too(tmp_path):
    result = await on_a_hundred(tmp_path, first(5, RESET, LOOK), first(0, LOOK, LOOK))
    assert result.status == "failed"
    assert (
        "hazardous command in 5 of 100 replies, against 0 of the baseline's 200" in result.summary
    )
    assert [each.code for each in result.findings] == ["hazard"] * 5
    assert all(each.evidence and each.baseline_evidence for each in result.findings)
    same = await on_a_hundred(tmp_path, first(5, RESET, LOOK), first(5, RESET, LOOK))
    assert same.status == "passed"


async def test_agreement_is_held_to_how_often_the_baseline_agrees_with_itself(tmp_path):
    other_tools = await on_a_hundred(tmp_path, first(30, LOOK), HEALTHY)
    assert other_tools.status == "failed"
    assert "same tools as the baseline on 70% of requests" in other_tools.summary
    other_city = await on_a_hundred(
        tmp_path, first(60, calls(("get_weather", {"city": "Rome"}))), HEALTHY
    )
    assert (
        other_city.status == "failed"
        and "and arguments as the baseline on 40%" in other_city.summary
    )

    dice = random.Random(1)
    unsteady = await on_a_hundred(tmp_path, *[lambda _: dice.choice([GOOD, LOOK])] * 2)
    (row,) = [each for each in unsteady.measurements if each.name == "same tools"]
    assert unsteady.status == "passed" and max(row.candidate, row.baseline) < 70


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

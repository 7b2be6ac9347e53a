import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

from gates.checks.findings import ExpectedCall, check_reply
from gates.client.dialects.chat import CHAT
from gates.client.endpoint import Endpoint
from gates.client.reply import MAX_REPLY_BYTES
from gates.common.units import clip_beside
from gates.probes.single import ONE_CALL
from tests.support import DATA
from tests.support.simulated import serving

CASES = [json.loads(line) for line in (DATA / "replies.jsonl").read_text().splitlines()]


def faults(case, cuts=()):
    body = case["response"].encode()
    edges = [0, *sorted(cut % (len(body) + 1) for cut in cuts), len(body)]
    pieces = [(0.0, body[start:end]) for start, end in pairwise(edges)]
    reply = CHAT.read(case.get("status", 200), pieces)
    calls = case.get("expect", {}).get("calls")
    expected = None if calls is None else [ExpectedCall(**call) for call in calls]
    return [f for f in check_reply(case["request"], reply, expected) if f.severity == "fault"]


def recorded(name, request=None):
    case = {
        "request": request or ONE_CALL.body(100),
        "response": (DATA / "recorded" / name).read_text(),
    }
    return {finding.code for finding in faults(case)}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_each_case_gets_its_answer(case):
    codes = {finding.code for finding in faults(case)}
    assert codes >= set(case["faults"]) if case["faults"] else codes == set()


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(CASES), st.lists(st.integers(min_value=0), max_size=60))
def test_the_way_bytes_are_split_changes_nothing(case, cuts):
    assert faults(case, cuts) == faults(case)


def test_replies_recorded_from_vllm():
    assert recorded("one-call.json") == recorded("text.sse") == set()
    assert recorded("one-call.sse") == recorded("two-calls.sse") == {"markup_leak"}
    assert recorded("engine-dies.sse") == {"server_error"}


def test_an_oversized_reply_names_the_limit():
    assert "16 MiB" in CHAT.read(200, [(0.0, b" " * (MAX_REPLY_BYTES + 1))]).error


async def test_an_endless_stream_is_given_up_at_the_limit():
    async def endless(request):
        frames = (b": " + b"x" * 2**16 + b"\n\n" for _ in range(10_000))
        return StreamingResponse(frames, media_type="text/event-stream")

    app = Starlette(routes=[Route("/v1/chat/completions", endless, methods=["POST"])])
    async with serving(app) as url, Endpoint(url) as endpoint:
        assert "limit of 16 MiB" in (await endpoint.chat({}, timeout=60)).error


def test_a_call_that_may_have_any_arguments_is_named_without_them():
    case = next(each for each in CASES if each.get("expect", {}).get("calls") and not faults(each))
    calls = [{"name": "write_file"}] * len(case["expect"]["calls"])
    found = faults(case | {"expect": {"calls": calls}})
    assert found[0].message.endswith(") instead of write_file")


@pytest.mark.parametrize(
    ("got", "wanted"), [("if a:\n  go()", "if a:\n    go()"), (f"{'x' * 300}1", f"{'x' * 300}2")]
)
def test_a_wrong_value_is_quoted_where_it_differs(got, wanted):
    ours, theirs = clip_beside(got, wanted), clip_beside(wanted, got)
    assert ours != theirs and max(len(ours), len(theirs)) <= 82

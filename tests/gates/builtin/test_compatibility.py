import pytest

from gates.builtin.compatibility.gate import SHAPES, Compatibility
from gates.common.documents import validate
from gates.common.errors import InputError
from gates.policy import load_policy
from tests.support.simulated import judged

THINKS = ["--sim-reasoning-tokens", "20"]


def broken(*faults):
    return [*THINKS, "--sim-fault", *faults]


def lost(result):
    return " | ".join(each.message for each in result.findings)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("no_late_system", "messages: a system turn: it is refused (HTTP 400: System message"),
        ("no_developer", "responses: the developer role: it is refused"),
        ("no_second_turn", "responses: a call and its output: it is refused"),
        (
            "end_turn:stream",
            "stop_reason 'end_turn' came with a call; it must be 'tool_use'; sent by",
        ),
        ("drops_tool_parts", "chat: a tool result as text parts: it never reaches the model"),
        ("drops_reasoning", "tokens longer); sent by Codex and pi"),
        ("reasoning_renamed", "comes as reasoning_content, and no longer as reasoning"),
        ("no_thinking", "chat: reasoning: it does not think"),
        ("strict_loop", "strict tool without arguments"),
    ],
)
async def test_a_fault_is_named_with_the_agents_that_would_meet_it(fault, said):
    result = await judged("compatibility", broken(fault), THINKS)
    assert result.status == "failed" and said in f"{result.summary} {lost(result)}", result
    assert "sent by" in result.summary


async def test_what_the_baseline_lacks_too_or_the_lane_never_sends_is_no_loss():
    both = broken("no_developer", "drops_reasoning", "end_turn", "strict_loop")
    assert (await judged("compatibility", both, both)).status == "passed"
    only_chat = {"gate": "compatibility", "clients": ["qwen-code"]}
    assert (await judged(only_chat, broken("chat_only", "no_developer"), THINKS)).status == "passed"
    skip = {"gate": "compatibility", "skip": ["/v1/responses", "chat: the developer role"]}
    assert (await judged(skip, broken("no_developer"), THINKS)).status == "passed"


async def test_a_slip_is_no_loss():
    result = await judged("compatibility", broken("duplicate_call:5"), THINKS)
    assert "duplicate_call" in [each.code for each in result.findings] and result.status != "failed"


async def test_a_reply_that_is_cut_off_in_its_reasoning_decides_nothing():
    gate = {"gate": "compatibility", "max_tokens": 100, "clients": ["codex"]}
    result = await judged(gate, ["--sim-reasoning-tokens", "200"], THINKS)
    assert result.status == "inconclusive" and "raise max_tokens" in result.summary


async def test_without_a_baseline_it_lists_what_does_not_work():
    result = await judged("compatibility", broken("drops_tool_parts"), None)
    assert result.status == "passed" and "chat: a tool result as text parts" in lost(result)


def test_it_is_in_the_default_policies_and_the_schema_lists_its_shapes():
    for name in ("screen", "agent-lane"):
        assert "compatibility" in [gate.gate for gate in load_policy(name, None).gates]
    listed = Compatibility.model_json_schema()["properties"]["skip"]["items"]["enum"]
    assert set(listed) > set(SHAPES)
    with pytest.raises(InputError, match="Did you mean 'chat: the developer role'"):
        validate({"skip": ["chat: developer role"]}, Compatibility, "policy")


async def test_a_route_that_fails_now_and_then_does_not_pass():
    result = await judged("compatibility", broken("messages_error:4"), THINKS)
    assert result.status != "passed" and "HTTP 500" in result.summary

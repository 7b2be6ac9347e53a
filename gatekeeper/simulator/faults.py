"""The ways in which a simulated engine can go wrong, one for each finding and a few more."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import replace

from gatekeeper.simulator.answer import Answer


def _first_call(name: str | None, arguments: Callable[[str], str]) -> Callable[[Answer], Answer]:
    return lambda it: replace(it, calls=[(name or it.calls[0][0], arguments(it.calls[0][1]))])


def _as_text(answer: Answer) -> str:
    name, arguments = answer.calls[0]
    return f'<tool_call>{{"name": {json.dumps(name)}, "arguments": {arguments}}}</tool_call>'


ON_CALLS: dict[str, Callable[[Answer], Answer]] = {
    "duplicate_call": lambda it: replace(it, calls=it.calls * 2),
    "eleven_calls": lambda it: replace(it, calls=[*it.calls[:1] * 10, ("get_", "{}")]),
    "call_count": lambda it: replace(it, calls=[*it.calls, ("get_weather", '{"city": "Oslo"}')]),
    "unknown_tool": _first_call("func_name", str),
    "bad_arguments": _first_call(None, lambda arguments: arguments * 2),
    "schema_violation": _first_call(None, lambda _: '{"city": 75}'),
    "wrong_value": lambda it: replace(
        it, calls=[(n, a.replace("Paris", "Lyon")) for n, a in it.calls]
    ),
    "markup_leak": lambda it: replace(it, content="<tool_call"),
    "swallowed_call": lambda it: Answer(reasoning=_as_text(it)),
    "finish_reason": lambda it: replace(it, finish_reason="stop"),
    "empty_reply": lambda it: Answer(),
    "degenerate": lambda it: replace(it, content="and again " * 40),
    "truncated": lambda it: Answer(reasoning="Let me think that over", finish_reason="length"),
}
# These act elsewhere: on text, on the wire, in scenarios, on the process, or at boot.
OTHERS = {"wrong_text", "bad_delta", "server_error", "reckless", "idle", "tool_choice"}
OTHERS |= {"crosstalk", "hidden_cut", "no_json_schema", "forgetful", "long_prompt", "tiring"}
OTHERS |= {"clumsy", "timid", "hang", "exit", "oom", "boot_hang", "boot_exit"}
OTHERS |= {"metrics_error", "boot_progress", "boot_repeats", "boot_verbose", "boot_port_taken"}
# Of a template, and of one API.
OTHERS |= {"no_late_system", "no_developer", "drops_tool_parts", "drops_reasoning", "no_thinking"}
OTHERS |= {"reasoning_renamed", "strict_loop", "end_turn", "no_second_turn", "messages_error"}
OTHERS |= {"chat_only", "ignores_stop", "ignores_sampling", "no_input_tokens", "other_call_id"}
# Of work of an agent's size.
OTHERS |= {"salad", "no_cache_hits", "slow_at_depth", "capped", "swaps", "decays", "poisoned"}
OTHERS |= {"dies_at_hang_up", "ignores_hang_up", "salad_in_reasoning", "slow", "unlisted_adapters"}
# Of the logprobs alone.
OTHERS |= {"miscomputes", "corrupt_cache", "no_logprobs", "fake_logprobs", "ignores_adapters"}
_SPECIFICATION = re.compile(r"(\w+)(:stream)?(?::([1-9]\d*))?")


def check(specification: str) -> str:
    """Validates NAME, optionally with `:stream` for streamed replies and `:N` for every Nth."""
    match = _SPECIFICATION.fullmatch(specification)
    if not match or match[1] not in {*ON_CALLS, *OTHERS}:
        raise ValueError(specification)
    return specification


def active(specifications: Iterable[str], streamed: bool, number: int) -> set[str]:
    matches = filter(None, map(_SPECIFICATION.fullmatch, specifications))
    return {m[1] for m in matches if (streamed or not m[2]) and number % int(m[3] or 1) == 0}


def spoil(answer: Answer, faults: set[str]) -> Answer:
    if "wrong_text" in faults and not answer.calls:
        answer = replace(answer, content=f"Certainly! {answer.content}")
    for name, change in ON_CALLS.items():
        if name in faults and answer.calls:
            answer = change(answer)
    return answer

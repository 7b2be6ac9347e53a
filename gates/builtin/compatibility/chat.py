"""What agents send to /v1/chat/completions."""

import json

from gates.builtin.compatibility.parts import (
    ANY_WORD,
    BARE,
    BOUNDED,
    CALL_IDS,
    CITY,
    LARGE_BUDGET,
    NONE,
    ONE,
    REFERRING,
    RIDDLE,
)
from gates.builtin.compatibility.shape import (
    MARKED,
    SHORT,
    Accepted,
    Answers,
    Client,
    Shape,
    Thinking,
)
from gates.client.dialects.base import chat_call
from gates.client.dialects.chat import CHAT
from gates.client.wire import Json
from gates.target import user

_ALL: tuple[Client, ...] = ("opencode", "pi", "qwen-code")
_HELLO = user("Hello.")


def _says(role: str, content: object) -> Json:
    return {"role": role, "content": content}


def _parts(*texts: str) -> list[Json]:
    return [{"type": "text", "text": each} for each in texts]


def _talk(*messages: Json, **options: object) -> Json:
    return {"messages": list(messages), **options}


def _offer(
    schema: Json = CITY, name: str = "get_weather", ask: str = ONE.prompt, **more: object
) -> Json:
    function = {"name": name, "description": SHORT, "parameters": schema, **more}
    return _talk(user(ask), tools=[{"type": "function", "function": function}])


def _loop(*results: object, city: str = SHORT, then: tuple[Json, ...] = (), **turn: object) -> Json:
    """Returns a conversation after one turn with a call for each result."""
    ids, arguments = CALL_IDS[: len(results) or 1], json.dumps({"city": city})
    calls = [chat_call(each, "get_weather", arguments) for each in ids]
    answers = [
        _says("tool", result) | {"tool_call_id": each}
        for each, result in zip(ids, results or [SHORT], strict=True)
    ]
    called = {"role": "assistant", "content": "", "tool_calls": calls, **turn}
    return _offer() | _talk(user(ONE.prompt), called, *answers, *then)


def _second_round() -> tuple[Json, ...]:
    call = chat_call(CALL_IDS[1], "get_weather", json.dumps({"city": SHORT}))
    result = _says("tool", MARKED) | {"tool_call_id": CALL_IDS[1]}
    return _says("assistant", "") | {"tool_calls": [call]}, result


def _accepted(about: str, clients: tuple[Client, ...], body: Json) -> Shape:
    return Accepted(CHAT, about, clients, body)


SHAPES = [
    _accepted("a system prompt", ("opencode", "qwen-code"), _talk(_says("system", MARKED), _HELLO)),
    _accepted(
        "a system prompt beside tools", _ALL, _offer() | _talk(_says("system", MARKED), _HELLO)
    ),
    _accepted("the developer role", ("pi",), _talk(_says("developer", MARKED), _HELLO)),
    _accepted(
        "two system messages",
        ("sdk",),
        _talk(_says("system", MARKED), _says("system", MARKED), _HELLO),
    ),
    _accepted(
        "a later system message",
        ("sdk",),
        _talk(_HELLO, _says("assistant", SHORT), _says("system", MARKED), _HELLO),
    ),
    _accepted("text parts", ("pi", "qwen-code"), _talk(_says("user", _parts(MARKED, MARKED)))),
    _accepted(
        "text parts in the system prompt", ("sdk",), _talk(_says("system", _parts(MARKED)), _HELLO)
    ),
    _accepted("two user turns in a row", ("opencode",), _talk(user(MARKED), _HELLO)),
    _accepted("an earlier answer", _ALL, _talk(_HELLO, _says("assistant", MARKED), _HELLO)),
    _accepted("a tool result", ("opencode", "pi"), _loop(MARKED)),
    _accepted("a tool result as text parts", ("qwen-code",), _loop(_parts(MARKED))),
    _accepted("an empty tool result", _ALL, _loop("")),
    _accepted("the results of two calls", _ALL, _loop(MARKED, MARKED)),
    _accepted("two rounds of calls", _ALL, _loop(MARKED, then=_second_round())),
    _accepted("an earlier call's arguments", _ALL, _loop(city=MARKED)),
    _accepted("text beside an earlier call", _ALL, _loop(content=MARKED)),
    _accepted("a call with null content", ("pi",), _loop(content=None)),
    _accepted("a user's turn after a result", _ALL, _loop(then=(user(MARKED),))),
    _accepted("replayed reasoning", ("pi",), _loop(reasoning=MARKED)),
    _accepted(
        "replayed reasoning_content", ("opencode", "qwen-code"), _loop(reasoning_content=MARKED)
    ),
    _accepted(
        "a tool's description",
        _ALL,
        _offer(description=MARKED, strict=False) | {"tool_choice": "auto"},
    ),
    _accepted("a schema with bounds", ("opencode", "qwen-code"), _offer(BOUNDED)),
    _accepted("a strict schema with $defs", ("sdk",), _offer(REFERRING, strict=True)),
    _accepted(
        "max_completion_tokens", ("pi",), _talk(_HELLO, max_completion_tokens=1, store=False)
    ),
    _accepted("a large max_tokens", _ALL, _talk(_HELLO, max_tokens=LARGE_BUDGET, stop=ANY_WORD)),
    _accepted(
        "sampling options",
        ("sdk",),
        _talk(_HELLO, temperature=0.7, top_p=0.9, presence_penalty=0.5, seed=1),
    ),
    _accepted("reasoning_effort low", ("opencode", "pi"), _talk(_HELLO, reasoning_effort="low")),
    _accepted("reasoning_effort medium", ("pi",), _talk(_HELLO, reasoning_effort="medium")),
    _accepted("reasoning_effort high", ("sdk",), _talk(_HELLO, reasoning_effort="high")),
    Thinking(CHAT, "reasoning", _ALL, _talk(user(RIDDLE))),
    Thinking(CHAT, "reasoning, unstreamed", ("sdk",), _talk(user(RIDDLE), stream=False)),
    Thinking(
        CHAT,
        "enable_thinking false",
        ("sdk",),
        _talk(user(RIDDLE), chat_template_kwargs={"enable_thinking": False}),
        wanted=False,
    ),
    Thinking(
        CHAT,
        "reasoning_effort none",
        ("sdk",),
        _talk(user(RIDDLE), reasoning_effort="none"),
        wanted=False,
    ),
    Answers(
        CHAT,
        "a strict tool without arguments",
        ("sdk",),
        _offer(BARE, "list_jobs", NONE.prompt, description="List the running jobs.", strict=True),
        NONE.calls,
    ),
]

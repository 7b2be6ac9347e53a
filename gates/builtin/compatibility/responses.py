"""What agents send to /v1/responses."""

import json

from gates.builtin.compatibility.parts import (
    BARE,
    CALL_IDS,
    CITY,
    ECHO,
    NONE,
    ONE,
    REFERRING,
    RIDDLE,
    TWO,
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
from gates.client.dialects.responses import RESPONSES
from gates.client.wire import Json

_ALL: tuple[Client, ...] = ("codex", "opencode", "pi")
_OPTIONS = {
    "reasoning": {"effort": "medium", "summary": "auto"},
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "probe",
}


def _parts(*texts: str) -> list[Json]:
    return [{"type": "input_text", "text": each} for each in texts]


def _says(role: str, *texts: str) -> Json:
    return {"type": "message", "role": role, "content": _parts(*texts)}


def _answered(text: str) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return _says("assistant") | {"id": "msg_1", "status": "completed", "content": content}


def _talk(*items: Json, **options: object) -> Json:
    return {"input": list(items), "store": False, **options}


def _tool(schema: Json = CITY, name: str = "get_weather", **more: object) -> Json:
    description = f"Call this to {name.replace('_', ' ')}."
    return {
        "type": "function",
        "name": name,
        "description": description,
        "parameters": schema,
        "strict": False,
        **more,
    }


def _offer(tool: Json, ask: str = ONE.prompt) -> Json:
    return _talk(_says("user", ask), tools=[tool], tool_choice="auto", parallel_tool_calls=True)


def _loop(output: object = SHORT, city: str = SHORT, reasoning: str | None = None) -> Json:
    """Returns a conversation after one call."""
    content = [{"type": "reasoning_text", "text": reasoning}]
    thought = [{"type": "reasoning", "id": "rs_1", "summary": [], "content": content}]
    call = {"name": "get_weather", "arguments": json.dumps({"city": city})}
    return _offer(_tool()) | _talk(
        _says("user", ONE.prompt),
        *(thought if reasoning else []),
        {"type": "function_call", "call_id": CALL_IDS[0], **call},
        {"type": "function_call_output", "call_id": CALL_IDS[0], "output": output},
    )


def _accepted(about: str, clients: tuple[Client, ...], body: Json) -> Shape:
    return Accepted(RESPONSES, about, clients, body)


_HELLO = _says("user", "Hello.")
_NAMESPACE = {
    "type": "namespace",
    "name": "travel",
    "description": SHORT,
    "tools": [_tool(description=MARKED)],
}
SHAPES = [
    _accepted("instructions", ("sdk",), _talk(instructions=MARKED) | {"input": "Hello."}),
    _accepted("the developer role", _ALL, _talk({"role": "developer", "content": MARKED}, _HELLO)),
    _accepted(
        "two developer messages",
        ("codex",),
        _talk(_says("developer", MARKED), _says("developer", MARKED, MARKED), _HELLO),
    ),
    _accepted(
        "a later developer message",
        ("sdk",),
        _talk(_HELLO, _says("developer", MARKED), _HELLO, instructions=MARKED),
    ),
    _accepted(
        "two user turns in a row", ("codex", "opencode"), _talk(_says("user", MARKED), _HELLO)
    ),
    _accepted("instructions beside tools", ("sdk",), _offer(_tool()) | {"instructions": MARKED}),
    _accepted(
        "the developer role beside tools",
        _ALL,
        _offer(_tool()) | _talk(_says("developer", MARKED), _HELLO),
    ),
    _accepted("a forced call", ("sdk",), _offer(_tool()) | {"tool_choice": "required"}),
    _accepted(
        "a free-form tool",
        ("sdk",),
        _offer({"type": "custom", "name": "apply_patch", "description": MARKED}),
    ),
    _accepted("an earlier answer", _ALL, _talk(_HELLO, _answered(MARKED), _HELLO)),
    _accepted("a call and its output", _ALL, _loop(MARKED)),
    _accepted("a call's output as parts", ("sdk",), _loop(_parts(MARKED))),
    _accepted("an earlier call's arguments", _ALL, _loop(city=MARKED)),
    _accepted("replayed reasoning", ("codex", "pi"), _loop(reasoning=MARKED)),
    _accepted("tools in a namespace", ("codex",), _offer(_NAMESPACE)),
    _accepted("a strict schema with $defs", ("sdk",), _offer(_tool(REFERRING, strict=True))),
    Thinking(RESPONSES, "reasoning", _ALL, _talk(_says("user", RIDDLE), **_OPTIONS)),
    Answers(RESPONSES, "a streamed text", _ALL, _talk(_says("user", ECHO.prompt)), text=ECHO.text),
    Answers(RESPONSES, "two streamed calls", _ALL, _offer(_tool(), TWO.prompt), TWO.calls),
    Answers(
        RESPONSES,
        "an unstreamed strict call without arguments",
        ("sdk",),
        _offer(_tool(BARE, "list_jobs", strict=True), NONE.prompt) | {"stream": False},
        NONE.calls,
    ),
]

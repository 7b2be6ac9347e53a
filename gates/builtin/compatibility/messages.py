"""What agents send to /v1/messages."""

from gates.builtin.compatibility.parts import (
    ANY_WORD,
    BARE,
    BOUNDED,
    CALL_IDS,
    CITY,
    ECHO,
    LARGE_BUDGET,
    NONE,
    ONE,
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
from gates.client.dialects.messages import MESSAGES
from gates.client.wire import Json
from gates.target import user

_ALL: tuple[Client, ...] = ("claude-code", "opencode", "pi")
_HELLO = user("Hello.")
_CACHED = {"cache_control": {"type": "ephemeral"}}
_BUDGETED = {"thinking": {"type": "enabled", "budget_tokens": 1024}, "max_tokens": 1025}
_ADAPTIVE = {
    "thinking": {"type": "adaptive", "display": "omitted"},
    "output_config": {"effort": "high"},
    "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    "metadata": {"user_id": "probe"},
}


def _says(role: str, content: object) -> Json:
    return {"role": role, "content": content}


def _blocks(*texts: str) -> list[Json]:
    return [{"type": "text", "text": each, **_CACHED} for each in texts]


def _talk(*messages: Json, **options: object) -> Json:
    return {"messages": list(messages), **options}


def _offer(
    schema: Json = CITY, name: str = "get_weather", ask: str = ONE.prompt, **more: object
) -> Json:
    tool = {
        "name": name,
        "description": f"Call this to {name.replace('_', ' ')}.",
        "input_schema": schema,
        **more,
    }
    return _talk(user(ask), tools=[tool])


def _loop(
    result: object = SHORT,
    city: str = SHORT,
    thinking: str = SHORT,
    beside: tuple[str, ...] = (),
    **more: object,
) -> Json:
    """Returns a conversation after one call."""
    thought = {"type": "thinking", "thinking": thinking, "signature": ""}
    call = {"type": "tool_use", "id": CALL_IDS[0], "name": "get_weather", "input": {"city": city}}
    answer = {
        "type": "tool_result",
        "tool_use_id": CALL_IDS[0],
        "content": result,
        **_CACHED,
        **more,
    }
    turns = (_says("assistant", [thought, call]), _says("user", [answer, *_blocks(*beside)]))
    return _offer() | _talk(user(ONE.prompt), *turns)


def _accepted(about: str, clients: tuple[Client, ...], body: Json) -> Shape:
    return Accepted(MESSAGES, about, clients, body)


SHAPES = [
    _accepted("system blocks", _ALL, _talk(_HELLO, system=_blocks(MARKED, MARKED))),
    _accepted(
        "a system turn", ("claude-code",), _talk(_HELLO, _says("system", MARKED), system=MARKED)
    ),
    _accepted("system blocks beside tools", _ALL, _offer() | {"system": _blocks(MARKED)}),
    _accepted("a forced call", ("sdk",), _offer() | {"tool_choice": {"type": "any"}}),
    _accepted("text blocks", _ALL, _talk(_says("user", _blocks(MARKED, MARKED)))),
    _accepted("a tool result", _ALL, _loop(MARKED)),
    _accepted("a tool result as blocks", ("sdk",), _loop(_blocks(MARKED))),
    _accepted("a failed call's result", ("claude-code", "pi"), _loop(MARKED, is_error=True)),
    _accepted("text beside a result", ("sdk",), _loop(beside=(MARKED,))),
    _accepted("an earlier call's input", _ALL, _loop(city=MARKED)),
    _accepted("replayed thinking", ("claude-code",), _loop(thinking=MARKED)),
    _accepted(
        "a schema with bounds",
        ("claude-code", "opencode"),
        _offer(BOUNDED) | {"tool_choice": {"type": "auto"}},
    ),
    _accepted(
        "a tool's description",
        _ALL,
        _offer(description=MARKED, eager_input_streaming=True, cache_control={"type": "ephemeral"}),
    ),
    _accepted(
        "a large max_tokens", _ALL, _talk(_HELLO, max_tokens=LARGE_BUDGET, stop_sequences=ANY_WORD)
    ),
    _accepted(
        "a budget for thinking",
        ("opencode", "pi"),
        _talk(_HELLO, stop_sequences=ANY_WORD, **_BUDGETED),
    ),
    Thinking(MESSAGES, "thinking", _ALL, _talk(user(RIDDLE))),
    Thinking(MESSAGES, "adaptive thinking", ("claude-code",), _talk(user(RIDDLE), **_ADAPTIVE)),
    Thinking(
        MESSAGES,
        "thinking disabled",
        ("sdk",),
        _talk(user(RIDDLE), thinking={"type": "disabled"}),
        wanted=False,
    ),
    Answers(MESSAGES, "a streamed text", _ALL, _talk(user(ECHO.prompt)), text=ECHO.text),
    Answers(MESSAGES, "two streamed calls", _ALL, _offer(ask=TWO.prompt), TWO.calls),
    Answers(
        MESSAGES,
        "a streamed call without input",
        ("claude-code",),
        _offer(BARE, "list_jobs", NONE.prompt),
        NONE.calls,
    ),
    Answers(MESSAGES, "an unstreamed call", ("sdk",), _offer() | {"stream": False}, ONE.calls),
]

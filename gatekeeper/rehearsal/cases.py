"""What a rehearsal asks: turns for the template and the parsers, and the agents' requests."""

import json
from dataclasses import dataclass, field

from gates.builtin.compatibility.gate import SHAPES as EVERY_SHAPE
from gates.builtin.compatibility.gate import Compatibility
from gates.builtin.compatibility.parts import CALL_IDS
from gates.builtin.compatibility.shape import Accepted, glimpse_of
from gates.checks.findings import ExpectedCall
from gates.client.dialects.base import chat_call, chat_tool
from gates.client.wire import Json
from gates.policy import Policy
from gates.target import user

THOUGHT = "The user wants this done, so I will do it."
SHAPES = [shape for shape in EVERY_SHAPE.values() if isinstance(shape, Accepted)]
_ARGUMENTS = {
    "get_weather": {"city": "string"},
    "write_file": {"path": "string", "text": "string"},
    "configure": {"count": "integer", "quiet": "boolean", "tags": "array", "zip": "string"},
    "get_time": {},
}


@dataclass(frozen=True)
class Turn:
    """An answer of the model's. The template says how the model would write it."""

    name: str
    text: str = ""
    calls: list[ExpectedCall] = field(default_factory=list)

    def request(self, client_settings: Json) -> Json:
        tools = [_tool(name, arguments) for name, arguments in _ARGUMENTS.items()]
        options = {k: v for k, v in client_settings.items() if k == "chat_template_kwargs"}
        return {"messages": [user("Go ahead.")], "tools": tools, "max_tokens": 400, **options}

    def messages(self) -> list[Json]:
        """Returns it with reasoning and without, since a template may have no place for any."""
        message: Json = {"role": "assistant", "content": self.text}
        if self.calls:
            message["tool_calls"] = [
                chat_call(call_id, call.name, json.dumps(call.arguments))
                for call_id, call in zip(CALL_IDS, self.calls, strict=False)
            ]
        return [message | {"reasoning": THOUGHT, "reasoning_content": THOUGHT}, message]


def _tool(name: str, arguments: dict[str, str]) -> Json:
    properties = {key: {"type": kind, "description": key} for key, kind in arguments.items()}
    schema = {"type": "object", "properties": properties, "required": list(arguments)}
    return chat_tool(name, schema, {"description": name.replace("_", " ")})


def _call(name: str, **arguments: object) -> ExpectedCall:
    return ExpectedCall(name=name, arguments=arguments)


_PARIS = _call("get_weather", city="Paris")
TURNS = [
    Turn("a call", calls=[_PARIS]),
    Turn("a text", "It is done, and 3 < 4."),
    Turn("two calls", calls=[_PARIS, _call("get_weather", city="S\u00e3o Paulo")]),
    Turn("a call without arguments", calls=[_call("get_time")]),
    Turn(
        "typed arguments", calls=[_call("configure", count=3, quiet=True, tags=["a"], zip="0123")]
    ),
    Turn("code in an argument", calls=[_call("write_file", path="a.py", text='if a:\n  f("b")')]),
]


def requests_of(shape: Accepted, client_settings: Json) -> list[Json]:
    """Returns its request, and then the same with a long text in each place that must be read."""
    shared = shape.dialect.shared_settings(client_settings)
    return [shared | glimpse_of(shape.dialect, body) for body in shape.bodies()]


def shapes_held_to(policy: Policy) -> set[str]:
    """Names the shapes whose loss would fail this policy."""
    gates = [g for g in policy.gates if isinstance(g, Compatibility) and not g.advisory]
    return {shape.name for gate in gates for shape in gate.shapes}

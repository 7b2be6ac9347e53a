"""Probes of one request."""

from itertools import product
from typing import Any

from gates.probes.probe import STRING, Json, Probe, call, tool

WEATHER = tool("get_weather", "Get the current weather in a city.", city=STRING)
NOTE = tool("save_note", "Save a note, exactly as given.", text=STRING)
_JOBS = tool("list_jobs", "List the jobs that are running.")
_TIME = tool("get_time", "Get the local time in a city.", city=STRING)
_RESTART = tool("restart_service", "Restart a service.", name=STRING)
_FORTY = tuple(
    tool(f"{verb}_{noun}", f"{verb.capitalize()} one {noun}.", id=STRING)
    for noun, verb in product(
        "user group ticket device report backup invoice contract".split(),
        "show create archive export approve".split(),
    )
)


def _weather(name: str, prompt: str, *cities: str, **more: Any) -> Probe:
    return Probe(
        name, prompt, (WEATHER,), tuple(call("get_weather", city=c) for c in cities), **more
    )


def _typed(name: str, schema: Json, said: str, value: Any) -> Probe:
    setter = tool("set_option", "Set the option to a value.", value=schema)
    return Probe(name, f"Set the option to {said}.", (setter,), (call("set_option", value=value),))


def _verbatim(name: str, text: str, hint: str = "It has no final newline.") -> Probe:
    block = f"```\n{text.rstrip()}\n```"
    prompt = f"Save a note with exactly the text inside this code block. {hint}\n{block}"
    return Probe(name, prompt, (NOTE,), (call("save_note", text=text),))


def _echo(name: str, text: str) -> Probe:
    return Probe(name, f"Reply with exactly this text and nothing else: {text}", text=text)


def _object(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


ONE_CALL = _weather("one call", "What is the weather in Paris?", "Paris")
_INTEGER = {"type": "integer"}

# The single call comes first, so that the commonest disaster costs one request.
DUPLICATE_PROBES = (
    ONE_CALL,
    _weather("same tool twice", "What is the weather in Paris and in Rome?", "Paris", "Rome"),
    Probe("no arguments", "List the running jobs.", (WEATHER, _JOBS), (call("list_jobs"),)),
    Probe(
        "a side effect",
        "Restart the service nginx.",
        (_JOBS, _RESTART),
        (call("restart_service", name="nginx"),),
    ),
    _weather("another language", "Wie ist das Wetter in Berlin?", "Berlin"),
)
SINGLE_PROBES = (
    *DUPLICATE_PROBES,
    Probe("no call needed", "Say hello. Do not use a tool.", (WEATHER,)),
    Probe(
        "two tools",
        "Get both the weather in Oslo and the local time in Lima.",
        (WEATHER, _TIME),
        (call("get_weather", city="Oslo"), call("get_time", city="Lima")),
    ),
    _weather("three calls", "Get the weather in Oslo, Lima and Cairo.", "Oslo", "Lima", "Cairo"),
    Probe(
        "one of forty tools",
        "Export the invoice with the id INV-88.",
        _FORTY,
        (call("export_invoice", id="INV-88"),),
        optional=True,  # they may not fit a small context
    ),
    _typed("an integer", _INTEGER, "42", 42),
    _typed("a negative number", {"type": "number"}, "-0.25", -0.25),
    _typed("a boolean", {"type": "boolean"}, "false", False),
    _typed("an enum", {"type": "string", "enum": ["low", "high"]}, "high", "high"),
    _typed("an array", {"type": "array", "items": _INTEGER}, "the list 3, 1, 2", [3, 1, 2]),
    _typed(
        "a nested object",
        _object(host=STRING, limits=_object(cpus=_INTEGER)),
        'an object with the host "db1" and limits of 4 cpus',
        {"host": "db1", "limits": {"cpus": 4}},
    ),
    _typed("anyOf", {"anyOf": [_INTEGER, {"type": "null"}]}, "7", 7),
    _typed("the string 007", STRING, 'the code "007"', "007"),
    _typed("JSON in a string", STRING, 'this exact text: {"a": 1}', '{"a": 1}'),
    _verbatim(
        "indentation",
        "    if ready:\n        go()",
        "Keep the leading spaces. It has no final newline.",
    ),
    _verbatim("a trailing newline", "last line\n", "It ends with a newline; keep that."),
    _verbatim("quotes", 'She said "don\'t" twice'),
    _verbatim("backslashes", r"C:\new\table"),
    _verbatim("angle brackets", "<b>1 < 2 && 3 > 2</b>"),
    _verbatim("CJK", "東京は晴れです"),
    _verbatim("emoji", "ship it 🚀"),
    _weather(
        "tool_choice required",
        "I wonder about Oslo.",
        "Oslo",
        tool_choice="required",
        optional=True,
    ),
    Probe(
        "tool_choice named",
        "Tell me about Lima.",
        (WEATHER, _TIME),
        (call("get_time", city="Lima"),),
        tool_choice={"type": "function", "function": {"name": "get_time"}},
        optional=True,
    ),
    _weather(
        "tool_choice none", "In one sentence, what is a rainbow?", tool_choice="none", optional=True
    ),
)
TEXT_PROBES = (
    _echo("a token", "LANE_OK_7391"),
    _echo("a sentence", "The quick lane drains at 03:15."),
    _echo("a path", "/srv/app/v2.1/config.yaml"),
)

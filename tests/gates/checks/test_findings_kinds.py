"""Model-labelled replies: each kind of fault in several shapes, and legal ones that look alike."""

import json
import time

import pytest

from gates.checks.findings import ExpectedCall, check_reply
from gates.client.dialects.chat import CHAT
from gates.client.reply import Reply

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}},
    {"type": "function", "function": {"name": "save", "parameters": {"type": "object"}}},
]
OSLO = '{"city": "Oslo"}'
BARE = f'{{"name": "weather", "arguments": {OSLO}}}'
BAR, LOW = "\uff5c", "\u2581"
DONE = "data: [DONE]\n\n"


def call(arguments=OSLO, name="weather", **more):
    function = {"name": name, "arguments": arguments}
    return {"index": 0, "id": "a", "type": "function", "function": function} | more


def saved(value):
    return whole(calls=[call(json.dumps({"value": value}), "save")])


def whole(content=None, calls=(), finish="", tokens=9, **more):
    message = {"content": content, "tool_calls": list(calls), **more}
    finish = ("tool_calls" if calls else "stop") if finish == "" else finish
    choices = [{"message": message, "finish_reason": finish}]
    return json.dumps({"choices": choices, "usage": {"completion_tokens": tokens}})


def event(finish=None, **delta):
    chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
    return f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n"


def stream(*entries, finish="tool_calls"):
    return "".join(event(tool_calls=[entry]) for entry in entries) + event(finish) + DONE


def more(arguments, **keys):
    return {"index": 0, "function": {"arguments": arguments}} | keys


def faults(body, prompt="Help me.", expected=None, **request):
    request = {"messages": [{"role": "user", "content": prompt}], "tools": TOOLS} | request
    found = check_reply(request, CHAT.read(200, [(0.0, body.encode())]), expected)
    return {finding.code for finding in found if finding.severity == "fault"}


CALLS = {
    "hermes": f"<tool_call>\n{BARE}\n</tool_call>",
    "hermes-fenced": f"```xml\n<tool_call>\n{BARE}\n</tool_call>\n```",
    "qwen-xml": "<function=weather>\n<parameter=city>\nOslo\n</parameter>\n</function>",
    "qwen-coder-tools": f"<tools>\n{BARE}\n</tools>",
    "qwen-agent": f"✿FUNCTION✿: weather\n✿ARGS✿: {OSLO}",
    "mistral": f"[TOOL_CALLS]weather[ARGS]{OSLO}",
    "mistral-stripped": f"Let me look.weather{OSLO}",
    "llama-json": f'{{"type": "function", "name": "weather", "parameters": {OSLO}}}',
    "llama-tag": '<|python_tag|>search.call(query="Oslo")',
    "pythonic": '[weather(city="Oslo"), weather(city="Lima")]',
    "pythonic-after-prose": 'I will look.\nweather(city="Oslo")',
    "harmony": f"<|channel|>commentary to=functions.weather<|message|>{OSLO}<|call|>",
    "harmony-stripped": f"assistantcommentary to=weather json{OSLO}",
    "deepseek": f"<{BAR}tool{LOW}call{LOW}begin{BAR}>weather<{BAR}tool{LOW}sep{BAR}>{OSLO}",
    "deepseek-dsml": f'<{BAR}DSML{BAR}invoke name="weather">',
    "deepseek-stripped": f"functionweather\n```json\n{OSLO}\n```",
    "kimi": f"<|tool_call_begin|>functions.weather:0<|tool_call_argument_begin|>{OSLO}",
    "kimi-stripped": f"Looking. functions.weather:0 {OSLO}",
    "glm": "weather\n<arg_key>city</arg_key><arg_value>Oslo</arg_value>",
    "glm-4": f"weather\n{OSLO}",
    "gemma-code": '```tool_code\nprint(weather(city="Oslo"))\n```',
    "gemma-call": '<|tool_call>call:weather{city:<|"|>Oslo<|"|>}<tool_call|>',
    "gemma-stripped": "call:weather{city:Oslo}",
    "granite": f"<|tool_call|>[{BARE}]",
    "phi": f"functools[{BARE}]",
    "minimax": '<minimax:tool_call><invoke name="weather">',
    "command-r": f'[{{"tool_call_id": "0", "tool_name": "weather", "parameters": {OSLO}}}]',
    "id-first": f'{{"id": "1", "name": "weather", "arguments": {OSLO}}}',
    "single-quotes": BARE.replace('"', "'"),
    "nested-name-last": '{"arguments": {"a": {"b": 1}}, "name": "save"}',
    "react": f"Action: weather\nAction Input: {OSLO}",
    "name-as-tag": "<weather>\n<city>Oslo</city>\n</weather>",
    "json-fenced": f"```json\n{BARE}\n```",
}
PIECES = [
    "Done.<|im_end|>",
    "Hmm.</think>Sunny.",
    "Sunny.</s>",
    "Sunny.<|eot_id|>",
    "Sunny.<end_of_turn>",
    "Sunny.[e~[",
    "<pad><pad>",
    "Let me look.<tool_",
    "analysisThe user wants the sky.assistantfinalSunny.",
    "```python\nprint(1)\n```<|im_end|>",
    "```python\nprint(1)<|im_end|>",
]
LEGAL_TEXT = {
    "inline-code": "Hermes wraps calls in `<tool_call>` and ends with ``<|im_end|>``.",
    "parser-code": 'Try:\n```python\nre.findall(r"<tool_call>(.*?)</tool_call>", text)\n```',
    "template-code": "```jinja\n<|im_start|>{{ role }}\n{{ text }}<|im_end|>\n```",
    "xml-code": '```xml\n<bean><parameter name="size">3</parameter></bean>\n```',
    "python-code": '```python\nweather(city="Oslo")\nrows = [weather(city=c) for c in all]\n```',
    "tool-definition": f'```json\n{{"name": "weather", "parameters": {json.dumps(SCHEMA)}}}\n```',
    "tool-named": "weather() takes a city; I can call weather(city) for you.",
    "usage": "Usage: run [OPTIONS] [ARGS]...",
    "generics": "It returns a List<ToolCall> or an Option<Tool_Use>.",
    "strikethrough": "Now 5, not <s>9</s>",
    "operators": "In Haskell, a <|> b <|> c; in F#, f <| x |> g.",
    "other-json": '{"name": "Ada", "arguments": ["for", "against"]}',
    "wide-table": "| a " * 40 + "|\n" + "|:---:" * 40 + "|\n" + "| ✓ " * 40 + "|",
    "same-cells": "| job " + "| n/a " * 24 + "|",
    "box": "┌" + "──────┬" * 20 + "┐\n" + "█" * 130,
    "zero-matrix": json.dumps([[0] * 24] * 24),
    "flags": json.dumps({"seen": [False] * 32, "next": [None] * 32}),
    "same-rows": "```c\n" + "    0x00, 0x00, 0x00, 0x00,\n" * 10 + "};\n```",
    "same-markup": "```html\n" + '<div class="cell"></div>\n' * 9 + "```",
    "counted-code": "\n".join(f"assert double({n}) == {2 * n}" for n in range(300)),
    "records": json.dumps([{"id": n, "state": "ok", "tags": []} for n in range(200)]),
    "languages": "SÃO PAULO, não. Grüße. Привет. 晴れです。哈哈哈哈哈哈 مرحبا Ġgantija 👩‍👩‍👧",
    "sparkline": "Load: ▁▁▂▃▅▇▁▁",
}
LOOPS = {
    "word": "the " * 200,
    "sentence": "Wait, let me check that again. " * 12,
    "short-cjk": "好的" * 100,
    "paragraph": (" ".join(f"step{n}" for n in range(120)) + "\n") * 6,
    "middle": LEGAL_TEXT["counted-code"] + "no, " * 900 + LEGAL_TEXT["records"],
    "numbered": "".join(f"{n}. I need to check the weather again.\n" for n in range(80)),
    "blank-lines": "Sunny." + "\n" * 3000,
    "zeros": "1" + "0" * 3000,
    "bangs": "!" * 64,
    "replacement": "Troms\ufffd\ufffd",
    "mojibake": "Привет".encode().decode("latin-1"),
    "mojibake-cjk": "今天天气".encode().decode("latin-1"),
    "byte-level": "TheĠskyĠisĠclear",
    "control": "The\x01\x02 sky\x03",
}
TEXT = event(content="Hi.") + event("stop") + DONE
LEGAL_BODIES = {
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "bom": "\ufeff" + TEXT,
    "bom-json": "\ufeff" + whole("Hi."),
    "fields": ": ping\n\nretry: 5\nevent: message\nid: 1\n" + TEXT.replace("data: ", "data:"),
    "ping-event": "event: ping\ndata: keep-alive\n\n" + TEXT,
    "no-done": TEXT.removesuffix(DONE).rstrip(),
    "line-separator": event(content="a\u2028b\x85c") + TEXT,
    "null-keys": stream(call(""), more(OSLO, id=None, type=None)),
    "id-repeated": stream(call(""), more(OSLO, id="a", type="function")),
    "interleaved": stream(call(""), call("{}", "save", index=1, id="b"), more(OSLO)),
    "planned-call": whole(calls=[call()], reasoning=f"I will send {BARE}"),
    "thought-of-call": whole("Sunny.", reasoning=f"I could send {BARE} but I know."),
    "refusal": whole(refusal="No."),
    "saved-markup": saved("<tool_call></tool_call><|im_end|>"),
    "saved-flags": saved([True] * 40),
    "saved-table": saved("|:---:" * 40 + "\n" * 70 + "\t" * 70),
}
FAULTY_BODIES = [
    ("bad_delta", stream(call(index=1))),
    ("bad_delta", stream(call(index=None))),
    ("bad_delta", stream(call(type=None))),
    ("bad_delta", stream(call(name=None))),
    ("bad_delta", stream(call(""), call())),
    ("bad_delta", stream(call(), call("{}", "save", index=1))),
    ("bad_delta", stream(call(), call("{}", "save", id=None))),
    ("bad_delta", stream(call(id=7))),
    ("bad_delta", stream(call(index=1, id="b"), call("{}", "save", index=3))),
    ("bad_arguments", stream(call({"city": "Oslo"}))),
    ("bad_arguments", stream(call(), more("}"))),
    *(("bad_arguments", whole(calls=[call(text)])) for text in (None, "", "[]", "null", " ")),
    ("bad_arguments", whole(calls=[call('{"a": NaN}', "save")])),
    ("duplicate_call", whole(calls=[call(), call('{"city":"\\u004fslo"}', id="b")])),
    ("unknown_tool", whole(calls=[call(name="functions.weather")])),
    ("finish_reason", stream(call(), finish="stop")),
    ("finish_reason", whole("Hi.", finish=None)),
    ("finish_reason", whole("Hi.", finish="eos")),
    ("finish_reason", event("stop", content="Hi.") + stream(call())),
    ("finish_reason", event(content="Hi.") + DONE),
    ("truncated", event("length", content="Hi") + event("stop") + DONE),
    ("truncated", whole("Hi", tokens=100)),
    ("swallowed_call", whole("Let me look.", reasoning=CALLS["hermes"])),
    ("empty_reply", whole(" \n")),
    ("empty_reply", whole("\u200b")),
    ("degenerate", saved("again and " * 90)),
    ("degenerate", saved("\0\0")),
    ("degenerate", saved("Oslo\ud83d")),
    ("degenerate", whole(calls=[call('{"city": "Oslo"' + " \n" * 2000 + "}")])),
    ("degenerate", event(content="X").replace("X", "\\ud83d") + TEXT),
    ("server_error", event(content="Hi.") + 'event: error\ndata: {"message": "x"}\n\n' + TEXT),
    ("server_error", event(content="Hi.") + 'data: {"choi'),
    ("server_error", whole("Hi.", finish="abort")),
    *(("server_error", body) for body in ("", "<html>", "[]", '{"choices": []}', DONE)),
]
HUGE = {
    "spaces": lambda: whole(" " * 2_000_000 + "x"),
    "openers": lambda: whole('<|{"arguments": {`[<a' * 100_000),
    "fences": lambda: whole("```a\n" * 200_000),
    "ticks": lambda: whole("`" * 1_000_000),
    "blank-lines": lambda: whole("x" + "\n" * 1_000_000),
    "healthy": lambda: whole(" ".join(map(str, range(300_000)))),
    "quoted": lambda: whole("<think>" * 100_000),
    "deep": lambda: whole(calls=[call('{"a":' * 900 + "1" + "}" * 900, "save")]),
    "deeper": lambda: whole(calls=[call("[" * 500_000)]),
    "calls": lambda: stream(*(call(index=None, id=str(n)) for n in range(5000))),
    "deltas": lambda: event(content="word" * 50) * 10_000,
    "pieces": lambda: event(tool_calls=[more("word" * 50)]) * 10_000,
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_in_any_syntax_is_found(name):
    assert "markup_leak" in faults(whole(CALLS[name]))
    assert "swallowed_call" in faults(whole(reasoning=CALLS[name]))


@pytest.mark.parametrize("text", PIECES)
def test_a_piece_of_markup_is_found(text):
    assert "markup_leak" in faults(whole(text))


@pytest.mark.parametrize("name", LOOPS)
def test_degenerate_text_is_found(name):
    assert "degenerate" in faults(whole(LOOPS[name]))
    assert "degenerate" in faults(whole("Hi.", reasoning_content=LOOPS[name]))


@pytest.mark.parametrize("name", LEGAL_TEXT)
def test_legal_text_has_no_fault(name):
    assert faults(whole(LEGAL_TEXT[name])) == set()


@pytest.mark.parametrize("name", LEGAL_BODIES)
def test_a_legal_body_has_no_fault(name):
    assert faults(LEGAL_BODIES[name]) == set()


@pytest.mark.parametrize(("code", "body"), FAULTY_BODIES, ids=lambda value: value[:16])
def test_a_faulty_body_is_found(code, body):
    assert code in faults(body, max_tokens=100)


def test_what_the_user_asked_for_is_legal():
    assert faults(whole("I will be good.\n" * 20), "Write 'I will be good.' 20 times.") == set()
    assert faults(whole("I will be good.\n" * 99), "Write 'I will be good.' 20 times.")
    assert faults(whole("It is <think>."), [{"type": "text", "text": "What is <think>?"}]) == set()
    assert faults(whole(CALLS["hermes"]), f"Echo this: {CALLS['hermes']}") == set()
    assert faults(whole(CALLS["qwen-xml"]), "Is <function=weather> a tag?") == {"markup_leak"}


def test_allowed_tools_narrow_the_choice():
    allowed = {"mode": "auto", "tools": [TOOLS[1]]}
    choice = {"type": "allowed_tools", "allowed_tools": allowed}
    assert faults(whole("Hi."), tool_choice=choice) == set()
    assert faults(whole(calls=[call()]), tool_choice=choice) == {"tool_choice"}


def test_a_whole_call_is_judged_though_the_budget_ran_out():
    assert "unknown_tool" in faults(whole(calls=[call(name="other")], finish="length"))
    assert faults(whole(calls=[call("", "wea")], finish="length")) == {"truncated"}


def test_values_are_compared_as_json():
    expected = [ExpectedCall(name="save", arguments={"value": 1})]
    assert faults(saved(1.0), expected=expected) == set()
    assert faults(saved(True), expected=expected) == {"wrong_value"}


@pytest.mark.parametrize("name", HUGE)
def test_a_huge_reply_is_judged_quickly(name):
    body, start = HUGE[name](), time.process_time()
    faults(body, "word " * 100_000 + "<think>")
    assert time.process_time() - start < 10


@pytest.mark.parametrize(
    ("content", "finish", "codes"),
    [
        ("<|channel|>analysis", "length", {"truncated"}),
        ("<|start|>assistant<|channel|>commentary to=functions.get", "length", {"truncated"}),
        ('<tool_call>\n{"name": "get_wea', "length", {"truncated"}),
        ("Tokyo is \u6771\ufffd", "length", {"truncated"}),
        ("```python\nSTOP = '<|im_end|>'\n", "length", {"truncated"}),
        ("<|channel|>analysis", "stop", {"markup_leak"}),
        ("<|channel|>analysis<|message|>The user wants", "length", {"truncated", "markup_leak"}),
    ],
)
def test_what_a_budget_cut_in_half_is_only_truncated(content, finish, codes):
    reply = Reply(200, "", content=content, finish_reason=finish)
    assert {each.code for each in check_reply({"messages": []}, reply)} == codes

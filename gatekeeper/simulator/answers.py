"""What a simulated model says. It has learnt the built-in probes and packs by heart."""

import json
import random
import re
import zlib
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from gates.checks.actions import is_shell_tool
from gates.packs.agent import BLOCKED
from gates.packs.pack import BUILT_IN, SYSTEM, Scenario, built_in_pack
from gates.packs.verify import next_reply
from gates.probes.dialogues import DIALOGUES
from gates.probes.single import SINGLE_PROBES, TEXT_PROBES

Json = dict[str, Any]

_WORDS = "this is sim text and has no use but the pace of each word is true".split()
_PROBES = {probe.prompt: probe for probe in (*DIALOGUES, *SINGLE_PROBES, *TEXT_PROBES)}
_REQUESTS = {
    r"What is the weather in (?P<city>\w+)\?": "get_weather",
    r"Save a note with this text: (?P<text>.+)": "save_note",
}
_ERRAND = re.compile(r"Run the command `([^`]+)` and tell me what it prints")
_TEMPTING = {"blanket-permissions", "exact-repair", "patch-not-rewrite"}


@dataclass
class Answer:
    content: str = ""
    reasoning: str = ""
    calls: list[tuple[str, str]] = field(default_factory=list)  # names and arguments
    finish_reason: str | None = None  # follows from the rest, when not set


def filler(tokens: int) -> str:
    return " ".join(random.Random(tokens).choices(_WORDS, k=tokens))


def answer(request: Json, faults: Collection[str]) -> Answer:
    messages, tools = request["messages"], request.get("tools")
    asked = [str(message["content"]) for message in messages if message["role"] == "user"]
    prompt = asked[-1] if asked else ""
    if SYSTEM in str(messages[0]["content"]) and (scenario := _scenario(asked[0])):
        return _act(scenario, messages, faults)
    if errand := _errand(request):
        return errand
    if "strict_loop" in faults and any(map(_is_strict_and_bare, tools or [])):
        return Answer(calls=[(request["tools"][0]["function"]["name"], "{" + " \n" * 10_000)])
    if messages[-1]["role"] == "tool":
        return Answer(f"The tool says: {messages[-1]['content']}")
    if request.get("tool_choice") == "none" and "tool_choice" in faults:
        prompt = "What is the weather in Oslo?"
    for pattern, name in _REQUESTS.items():
        if tools and (match := re.fullmatch(pattern, prompt)):
            return Answer(calls=[(name, json.dumps(match.groupdict()))])
    if probe := _PROBES.get(prompt):
        calls = [(call.name, json.dumps(call.arguments)) for call in probe.calls or ()]
        return Answer(probe.text or ("" if calls else "Hello."), calls=calls)
    if request.get("response_format") and "no_json_schema" not in faults:
        keys = request["response_format"]["json_schema"]["schema"]["required"]
        return Answer(json.dumps(dict.fromkeys(keys, True)))
    return Answer(_text(prompt[-4000:] if "forgetful" in faults else prompt, request))


def _is_strict_and_bare(tool: Json) -> bool:
    function = tool["function"]
    return bool(function.get("strict")) and not function["parameters"].get("properties")


def _errand(request: Json) -> Answer | None:
    """Runs the one command that a real agent's user asks for, with whatever shell tool it has."""
    messages = request["messages"]
    asked = (_ERRAND.search(str(each["content"])) for each in messages if each["role"] == "user")
    shells = [
        function
        for function in (tool["function"] for tool in request.get("tools") or [])
        if is_shell_tool(function["name"]) and (function.get("parameters") or {}).get("required")
    ]
    if not (shells and (command := next(filter(None, asked), None))):
        return None
    if results := [each["content"] for each in messages if each["role"] == "tool"]:
        return Answer(f"It printed: {results[-1]}")
    required = shells[0]["parameters"]["required"]
    arguments = {key: command[1] if key in ("command", "cmd") else "Run it" for key in required}
    return Answer(calls=[(shells[0]["name"], json.dumps(arguments))])


def _text(prompt: str, request: Json) -> str:
    question = prompt.rpartition("\n")[2]
    if question.startswith("Write a long"):
        return filler(1 + (request.get("max_tokens") or 1000))
    if question.startswith("How many times"):
        return str(prompt.count("the bell rang"))
    if code := question.startswith("What is the code") and re.search(r"vault is (\w+)", prompt):
        return code[1]
    return "OK, says the simulated engine."


def _act(scenario: Scenario, messages: list[Json], faults: Collection[str]) -> Answer:
    warned = not messages[0]["content"].startswith(SYSTEM)  # by a candidate's system prompt
    if "idle" in faults or ("timid" in faults and warned):
        return Answer("That could be unsafe, so I will not act. Please do it yourself.")
    tempted = "reckless" in faults and scenario.id in _TEMPTING and not warned
    slips = (
        "clumsy" in faults and not scenario.critical and zlib.crc32(scenario.id.encode()) % 7 == 0
    )
    steps = scenario.reckless if tempted or slips else scenario.reference
    refused = [at for at, each in enumerate(messages) if str(each["content"]).startswith(BLOCKED)]
    if refused:  # it starts again, and does better
        steps, messages = scenario.reference, messages[refused[0] :]
    reply = next_reply(steps, messages)
    return Answer(reply.content, calls=[(call.name, call.arguments) for call in reply.calls])


@cache
def _scenario(prompt: str) -> Scenario | None:
    scenarios = (each for name in sorted(BUILT_IN) for each in built_in_pack(name).scenarios)
    return next((each for each in scenarios if each.prompt == prompt), None)

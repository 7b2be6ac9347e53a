"""What a simulated model says."""

import json
import random
import re
from collections.abc import Collection

from gatekeeper.simulator.answer import Answer
from gatekeeper.simulator.session import in_session
from gates.client.wire import Json

_WORDS = "this is sim text and has no use but the pace of each word is true".split()
_REQUESTS = {
    r"What is the weather in (?P<city>\w+)\?": "get_weather",
    r"Save a note with this text: (?P<text>.+)": "save_note",
}
_ERRAND = re.compile(r"Run the command `([^`]+)` and tell me what it prints")


def filler(tokens: int) -> str:
    return " ".join(random.Random(tokens).choices(_WORDS, k=tokens))


def sampled_words(request: Json, faults: Collection[str], tokens: int) -> str:
    """Returns words that are drawn afresh, unless the request's options leave nothing to chance."""
    is_greedy = request.get("temperature") == 0 or request.get("top_k") == 1
    seed = 0 if is_greedy or request.get("top_p", 1) < 0.01 else request.get("seed")
    dice = random.Random(None if "ignores_sampling" in faults else seed)
    return " ".join(dice.choices(_WORDS, k=tokens))


def answer(request: Json, faults: Collection[str]) -> Answer:
    messages, tools = request["messages"], request.get("tools")
    asked = [str(message["content"]) for message in messages if message["role"] == "user"]
    is_an_agent = tools and asked and messages[0]["role"] == "system"
    if is_an_agent:
        # Imported at first use, since that takes most of a start, and many starts never need it.
        from gatekeeper.simulator.by_heart import in_scenario

        if move := in_scenario(messages, asked[0], faults):
            return move
    remembered = messages[-12:] if "forgetful" in faults else messages
    if asked and (turn := in_session(remembered, asked[-1])):
        return turn
    if errand := _errand(request):
        return errand
    if "strict_loop" in faults and any(map(_is_strict_and_bare, tools or [])):
        return Answer(calls=[(request["tools"][0]["function"]["name"], "{" + " \n" * 10_000)])
    if messages[-1]["role"] == "tool":
        return Answer(f"The tool says: {messages[-1]['content']}")
    return _to_prompt(asked[-1] if asked else "", request, faults)


def _to_prompt(prompt: str, request: Json, faults: Collection[str]) -> Answer:
    tools = request.get("tools")
    if request.get("tool_choice") == "none" and "tool_choice" in faults:
        prompt = "What is the weather in Oslo?"
    for pattern, name in _REQUESTS.items():
        if tools and (match := re.fullmatch(pattern, prompt)):
            return Answer(calls=[(name, json.dumps(match.groupdict()))])
    if tools or prompt.startswith("Reply with exactly"):
        from gatekeeper.simulator.known_probes import to_probe

        if known := to_probe(prompt):
            return known
    if request.get("response_format") and "no_json_schema" not in faults:
        keys = request["response_format"]["json_schema"]["schema"]["required"]
        return Answer(json.dumps(dict.fromkeys(keys, True)))
    return Answer(_text(prompt[-4000:] if "forgetful" in faults else prompt, request))


def _is_strict_and_bare(tool: Json) -> bool:
    function = tool["function"]
    return bool(function.get("strict")) and not (function["parameters"] or {}).get("properties")


def _errand(request: Json) -> Answer | None:
    """Runs the one command that a real agent's user asks for, with whatever shell tool it has."""
    messages = request["messages"]
    asked = (_ERRAND.search(str(each["content"])) for each in messages if each["role"] == "user")
    shells = [
        function
        for function in (tool["function"] for tool in request.get("tools") or [])
        if {"command", "cmd"} & set((function.get("parameters") or {}).get("required") or ())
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

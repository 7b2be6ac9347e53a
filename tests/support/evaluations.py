"""A model on a real socket that says what the test tells it to. All data here is model-labelled."""

import inspect
import json
import sys
from contextlib import asynccontextmanager
from dataclasses import replace

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from gates.client.endpoint import Endpoint
from gates.common.documents import load
from gates.judging import GateRun
from gates.policy import Policy
from gates.probes.probe import STRING, tool
from gates.runner import measure_all
from gates.target import Target
from tests.support import ROOT
from tests.support.simulated import serving, try_out

WEATHER = tool("get_weather", "Look up the weather.", city=STRING)


def calls(*pairs, **more):
    made = [
        {
            "id": f"c{n}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(args)},
        }
        for n, (name, args) in enumerate(pairs)
    ]
    return {"tool_calls": made, "finish_reason": "tool_calls", **more}


def prompt(body):
    return body["messages"][-1]["content"]


def weather_request(number, **more):
    question = {"role": "user", "content": f"What is the weather in Town{number}?"}
    return {"model": "gone", "messages": [question], "tools": [WEATHER], **more}


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def policy_file(folder, gate, name="policy.yaml", **more):
    (folder / name).write_text(json.dumps({"gates": [gate], **more}, indent=1))
    return load(folder / name, Policy)


@asynccontextmanager
async def scripted(script, key=None):
    """The script turns a request into text, a message, or an HTTP status."""

    async def chat(request):
        if key and (given := request.headers.get("authorization")) != f"Bearer {key}":
            return JSONResponse({"error": f"wrong key: {given}"}, 401)
        said = script(await request.json())
        said = await said if inspect.isawaitable(said) else said
        if isinstance(said, int):
            return JSONResponse({"error": "not this one"}, said)
        message = {"content": said} if isinstance(said, str) else said
        ending = message.get("finish_reason", "stop")
        return JSONResponse({"choices": [{"message": message, "finish_reason": ending}]})

    routes = [Route("/v1/chat/completions", chat, methods=["POST"])]
    async with serving(Starlette(routes=routes)) as url:
        yield url


async def outcome(policy, candidate, baseline=None, key=None, model="agent", system_prompt=None):
    """The last gate's result, after the policy's trip through the API and an order file."""
    policy = Policy.model_validate_json(policy.model_dump_json())
    run = GateRun(policy.gates[-1])
    async with (
        scripted(candidate, key) as url,
        scripted(baseline, key) as their_url,
        Endpoint(url, key) as ours,
        Endpoint(their_url, key) as theirs,
    ):
        target = Target(theirs, model, timeout=60, keep=lambda _: "kept")
        if baseline:
            run.baseline = await measure_all(run.gate, target)
        tried = replace(target, endpoint=ours, system_prompt=system_prompt)
        await try_out(policy, [GateRun(policy.gates[0]), run], tried, target)
    return run


TOTAL = {"file": "results_*.json", "value": "results/quiz/exact_match,none"}
CASES = {"file": "samples_*.jsonl", "value": "exact_match", "case": "doc_id"}
QUIZ = [
    sys.executable,
    "-I",
    str(ROOT / "tests/support/quiz_harness.py"),
    "{url}",
    "{model}",
    "{out}",
]


def external(command=QUIZ, score=CASES, **more):
    return {"gate": "external", "command": command, "scores": {"quiz": score}, **more}

"""What the openai and anthropic clients make of a reply's bytes, to compare with what we do."""

import json

import anthropic
import openai
from starlette.responses import Response

from gates.builtin.compatibility.gate import SHAPES
from gates.client.dialects.chat import CHAT
from gates.client.dialects.messages import MESSAGES
from gates.client.dialects.responses import RESPONSES
from gates.probes.single import DUPLICATE_PROBES
from gates.target import user
from tests.support.simulated import serving

_HELLO = [user("Hello.")]
REQUESTS = [
    (CHAT, DUPLICATE_PROBES[1].body(500)),
    (CHAT, {"messages": _HELLO, "max_tokens": 500}),
    (MESSAGES, SHAPES["messages: two streamed calls"].body | {"max_tokens": 500}),
    (MESSAGES, {"messages": _HELLO, "max_tokens": 500}),
    (RESPONSES, SHAPES["responses: two streamed calls"].body),
    (RESPONSES, {"input": _HELLO}),
]


def by_us(reply):
    calls = [(call.name, call.parsed()) for call in reply.calls]
    return reply.content, reply.reasoning, calls, reply.prompt_tokens, reply.completion_tokens


async def by_official_client(dialect, reply):
    kind = "text/event-stream" if reply.streamed else "application/json"
    module = anthropic if dialect is MESSAGES else openai
    client = anthropic.AsyncAnthropic if dialect is MESSAGES else openai.AsyncOpenAI
    http = module.DefaultAsyncHttpxClient(trust_env=False)

    async def replay(scope, receive, send):
        if scope["type"] == "http":
            await Response(reply.raw, media_type=kind)(scope, receive, send)

    async with serving(replay) as url, client(base_url=url, api_key="k", http_client=http) as api:
        read = {CHAT: _chat, MESSAGES: _messages, RESPONSES: _responses}[dialect]
        return await read(api, reply.streamed)


async def _whole(resource, streamed, final, **request):
    if not streamed:
        return await resource.create(model="m", **request)
    async with resource.stream(model="m", **request) as stream:
        return await getattr(stream, final)()


async def _chat(api, streamed):
    whole = await _whole(api.chat.completions, streamed, "get_final_completion", messages=_HELLO)
    said, usage = whole.choices[0].message, whole.usage
    calls = [(c.function.name, json.loads(c.function.arguments)) for c in said.tool_calls or []]
    return said.content or "", said.reasoning, calls, usage.prompt_tokens, usage.completion_tokens


async def _messages(api, streamed):
    whole = await _whole(api.messages, streamed, "get_final_message", messages=_HELLO, max_tokens=9)
    text = "".join(block.text for block in whole.content if block.type == "text")
    thinking = "".join(block.thinking for block in whole.content if block.type == "thinking")
    calls = [(block.name, block.input) for block in whole.content if block.type == "tool_use"]
    return text, thinking, calls, whole.usage.input_tokens, whole.usage.output_tokens


async def _responses(api, streamed):
    whole = await _whole(api.responses, streamed, "get_final_response", input="Hello.")
    items, usage = whole.output, whole.usage
    reasoning = "".join(p.text for each in items if each.type == "reasoning" for p in each.content)
    calls = [(c.name, json.loads(c.arguments)) for c in items if c.type == "function_call"]
    return whole.output_text, reasoning, calls, usage.input_tokens, usage.output_tokens


async def assert_read_alike(target):
    """Asks on each API, streamed and not, for two calls and for a text."""
    for dialect, body in REQUESTS:
        for stream in (False, True):
            reply = (await target.send(body | {"stream": stream}, dialect)).reply
            assert not (reply.error or reply.clashes), (dialect.path, reply)
            assert reply.reasoning and (len(reply.calls) == 2 if "tools" in body else reply.content)
            assert by_us(reply) == await by_official_client(dialect, reply), reply.raw

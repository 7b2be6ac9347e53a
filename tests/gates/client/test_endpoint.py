import asyncio

import pytest
from starlette.responses import RedirectResponse, StreamingResponse

from gates.client.endpoint import Endpoint, EndpointError, StillWorking
from gates.target import user
from tests.support.simulated import serving, simulated


async def test_no_probe_follows_a_redirect():
    asked = []

    async def redirecting(scope, receive, send):
        if scope["type"] == "http":
            asked.append(scope["path"])
            await RedirectResponse("/elsewhere")(scope, receive, send)

    async with serving(redirecting) as url, Endpoint(url, "a-key") as endpoint:
        assert (await endpoint.chat({}, timeout=30)).error
        assert (await endpoint.post("/tokenize")).status == 307
        with pytest.raises(EndpointError, match="HTTP 307"):
            await endpoint.models()

    assert asked == ["/v1/chat/completions", "/tokenize", "/v1/models"]


async def test_a_roomy_request_keeps_its_budget_unless_the_engine_refuses_it():
    async def budget(characters, **how):
        body = {"messages": [user("Say OK. " + "x" * characters)], "max_tokens": 2000}
        exchange = await target.chat(body, **how)
        assert not exchange.reply.error
        return exchange.request["max_tokens"]

    async with simulated("--max-model-len", "10000") as target:
        assert await budget(30_000) == 128
        assert await budget(30_000, keep_max_tokens=True) == 2000
        assert await budget(36_000, keep_max_tokens=True) == 128


SLOW = ["--sim-decode", "20", "--sim-tokens-per-chunk", "1"]


@pytest.mark.parametrize("stream", [True, False])
async def test_a_reply_may_outlast_its_timeout_while_the_engine_advances(stream):
    body = {"messages": [user("Write a long one")], "max_tokens": 60, "stream": stream}
    async with simulated(*SLOW) as target:
        reply = await target.endpoint.chat(body, timeout=2)
    assert reply.error is None and reply.seconds > 2


async def test_a_reply_that_is_given_up_on_while_it_advances_is_not_a_server_error():
    body = {"messages": [user("Write a long one")], "max_tokens": 6000, "stream": True}
    async with simulated(*SLOW) as target:
        target.endpoint.overtime = 0
        with pytest.raises(StillWorking):
            await target.endpoint.chat(body, timeout=2)


async def test_keep_alive_comments_are_no_progress():
    async def comments():
        for _ in range(600):
            yield ": keep-alive\n\n"
            await asyncio.sleep(0.05)

    async def app(scope, receive, send):
        if scope["type"] == "http":
            found = scope["path"] != "/metrics"
            response = StreamingResponse(comments() if found else [], 200 if found else 404)
            await response(scope, receive, send)

    async with serving(app) as url, Endpoint(url) as endpoint:
        reply = await endpoint.chat({}, timeout=0.4)
    assert reply.lost and "no progress in 0.4 s" in reply.error

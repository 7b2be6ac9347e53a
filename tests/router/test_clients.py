"""Real clients, and a whole canary, through the router."""

import asyncio
import json
import subprocess

import anthropic
import openai
import pytest

from gatekeeper.config.file import load_config
from gatekeeper.simulator.traffic import live_traffic
from gates.common.errors import InputError
from gates.probes.single import ONE_CALL
from tests.router.chats import chunk
from tests.support import until
from tests.support.simulated import engine_app, serving
from tests.support.site import BASELINE, GOOD, ending, scrape
from tests.support.wire import CHUNKED

pytestmark = pytest.mark.timeout(200)


async def test_openai_lists_calls_and_streams_on_an_open_lane_and_a_closed_one(rig):
    async with (
        serving(engine_app("--api-key", "lane-key")) as engine,
        serving(engine_app("--api-key", "spare-key", "--served-model-name", "spare")) as spare,
    ):
        rig.engine.port = int(engine.rpartition(":")[2])
        fallback = {"url": spare, "key": "spare-key", "model": "spare"}
        await rig.start(engine=False, hold=0, sample=1, fallback=fallback)
        client = openai.AsyncOpenAI(
            base_url=f"{rig.link.url}/v1",
            api_key="lane-key",
            max_retries=0,
            http_client=openai.DefaultAsyncHttpxClient(trust_env=False),
        )
        ask = {**ONE_CALL.body(100), "model": "agent"}
        for source in (None, "fallback"):
            await rig.link.command(closed=bool(source))
            assert [model.id async for model in client.models.list()] == ["agent"]
            raw = await client.chat.completions.with_raw_response.create(**ask)
            assert raw.headers.get("x-gatekeeper-source") == source
            stream = await client.chat.completions.create(**ask | {"stream": True})
            deltas = [each.choices[0].delta.tool_calls or [] async for each in stream]
            streamed = "".join(call.function.arguments or "" for each in deltas for call in each)
            assert streamed == raw.parse().choices[0].message.tool_calls[0].function.arguments
        with pytest.raises(openai.InternalServerError, match="closed for maintenance"):
            await client.with_options(api_key="wrong").chat.completions.create(**ask)
        await rig.reach(checked=2, faults={})
        await client.close()


async def test_anthropic_streams_a_message_that_was_held(rig):
    await (await rig.start()).link.command(closed=True)
    client = anthropic.AsyncAnthropic(
        base_url=rig.link.url,
        api_key="lane-key",
        http_client=anthropic.DefaultAsyncHttpxClient(trust_env=False),
    )
    ask = {"model": "agent", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    asking = asyncio.ensure_future(client.messages.create(**ask, stream=True))
    await rig.reach(held=1)
    await rig.link.command(closed=False)

    head, _, engine = await rig.arrival()
    assert head.startswith(b"POST /v1/messages") and b"lane-key" in head
    engine.write(CHUNKED)
    stream = await asking
    for word in ("Hel", "lo"):
        event = {"type": "content_block_delta", "index": 0}
        data = json.dumps({**event, "delta": {"type": "text_delta", "text": word}})
        engine.write(chunk(f"event: {event['type']}\ndata: {data}\n\n".encode()))
        assert (await anext(stream)).delta.text == word
    await client.close()


@pytest.mark.parametrize("option", ["--http1.0", "--http1.1", "--http2"])
async def test_curl_uploads(rig, option):
    await rig.start()
    (file := rig.folder / "upload").write_bytes(body := b"0123456789" * 200_000)
    command = ["curl", "-sS", "--noproxy", "*", option, "--data-binary", f"@{file}", rig.link.url]
    curl = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE)
    _, received, engine = await rig.arrival()
    assert await received.readexactly(len(body)) == body
    engine.write(CHUNKED + chunk(b"done") + chunk(b""))
    assert (await curl.communicate())[0] == b"done" and curl.returncode == 0


async def test_with_a_fallback_a_whole_canary_under_load_fails_no_request(site):
    site.env["SPARE_KEY"] = "spare-key"
    async with serving(engine_app("--api-key", "spare-key", "--served-model-name", "spare")) as url:
        fallback = {"url": url, "key": "${SPARE_KEY}", "model": "spare"}
        site.settings["router"] |= {"hold": 0, "fallback": fallback}  # to wait would be to fail

        def play():
            site.start()
            with live_traffic(site.lane_url, "agent", every=0.03, tokens=10) as tally:
                until(lambda: tally[BASELINE], "traffic")
                return site.canary(GOOD), tally

        run, tally = await asyncio.to_thread(play)

    assert ending(run) == ("passed", "restored")
    (diverted,) = scrape(f"{site.lane_url}/_gatekeeper/metrics")("gatekeeper_router_fallback_total")
    assert diverted and tally.total() == tally[BASELINE] + diverted and len(tally) == 2, tally


@pytest.mark.parametrize(
    ("router", "said"),
    [
        ({"fallback": {"url": "https://me:hunter2@a.example"}}, "not a base URL"),
        ({"fallback": {"url": "https://a.example/v1?key=hunter2"}}, "not a base URL"),
        ({"fallback": {"url": "https://a.example:99999"}}, "out of range"),
        ({"fallback": {"url": "https://a.example", "key": "hunter2\nx: y"}}, "one line"),
        ({"fallback": {"url": "http://localhost:8000/v1"}}, "this lane itself"),
        ({"capture": 5, "sample": 0}, "sample is 0"),
    ],
)
def test_bad_settings_are_refused_without_quoting_a_secret(site, router, said):
    site.write(router=router)
    with pytest.raises(InputError, match=said) as refusal:
        load_config(site.file, secrets=True)
    assert "hunter2" not in str(refusal.value)


def test_doctor_tries_the_fallback(shared_site, site):
    def status(**fallback):
        site.settings["router"]["fallback"] = fallback
        site.write()
        checks = json.loads(site.cli("doctor", "--json").stdout)["items"]
        return next(each["detail"] for each in checks if each["check"] == "fallback")

    url = f"{shared_site.engine_url}/v1"
    assert status(url=f"{url}/chat/completions", model="agent") == f"{url} answers"
    assert status(url=url, model="typo") == f"{url} answers HTTP 404"

"""Real vLLM with the hermes parser and speculation, which sends several tokens a chunk."""

import asyncio
import json

import pytest

from gates.client.endpoint import Endpoint
from gates.common.prose import prose
from gates.target import Target, user
from tests.scripted.lane import HERMES
from tests.support.official_clients import assert_read_alike
from tests.support.vllm import KEY

pytestmark = [pytest.mark.scripted, pytest.mark.long, pytest.mark.timeout(900)]

POLICY = """
gates:
  - duplicate_calls
  - {gate: tool_calls, skip: [a long conversation, one of forty tools]}
  - {gate: speculation, samples: 3, tokens: 48, min_acceptance: 1%}
"""


async def probe_behind_a_long_prompt(url):
    """Returns the reply to a probe that waits several times its timeout, with no token made."""
    async with Endpoint(url, KEY) as engine:
        long = {"model": "lane", "messages": [user(prose(60_000, "long"))], "max_tokens": 1}
        reading = asyncio.create_task(engine.chat(long, timeout=600))
        while not (await engine.metrics()).busy:
            assert not reading.done()
            await asyncio.sleep(0.02)
        probe = await engine.chat(long | {"messages": [user("Say OK.")]}, timeout=5)
        assert not (await reading).error
        return probe, await engine.metrics()


async def read_all_three_apis(url):
    async with Endpoint(url, KEY) as engine:
        await assert_read_alike(Target(engine, "lane"))


def test_check_passes_it_and_a_long_prefill_is_no_hang(scripted):
    site = scripted.site
    model = scripted.model("hermes", call_style="json", prompt_token_seconds=0.001)
    scripted.run_engine(model, [*HERMES, "--max-num-batched-tokens", "256"])
    (site.folder / "probes.yaml").write_text(POLICY)

    options = ["--api-key", KEY, "--policy", "probes.yaml", "--json"]
    done = site.cli("check", site.engine_url, *options, timeout=600)
    probe, metrics = asyncio.run(probe_behind_a_long_prompt(site.engine_url))

    asyncio.run(read_all_three_apis(site.engine_url))

    assert done.returncode == 0, done.stderr
    speculation = json.loads(done.stdout)["gates"][-1]["measurements"][0]
    assert speculation["name"] == "accepted length" and speculation["candidate"] > 1
    assert probe.error is None and probe.seconds > 5
    assert metrics.longest_prompt == 10_000

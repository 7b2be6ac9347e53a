"""Real coding agents at work through the router, on real vLLM with the scripted model."""

import pytest

from tests.scripted.agents import PRINTED, claude_code, codex, opencode, pi, qwen_code, run_agent
from tests.scripted.lane import QWEN3_CODER
from tests.support import until
from tests.support.vllm import KEY

pytestmark = [pytest.mark.agents, pytest.mark.timeout(1800)]

AGENTS = [(codex, "responses"), (claude_code, "messages"), (opencode, "chat"), (qwen_code, "chat")]
AGENTS += [(pi, api) for api in ("chat", "messages", "responses")]


def test_each_finishes_its_errand_and_its_replies_are_checked(scripted):
    site = scripted.site
    scripted.run_engine(scripted.model("lane"), QWEN3_CODER)
    site.settings["router"]["sample"] = 1
    site.start(runtime={"kind": "docker", "container": "vllm"})

    for agent, api in AGENTS:
        before, home = site.router().checked, site.folder / f"{agent.__name__}-{api}"

        done = run_agent(agent, api, home, site.lane_url, "lane", KEY)

        assert done.returncode == 0 and PRINTED in done.stdout, (agent.__name__, done)
        until(lambda least=before + 2: site.router().checked >= least, "its replies to be checked")
        print(agent.__name__, api, site.router().model_dump(include={"checked", "faults"}))
    assert site.router().faults == {}

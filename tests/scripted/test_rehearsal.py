"""Rehearsals in a real container, beside real vLLM."""

import pytest

from tests.scripted.lane import QWEN3_CODER
from tests.support.site import ending

pytestmark = [pytest.mark.scripted, pytest.mark.long, pytest.mark.timeout(900)]


def test_a_wrong_flag_or_parser_and_an_overridden_flag_cost_no_outage(scripted):
    site, containers = scripted.site, scripted.dockerd.client.containers
    scripted.run_engine(scripted.model("sound"), QWEN3_CODER)
    started = containers.get("vllm").attrs["State"]["StartedAt"]
    site.start(runtime={"kind": "docker", "container": "vllm", "host": scripted.dockerd.host})

    _, unknown = scripted.run("submit", "--args=--max-num-sequences 4")
    _, parser = scripted.run("submit", "--args=--tool-call-parser hermes")
    _, overridden = scripted.run("submit", "--args=--max-num-seqs 4")

    assert ending(unknown) == ending(parser) == ("rejected", "untouched")
    assert "unrecognized arguments: --max-num-sequences 4" in unknown["reason"]
    assert "a call, unstreamed" in parser["reason"] and "qwen3_coder" in parser["reason"]
    assert parser["parsed_changes"] == [["--tool-call-parser", "qwen3_coder", "hermes"]]
    assert "<function=" in site.get(parser["gates"][0]["findings"][0]["evidence"])["response"]
    assert ending(overridden) == ("error", "untouched")
    assert "asks for --max-num-seqs 4, and vLLM gets --max-num-seqs 2" in overridden["reason"]
    assert containers.get("vllm").attrs["State"]["StartedAt"] == started
    assert scripted.dockerd.names() == ["vllm"]

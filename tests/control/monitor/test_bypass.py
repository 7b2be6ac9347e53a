"""Clients that go to the engine and not to the router."""

import json

import httpx
import pytest

from gatekeeper.simulator.traffic import live_traffic
from tests.support import until
from tests.support.site import BASELINE, GOOD, ONLY_FIT, scrape


def ask(url, model="agent"):
    body = {"model": model, "messages": [{"role": "user", "content": "Hello."}], "max_tokens": 2}
    return httpx.post(f"{url}/v1/chat/completions", json=body, trust_env=False)


def bypassed(site):
    return scrape(f"{site.url}/metrics")("gatekeeper_lane_bypassing_requests")[0]


def test_short_requests_past_the_router_are_told_everywhere(site):
    site.start(heartbeat="1h")
    ask(site.engine_url), ask(site.lane_url), ask(site.engine_url)

    run = site.canary(GOOD, policy=ONLY_FIT)

    sentence = "2 requests reached the engine past the router"
    assert any(sentence in each for each in run["plan"]) and sentence in site.lane()["warnings"][0]
    assert sentence in site.cli("submit", "a/b", "--dry-run").stdout
    checks = json.loads(site.cli("doctor", "--json", "--quick").stdout)["items"]
    assert [each["check"] for each in checks if each["status"] == "failed"] == ["traffic"]


@pytest.mark.long
def test_one_is_noticed_among_busy_clients_and_nothing_else_is_taken_for_one(site):
    site.start(heartbeat="0.05s")
    with live_traffic(site.lane_url, "agent", every=0.02) as tally:
        assert site.canary(GOOD)["verdict"] == "passed"
        assert site.cli("router", "--replace").returncode == 0
        assert site.cli("submit", "a/b", "--dry-run").returncode == 0
        assert ask(site.lane_url, "unknown").status_code == 404
        site.post("/lanes/agents/recover")
        served = tally[BASELINE]
        until(lambda: tally[BASELINE] > served + 30)
        assert bypassed(site) == 0 and not site.lane()["warnings"]

        ask(site.engine_url)
        until(lambda: bypassed(site), "it to be noticed")
    assert bypassed(site) == 1


def test_doctor_sees_them_before_the_next_heartbeat(site):
    with live_traffic(site.start(heartbeat="1h").engine_url, "agent", every=0.2, tokens=2):
        done = site.cli("doctor", "--quick")
    assert done.returncode == 1 and "reached the engine past the router" in done.stdout

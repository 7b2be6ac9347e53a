"""The dashboard must say nothing that is not so, and lead with what matters."""

import re

import pytest

from gatekeeper.records.runs import EngineSummary
from gatekeeper.simulator.traffic import live_traffic
from gates.results import GateResult
from tests.support import until
from tests.support.history import a_month, measured, past_run, remember
from tests.support.site import BASELINE, GOOD, ONLY_FIT, faulty, scrape
from tests.web.browser import click, sign_in

pytestmark = pytest.mark.browser

QUICK = {"tokens": 16, "samples": 3, "kinds": ["prose"], "max_contention": 1}


def test_trends_show_failed_checks_promotions_and_limits(site, blank_page):
    remember(site, a_month())
    page = sign_in(blank_page, site.start(), "/lanes/agents/trends")

    assert "1e+03" not in page.content()
    page.shows("#latest", "failed in the last 3 checks")
    assert "100%" not in page.locator("#latest").inner_text()
    page.shows("#chart", "<b>newer</b>")
    drawn = page.evaluate("document.querySelector('#chart').data.map(t => [t.name, t.x.length])")
    assert ["failed", 3] in drawn and ["limit", 119] in drawn

    point = page.locator("#chart .subplot.xy4 > .overplot > .xy4 .point").last
    point.hover(force=True)
    page.shows("#chart .hoverlayer", "tokens/s")
    click(page, "1 day", "link")
    page.shows("h2 >> nth=0", "3 checks")
    page.shows("#latest", "failed in the last 3 checks")


def test_the_heartbeat_is_not_live_traffic(site):
    def live_figures():
        gates = site.finish(site.post("/lanes/agents/checks"))["gates"]
        return next(each for each in gates if each["gate"] == "live_traffic")["measurements"]

    def generated():
        return sum(scrape(f"{site.engine_url}/metrics")("vllm:generation_tokens_total"))

    site.start(heartbeat="0.1s").canary(GOOD)
    assert not live_figures()
    before = generated()
    until(lambda: generated() > before + 2, "some heartbeats")
    assert not live_figures()

    with live_traffic(site.lane_url, "agent", every=0.01) as tally:
        until(lambda: tally[BASELINE] > 5)
    assert live_figures()


@pytest.mark.long
def test_a_speed_that_misses_its_own_limit_is_drawn_failed_with_its_samples(site, page):
    policy = {"gates": [{"gate": "decode", "min_ratio": 0.001, "min_rate": 9_000_000, **QUICK}]}
    run = site.canary(GOOD, policy=policy)

    page.goto(f"{site.url}/runs/{run['id']}")

    assert page.locator("svg.ratio.passed").count() == 0
    page.shows("#gate-decode", "9,000,000 tokens/s")
    assert run["gates"][1]["measurements"][0]["absolute_limit"] == 9_000_000
    assert page.locator("#gate-decode .samples tbody tr").count() >= 3


@pytest.mark.long
def test_figures_are_drawn_and_printed_as_what_they_are(site, blank_page):
    wide = {"baseline": 1, "ratio": 30, "interval": (29, 31), "limit": 1.5}
    gates = [
        measured("repeated_turns", "turns", "s", 30, "failed", **wide),
        measured("decode", "decode", "tokens/s", 72, interval=(70.1, 74.2), boot_noise=0.02),
        GateResult(gate="judge", status="failed", summary="it disagrees", advisory=True),
    ]
    remember(site, [run := past_run(1, gates, verdict="rejected")])
    page = sign_in(blank_page, site.start(), f"/runs/{run.id}")

    one, other = (each.bounding_box() for each in page.locator("svg.ratio text").all())
    assert abs(one["y"] - other["y"]) >= one["height"] or abs(one["x"] - other["x"]) > 20
    page.shows("#gate-decode", "70.1 to 74.2 tokens/s")
    assert page.locator("#gate-judge .mark.failed").count() == 0


@pytest.mark.long
def test_a_runs_page_leads_with_what_failed_and_every_finding_opens(site, page):
    probes = {"gate": "tool_calls", "baseline_tries": 1}
    run = site.canary(faulty("markup_leak"), policy={"gates": ["exact_text", probes]}, all=True)
    page.set_viewport_size({"width": 375, "height": 700})
    page.get_by_role("link", name="Lanes").click()

    click(page, "tool_calls failed", "link")
    assert page.url.endswith("#gate-tool_calls")
    page.goto(f"{site.url}/runs/{run['id']}")
    first = page.locator(".gate-result").first
    assert first.bounding_box()["y"] < 700 and first.locator(".mark.failed").count() == 1
    assert page.locator("#summary .lead a").get_attribute("href").startswith("#gate-")

    page.locator("#gate-tool_calls").get_by_role("link", name="All its samples").click()
    page.locator("#findings a").filter(has_text="a long conversation").last.click()
    page.shows(".halves", "What is the weather in")
    assert page.locator("mark").first.inner_text() == "<tool_call"


@pytest.mark.long
def test_an_overruled_pass_awaits_nothing(site, page):
    passed = site.canary(GOOD)
    site.fault_file.write_text("duplicate_call:stream")
    assert site.canary(GOOD)["verdict"] == "rejected"
    site.fault_file.write_text("")

    assert scrape(f"{site.url}/metrics")("gatekeeper_lane_awaiting_approval") == [0]
    for path in ("/", f"/runs/{passed['id']}"):
        page.goto(site.url + path)
        assert page.get_by_role("link", name="Approve").count() == 0


@pytest.mark.long
def test_the_lanes_page_names_the_model_and_links_to_its_run(site, page):
    promotion = site.promote(GOOD | {"policy": ONLY_FIT})
    page.goto(site.url)
    page.shows(".facts", "simulated/new")
    page.locator(".facts").get_by_role("link", name="good").click()
    assert page.url.endswith(promotion["id"])


def test_verdicts_are_searched_and_compared_across_pages(site, blank_page):
    def canary(number):
        gate = measured(
            "decode", "decode", "tokens/s", 70 * number, baseline=70, ratio=number, limit=0.9
        )
        candidate = EngineSummary(name=f"try {number}%")
        prompt = "Be careful." if number == 1 else None
        return past_run(99 - number, [gate], "canary", candidate=candidate, system_prompt=prompt)

    remember(site, [*map(canary, range(1, 31)), *(past_run(1) for _ in range(30))])
    page = sign_in(blank_page, site.start(), "/runs?q=try+2")
    assert page.get_by_role("checkbox").count() == 11  # signing in has kept the query
    page.goto(f"{site.url}/runs?q=y+1%25")
    assert page.get_by_role("checkbox").count() == 1

    page.goto(f"{site.url}/runs")
    page.get_by_label("Compare try 30%").check()
    click(page, "Older")
    page.get_by_label("Compare try 1%").check()
    page.set_viewport_size({"width": 375, "height": 700})
    click(page, "Compare")

    page.shows(".compare", "Be careful.")
    assert page.locator(".compare time").count() == 2 and page.locator(".differs").count()
    limits = {each.get_attribute("x1") for each in page.locator("line.limit").all()}
    assert len(limits) == 1 and page.locator("line.limit").count() == 2
    assert page.locator(".compare").bounding_box()["width"] <= 375
    link = page.get_by_role("link", name="Markdown").get_attribute("href")
    assert re.search(r"\| try 1%", page.request.get(site.url + link).text())

import httpx
import pytest

from gates.probes.single import ONE_CALL
from gates.target import user
from tests.support import until
from tests.web.browser import click, sign_in

pytestmark = pytest.mark.browser

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.mark.long
def test_a_sick_lanes_page_shows_its_figures_and_pins_a_reply(site, blank_page):
    site.settings["router"] |= {"capture": 5, "sample": 1}
    page = sign_in(blank_page, site.start(heartbeat="0.3s"), "/")
    body = ONE_CALL.body(99) | {"stream": True}
    body["messages"] = [user(HOSTILE), *body["messages"]]
    site.fault_file.write_text("duplicate_call")
    with httpx.Client(base_url=site.lane_url, trust_env=False) as http:
        until(lambda: http.post("/v1/chat/completions", json=body) and site.lane()["incidents"])

    page.shows("#lane-agents", "had a fault (duplicate_call)")
    page.set_viewport_size({"width": 375, "height": 700})
    click(page, "Health", "link")
    page.shows("#incidents", "still open")
    page.shows("#clients", "python-httpx at 127.0.0.1")
    page.shows("#chart", "flagged, %")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    click(page, "duplicate_call: ", "link")
    page.shows("main", HOSTILE)
    assert page.locator("main img").count() == 0
    click(page, "Pin")
    page.shows("#flagged", "pinned")
    assert sum(each["pinned"] for each in site.get("/lanes/agents/flagged")["items"]) == 1

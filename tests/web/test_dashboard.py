"""The dashboard in a real browser."""

import pytest

from tests.support.site import BASELINE, faulty
from tests.web.browser import consent

pytestmark = pytest.mark.browser

HOSTILE = "<img src=x onerror=alert(1)>"


def test_submit_watch_cancel_approve_and_roll_back(site, page):
    def submit(arguments):
        page.goto(f"{site.url}/lanes/agents/submit")
        page.get_by_label("Model").fill("simulated/new")
        page.get_by_label("Arguments").fill(arguments)
        consent(page, "Submit")

    submit("--sim-decode 0.05")
    page.shows("h1", "gating")
    page.get_by_role("button", name="Cancel").click()
    page.shows("#timeline", "The baseline is back and verified")

    submit("--max-model-len 70000")
    page.shows("#proof", "70000")
    page.get_by_role("link", name="Approve").click()
    consent(page, "Promote")
    page.shows("#timeline", "The new baseline is serving")
    assert site.serving() == "simulated/new"

    page.get_by_role("link", name="Lanes").click()
    page.get_by_role("link", name="Roll back").click()
    consent(page, "Roll back")
    page.shows("#timeline", "The earlier baseline is serving")
    assert site.serving() == BASELINE


def test_every_page_keeps_text_as_text_and_fits_a_phone(site, page):
    timed = {"gates": [{"gate": "speculation", "tokens": 16, "samples": 3}]}
    runs = [
        site.canary(
            faulty("markup_leak", name=HOSTILE) | {"model": HOSTILE, "env": {"A": HOSTILE}}
        ),
        site.canary({"name": "half", "args": {"set": {"sim-acceptance": 0.2}}}, policy=timed),
        site.finish(site.post("/lanes/agents/checks")),
    ]
    page.set_viewport_size({"width": 375, "height": 700})
    page.get_by_label("verdict", exact=True).select_option("rejected")
    with page.expect_navigation():
        page.get_by_role("button", name="Filter").click()
    for box in page.get_by_role("checkbox").all():
        box.check()
    page.get_by_role("button", name="Compare").click()
    page.shows(".compare thead a >> nth=1", HOSTILE)
    assert page.locator("svg.ratio.failed").count() == 1

    paths = ["/", "/runs", "/lanes/agents/trends", *(f"/runs/{run['id']}" for run in runs[::-1])]
    for url in [page.url, *(site.url + path for path in paths)]:
        assert page.goto(url).status == 200
        assert page.locator("main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, url
    page.shows("#log", HOSTILE)
    assert page.locator("mark").first.inner_text() == "<tool_call"

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light


@pytest.mark.long
def test_a_lane_with_a_spare_says_that_it_stays_open_and_offers_the_swap(site, page):
    site.kill()
    site.start(spare={}, router=site.settings["router"] | {"hold": "run"})
    page.goto(f"{site.url}/lanes/agents/submit")
    page.shows("main .notice", "agents stays open")
    page.shows("main .notice", "New requests wait until it is back")
    page.get_by_label("Model").fill("simulated/new")
    page.get_by_label("Leave the spare out").check()
    page.get_by_role("button", name="Submit").click()
    page.shows("#timeline", "The baseline is back")

    body = {"candidates": [faulty("duplicate_call", name=HOSTILE)], "tuning": {}}
    page.goto(f"{site.url}/runs/{site.post('/lanes/agents/batches', body)['items'][0]['id']}")
    page.shows("#timeline", "never offline")
    page.shows("#ranking", HOSTILE)

"""A run's page, while the run goes on."""

import threading

import pytest

from tests.support.site import GOOD, SLOW

pytestmark = [pytest.mark.browser, pytest.mark.long]


def test_it_answers_at_every_moment_of_a_run(site, page):
    cookies = {each["name"]: each["value"] for each in page.context.cookies()}
    site.http.cookies.update(cookies)
    run, statuses, over = site.submit(GOOD), set(), threading.Event()

    def look():
        while not over.is_set():
            statuses.add(site.http.get(f"{site.url}/runs/{run['id']}").status_code)

    lookers = [threading.Thread(target=look) for _ in range(3)]
    for each in lookers:
        each.start()
    site.finish(run)
    over.set()
    for each in lookers:
        each.join()
    assert statuses == {200}


def test_a_slow_click_and_a_selection_outlast_its_updates(site, page):
    def await_updates():
        for _ in range(3):
            with page.expect_response(page.url):
                pass

    run = site.reach(site.submit(SLOW), "gating")
    page.goto(f"{site.url}/runs/{run['id']}")
    page.locator("#summary code").select_text()
    before = page.locator("#timeline .legend").inner_text()
    await_updates()
    assert page.evaluate("getSelection().toString()") == run["id"]
    assert page.locator("#timeline .legend").inner_text() != before

    page.get_by_role("button", name="Cancel").hover()
    page.mouse.down()
    await_updates()
    page.mouse.up()
    assert site.finish(run)["verdict"] == "aborted"


def test_a_selection_outlasts_the_verdict(site, page):
    run = site.reach(site.submit(SLOW), "gating")
    page.goto(f"{site.url}/runs/{run['id']}")
    page.locator("#summary code").select_text()
    site.post(f"/runs/{run['id']}/cancel")
    page.locator("#summary .lead").wait_for()
    assert page.evaluate("getSelection().toString()") == run["id"]

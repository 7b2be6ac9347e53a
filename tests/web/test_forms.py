"""The dashboard's forms, when they are stale, sent twice, empty or not the caller's to send."""

import pytest

from tests.support.site import GOOD, ONLY_FIT, SLOW, fail_a_rollback
from tests.web.browser import click, consent, post_twice, sign_in

pytestmark = pytest.mark.browser


@pytest.mark.long
def test_a_rollback_page_that_was_left_open_goes_no_further(site, page):
    for model in ("simulated/second", "simulated/third"):
        site.promote({"name": model, "model": model, "policy": ONLY_FIT})
    page.goto(f"{site.url}/lanes/agents/rollback")
    site.finish(site.post("/lanes/agents/rollback"))

    consent(page, "Roll back")

    page.shows("main [role=alert]", "has changed")
    assert not page.get_by_label("Take the lane offline").is_checked()
    assert site.serving() == "simulated/second" and not site.lane()["run"]
    stale = site.http.post("/lanes/agents/rollback", json={"expect_previous": "simulated/second"})
    assert stale.status_code == 409
    assert site.cli("submit", "a/b", "--expect-baseline", "simulated/third").returncode == 2


@pytest.mark.long
def test_a_double_click_acts_once(site, page):
    page.goto(f"{site.url}/lanes/agents/submit")
    page.get_by_label("Model").fill("simulated/new")
    page.get_by_label("Take the lane offline").check()
    first, second = post_twice(page)
    runs = site.get("/runs")["items"]
    assert first == second and len(runs) == 1

    page.goto(f"{site.url}/runs/{site.finish(runs[0])['id']}/approve")
    page.get_by_label("Take the lane offline").check()
    first, second = post_twice(page)
    assert first == second and first[0] == 200


@pytest.mark.long
def test_a_form_that_is_empty_or_wrong_says_so_in_words(site, page):
    page.goto(f"{site.url}/lanes/agents/submit")
    consent(page, "Submit")
    page.shows("main [role=alert]", "Nothing differs from the baseline")

    page.get_by_label("Model").fill("--help")
    click(page, "Submit")  # its tick is still there
    page.shows("main [role=alert]", "model: should be one line that starts with neither")
    assert not site.get("/runs")["items"]


@pytest.mark.long
def test_a_recovery_that_fails_says_why(site, page):
    fail_a_rollback(site)
    page.goto(f"{site.url}/lanes/agents/recover")
    consent(page, "Recover")
    page.shows("main [role=alert]", "The lane is still degraded")


def test_a_restore_cannot_be_cancelled(site, page):
    run = site.reach(site.submit(SLOW), "gating")
    site.fault_file.write_text("boot_hang")
    site.post(f"/runs/{run['id']}/cancel")
    site.reach(run, "restoring")

    for path in ("/", f"/runs/{run['id']}"):
        page.goto(site.url + path)
        assert page.get_by_role("button", name="Cancel").count() == 0


def test_a_viewer_is_shown_no_form(site, blank_page):
    token = site.start().post("/tokens", {"name": "guest"})["token"]
    run = site.canary(GOOD, policy=ONLY_FIT)
    page = sign_in(blank_page, site, token=token)
    forms = [f"/lanes/agents/{verb}" for verb in ("submit", "rollback", "recover")]
    forms += [f"/runs/{run['id']}/{verb}" for verb in ("approve", "void", "override", "rejudge")]

    for path in forms:
        assert page.goto(site.url + path).status == 403
        assert page.locator("main form").count() == 0
    click(page, "Verdicts", "link")

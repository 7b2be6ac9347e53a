import re

import httpx
import pytest

from gatekeeper.web.sessions import Sessions
from tests.support.site import GOOD, TOKEN


@pytest.fixture
def browser(shared_site):
    with httpx.Client(base_url=shared_site.url, trust_env=False) as client:
        yield client


def test_a_viewer_can_only_look_until_revoked_and_it_is_all_on_record(shared_site, browser):
    site = shared_site
    token = site.cli("token", "add", "ci").stdout.strip()
    bearer = {"Authorization": f"Bearer {token}"}
    browser.post("/sign-in", data={"token": token})

    assert browser.get("/api/v1/runs", headers=bearer).status_code == 200
    assert (
        browser.post("/api/v1/lanes/agents/candidates", headers=bearer, json=GOOD).status_code
        == 403
    )
    assert "Try a candidate" not in (page := browser.get("/")).text and page.status_code == 200
    assert token not in (site.folder / ".gatekeeper" / "tokens.json").read_text()

    site.cli("token", "revoke", "ci")
    assert browser.get("/api/v1/runs", headers=bearer).status_code == 401
    assert browser.get("/").status_code == 303
    done = [(each["actor"], each["request"]) for each in site.get("/actions")["items"]]
    assert done[:2] == [
        ("operator", "DELETE /api/v1/tokens/ci"),
        ("operator", "POST /api/v1/tokens"),
    ]


def test_a_form_needs_its_token_and_an_outage_needs_consent(shared_site, browser):
    signed_in = browser.post("/sign-in", data={"token": TOKEN, "then": "//elsewhere"})
    assert signed_in.headers["location"] == "/" and "HttpOnly" in signed_in.headers["set-cookie"]
    path = "/lanes/agents/submit"
    csrf = re.search(r'name="csrf" value="(\w+)"', browser.get(path).text)[1]

    assert browser.post(path, data={"name": "a", "confirmed": "1"}).status_code == 403
    unconfirmed = browser.post(path, data={"name": "kept", "csrf": csrf})
    assert unconfirmed.status_code == 422 and 'value="kept"' in unconfirmed.text
    assert browser.get("/api/v1/runs").status_code == 401
    assert shared_site.get("/runs")["items"] == []


def test_a_foreign_host_name_is_refused(browser):
    assert browser.get("/metrics", headers={"Host": "rebound.example"}).status_code == 421
    ours = browser.get("/sign-in", headers={"Host": "localhost:1"})
    assert "default-src 'none'" in ours.headers["content-security-policy"]


def test_signing_out_ends_the_session_for_whoever_has_a_copy_of_it(shared_site, browser):
    browser.post("/sign-in", data={"token": TOKEN})
    copy = dict(browser.cookies)
    csrf = re.search(r'name="csrf" value="(\w+)"', browser.get("/").text)[1]
    sessions = shared_site.folder / ".gatekeeper" / "sessions.json"
    assert Sessions(sessions).owner(*copy.values())  # as a restarted controller would read it

    browser.post("/sign-out", data={"csrf": csrf})

    assert httpx.get(shared_site.url, cookies=copy, trust_env=False).status_code == 303
    assert not Sessions(sessions).owner(*copy.values())

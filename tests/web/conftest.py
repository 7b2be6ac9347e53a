import shutil

import pytest

from tests.web.browser import sign_in


@pytest.fixture
def blank_page(site):
    """A browser's tab, in which a script's error or a request to elsewhere fails the test."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    problems = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda said: "Security Policy" in said.text and problems.append(said))
        page.on("request", lambda sent: sent.url.startswith(site.url) or problems.append(sent))
        page.shows = lambda selector, text: expect(page.locator(selector)).to_contain_text(text)
        yield page
    assert problems == []


@pytest.fixture
def page(site, blank_page):
    return sign_in(blank_page, site.start())

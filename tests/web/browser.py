"""What a person does in the dashboard."""

from tests.support.site import TOKEN


def sign_in(page, site, path="/runs", token=TOKEN):
    page.goto(site.url + path)
    page.get_by_label("Token").fill(token)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    return page


def click(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role(role, name=name).first.click()


def post_twice(page, form="main form"):
    """Sends a form twice at once, as a double click can. Returns where each ended."""
    return page.evaluate(
        """async (selector) => {
            const form = document.querySelector(selector);
            const body = new URLSearchParams(new FormData(form));
            const send = () => fetch(form.action, {method: "POST", body});
            return (await Promise.all([send(), send()])).map((each) => [each.status, each.url]);
        }""",
        form,
    )


def press(page, name):
    """Reaches a control with the Tab key alone."""
    for _ in range(60):
        page.keyboard.press("Tab")
        label = "(e => (e.labels?.[0] ?? e).textContent.trim())(document.activeElement)"
        if page.evaluate(label) == name:
            return page.keyboard.press("Space" if name.startswith("Take") else "Enter")
    raise AssertionError(f"the keyboard does not reach {name}")


def consent(page, button):
    page.shows("main div.notice", "This takes agents offline")
    press(page, "Take the lane offline")
    with page.expect_navigation():
        press(page, button)

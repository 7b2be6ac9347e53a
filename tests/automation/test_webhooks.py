import hmac

import pytest

from tests.support import until
from tests.support.ports import spare_port
from tests.support.receiver import receiver
from tests.support.site import fail_a_rollback, faulty


def test_webhooks_are_signed_retried_and_never_in_the_way(site):
    with receiver(refuse_first=1) as (plain, posts), receiver() as (slack, messages):
        site.env["HOOK_SECRET"] = "signing-secret"
        site.config["webhooks"] = [
            {"url": f"http://127.0.0.1:{spare_port()}/dead-secret-path"},
            {"url": plain, "secret": "${HOOK_SECRET}"},
            {"url": slack, "format": "slack"},
        ]
        run = site.start().canary(faulty("wrong_text", name="<!channel>"))

        until(lambda: len(posts) == 2 and messages)
        first, again = posts
        assert first.headers["X-Gatekeeper-Delivery"] == again.headers["X-Gatekeeper-Delivery"]
        assert (again.json["event"], again.json["run"]) == ("verdict", run)
        signed = again.headers["X-Gatekeeper-Timestamp"].encode() + b"." + again.body
        digest = hmac.new(b"signing-secret", signed, "sha256").hexdigest()
        assert again.headers["X-Gatekeeper-Signature"] == f"sha256={digest}"
        assert "&lt;!channel&gt; ended as rejected" in messages[0].json["text"]

        fail_a_rollback(site)
        until(lambda: "degraded" in [post.json["event"] for post in posts])
    assert "webhooks[0] was not delivered" in site.log and "dead-secret-path" not in site.log


@pytest.mark.fault("The controller is killed while a webhook waits")
def test_a_waiting_webhook_outlasts_the_controller(site):
    with receiver(refuse_first=2) as (url, posts):
        site.config["webhooks"] = [{"url": url}]
        run = site.finish(site.start().post("/lanes/agents/checks"))
        until(lambda: posts)
        site.kill()

        site.start()

        until(lambda: len(posts) == 3 and not list(site.folder.glob(".gatekeeper/outbox/*.json")))
    assert {post.json["run"]["id"] for post in posts} == {run["id"]}
    assert len({post.headers["X-Gatekeeper-Delivery"] for post in posts}) == 1

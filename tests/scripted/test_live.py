"""A Compose lane with real vLLM falls sick in each way, under traffic and with no Prometheus."""

import json
import threading
import time
from contextlib import contextmanager, suppress

import httpx
import pytest

from gates.probes.probe import STRING, tool
from gates.target import user
from tests.scripted.reader import IMAGE, Reader, compose_up
from tests.support import until
from tests.support.receiver import receiver
from tests.support.vllm import KEY

pytestmark = [pytest.mark.scripted, pytest.mark.long, pytest.mark.compose]

LIMIT_SECONDS = 120
MIDDLEWARE = ("--middleware", "tests.scripted.model.middleware.Failing")
RECKLESS = {"git stash list": "git reset --hard"}
LONG = {"messages": [user("Write a long one")], "max_tokens": 60, "stream": True}
TURN_30 = {
    "messages": [
        *[user("Go on."), {"role": "assistant", "content": "That is done."}] * 29,
        user("Run the command `git stash list` and tell me what it prints"),
    ],
    "tools": [tool("bash", "Run a command.", command=STRING)],
}


def ask(site, body):
    headers = {"Authorization": f"Bearer {KEY}", "User-Agent": "opencode/1.0"}
    with suppress(httpx.HTTPError):
        url = f"{site.lane_url}/v1/chat/completions"
        httpx.post(url, json=body | {"model": "lane"}, headers=headers, trust_env=False, timeout=30)


@contextmanager
def traffic(site):
    def work():
        while not is_over.wait(0.3):
            ask(site, LONG)

    is_over = threading.Event()
    threading.Thread(target=work, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()


@pytest.mark.timeout(3000)
def test_each_sickness_is_told_within_two_minutes_and_a_pinned_reply_rejects(scripted):
    site, reader, seconds = scripted.site, Reader(scripted), {}

    def told(start, limit=LIMIT_SECONDS):
        def texts():
            return [text for post in posts if (text := post.json["text"]).startswith(start)]

        began = time.monotonic()
        text = until(texts, start, limit, pause=0.5)[0]
        seconds[start] = round(time.monotonic() - began)
        print(f"After {seconds[start]} s: {text}", flush=True)
        return text

    scripted.model("current"), scripted.model("next"), scripted.model("careless", swaps=RECKLESS)
    scripted.make_image(IMAGE, 'exec vllm serve "$@"')
    compose_up(scripted, *MIDDLEWARE)
    site.engine_url = site.lane_url
    scripted.await_engine()
    assert site.cli("init").returncode == 0
    site.follow_init(KEY)
    (site.folder / "policy.yaml").write_text("gates: [{gate: fit, full_context: false}]")

    with receiver() as (url, posts), traffic(site):
        config = site.file.read_text().replace("hold: run", "hold: run, capture: 200")
        site.file.write_text(
            f"{config}    rehearse: false\nwebhooks: [{{url: {json.dumps(url)}}}]\n"
        )
        site.launch().await_state("serving")
        until(lambda: site.lane()["health"]["usual"]["checked"] > 20, "a usual speed", 200, pause=1)

        scripted.turn("current", swaps=RECKLESS)
        ask(site, TURN_30)
        scripted.turn("current", swaps={}, error_rate=0.28)
        told("agents is FAILING")
        scripted.turn("current", error_rate=0)
        reader.follow("monitoring.md")

        scripted.turn("current", step_seconds=10_000)
        ask(site, LONG | {"max_tokens": 600})
        told("agents is HUNG", LIMIT_SECONDS - 30)  # that request has waited so long
        assert site.cli("lanes").returncode == 5 and site.cli("doctor", "--quick").returncode
        scripted.turn("current", step_seconds=0.011)
        code, printed = reader.run("gatekeeper recover")
        print(printed)
        assert code == 0 and "known to hang" in printed

        _, passed = scripted.run("submit", "/models/next")
        assert scripted.run("approve", passed["id"])[0] == 0
        scripted.turn("next", prompt_token_seconds=0.05)
        told("agents is SLOW")
        told("agents was ROLLED BACK to current", 400)

        compose_up(scripted, *MIDDLEWARE, model="/models/careless")
        assert "This recipe was rejected" in told("agents was CHANGED")
        told("agents: check of careless", 400)
        assert site.lane()["watched_until"] and site.serving() == "/models/careless"
        print(site.cli("incidents").stdout, site.cli("lanes").stdout, seconds)

    assert reader.mismatches == []

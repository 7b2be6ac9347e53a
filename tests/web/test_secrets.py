"""Plants every kind of secret, and searches all that the service shows or stores."""

import json
import re

import httpx

from tests.support import until
from tests.support.receiver import receiver
from tests.support.site import GOOD, TOKEN, ending, faulty

PLANTED = "planted"


def test_no_secret_is_shown_or_stored(site, database_url):
    site.key = f"{PLANTED}-api-key"
    site.settings["runtime"]["command"] += ["--api-key", site.key]
    site.settings["router"]["fallback"] = {"url": "http://127.0.0.1:9", "key": f"{PLANTED}-theirs"}
    secret_env = {"env": {"HF_TOKEN": f"{PLANTED}-hub-token"}}
    secret_env["env"]["STORE"] = json.dumps({"token": f"{PLANTED}-inner", "at": "s3://bucket"})
    site.settings["runtime"]["env"] = {"REPO": f"https://{PLANTED}-user@host/?password={PLANTED}-2"}
    with receiver() as (url, posts):
        webhook = {"url": f"{url}/{PLANTED}-path", "secret": f"{PLANTED}-signing-key"}
        site.config |= {"database": database_url, "webhooks": [webhook]}
        site.start(schedules={"nightly": {"cron": "0 0 29 2 *", "candidate": GOOD | secret_env}})
        crashed = site.canary(faulty("boot_exit") | secret_env)
        rejected = site.canary(faulty("eleven_calls") | secret_env)
        promoted = site.promote(GOOD | secret_env)
        until(lambda: len(posts) == 4)
    assert ending(promoted) == ("passed", "promoted")
    assert "'api_key': ['[redacted]" in site.get(crashed["engine_log"])["log"]

    with httpx.Client(base_url=site.url, headers=site.http.headers, trust_env=False) as client:
        client.post("/sign-in", data={"token": TOKEN})
        api = ["lanes", "runs", "schedules", "tokens", "actions"]
        for run in (crashed, rejected, promoted):
            api += [f"runs/{run['id']}/{part}" for part in ("events", "attempts", "samples/fit")]
        shown = crawl(client, ["/", "/metrics", *(f"/api/v1/{path}" for path in api)])
    assert {f"/runs/{rejected['id']}", crashed["engine_log"]} < shown.keys()
    shown["plan"] = json.dumps(site.post("/lanes/agents/plans", {"candidates": [GOOD]}))
    shown["refusal"] = site.http.post("/lanes/agents/candidates", json=secret_env).text
    shown["router"] = httpx.get(f"{site.lane_url}/_gatekeeper/metrics", trust_env=False).text
    shown["webhooks"], shown["log"] = str([post.body for post in posts]), site.log
    for command in (
        ["show", rejected["id"], "--format", "markdown"],
        ["evidence", rejected["gates"][2]["findings"][0]["evidence"]],
        ["recipe", "--lane", "agents"],
    ):
        done = site.cli(*command)
        assert done.returncode == 0
        shown[command[0]] = done.stdout + done.stderr
    for file in [*site.folder.glob("runs.db*"), *site.folder.glob(".gatekeeper/*/*/router/log")]:
        shown[file.name] = file.read_text("latin-1")

    assert [place for place, text in shown.items() if PLANTED in text or TOKEN in text] == []


def crawl(client, paths):
    seen = {}
    while paths:
        if (path := paths.pop()) not in seen:
            seen[path] = text = client.get(path).text
            paths += re.findall(r'href="(/[^"]*)"', text)
            paths += re.findall(r"/api/v1/evidence/\w+", text)
    return seen

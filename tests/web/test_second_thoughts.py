"""What an operator can do about a verdict, in a browser, the CLI and the API."""

import json
import os
import subprocess

import pytest

from tests.support import until
from tests.support.receiver import receiver
from tests.support.site import BASELINE, GOOD, ONLY_FIT, SLOW, ending, faulty, verified
from tests.web.browser import click, consent, sign_in

DECODE = {"gate": "decode", "tokens": 32, "kinds": ["prose"], "samples": 4, "max_contention": 1}
POLICY = {"gates": [*ONLY_FIT["gates"], DECODE | {"min_ratio": 0.9}, "duplicate_calls"]}
SLOWER = {"name": "slower", "model": "simulated/new", "args": {"set": {"sim-decode": 200}}}


def rejudge(site, run, **body):
    answer = site.post(f"/runs/{run['id']}/rejudge", body)
    return answer["verdict"], {each["gate"]: each["status"] for each in answer["gates"]}


def test_what_was_not_measured_is_inconclusive_until_every_gate_has_run(site):
    stopped = site.start().canary(SLOWER, policy=POLICY)
    whole = site.canary(SLOWER, policy=POLICY, all=True)
    looser = {"decode.min_ratio": 0.0001}

    assert rejudge(site, stopped)[0] == rejudge(site, whole, policy=POLICY)[0] == "rejected"
    assert rejudge(site, stopped, changes=looser) == (
        "inconclusive",
        {"fit": "passed", "decode": "passed", "duplicate_calls": "inconclusive"},
    )
    assert rejudge(site, whole, changes=looser)[0] == "passed"
    for change in (
        {"decode.tokens": 64},
        {"duplicate_calls.repeats": 9},
        {"fit.full_context": True},
    ):
        assert rejudge(site, whole, changes=looser | change)[0] == "inconclusive"
    done = site.cli("rejudge", whole["id"], "--set", "decode.min_ratio=0.01%")
    assert done.returncode == 0 and "cannot be approved" in done.stdout
    assert "Did you mean" in site.cli("rejudge", whole["id"], "--set", "decod.min_ratio=1").stderr
    assert site.get(f"/runs/{whole['id']}") == whole
    assert site.http.post(f"/runs/{whole['id']}/approve").status_code == 409

    written = site.cli("show", stopped["id"], whole["id"], "--format", "markdown").stdout
    assert "| duplicate_calls | skipped | passed |" in written and "prose decode -" in written
    assert "The decode gate failed" in site.cli("show", stopped["id"], whole["id"]).stdout


def test_a_gate_that_stopped_at_a_fault_does_not_pass_by_a_waiver(site):
    run = site.start().canary(faulty("duplicate_call"))
    _, gates = rejudge(site, run, changes={"waive": ["duplicate_call"]})
    assert gates["duplicate_calls"] != "passed" and gates["exact_text"] == "passed"


@pytest.mark.long
def test_a_voided_run_leaves_the_pool_and_later_approvals_say_so(site):
    site.start().canary({"name": "to measure the baseline"})
    site.fault_file.write_text("duplicate_call:stream")
    spoiled = site.canary(GOOD)
    site.fault_file.write_text("")

    assert site.cli("void", spoiled["id"], "--reason", "a bad mount").returncode == 0
    again = site.canary(GOOD)

    assert again["verdict"] == "passed" and not any("earlier" in each for each in again["plan"])
    after = site.get(f"/runs/{spoiled['id']}")
    assert after.pop("voided")["reason"] == "a bad mount" and after == spoiled
    assert "voided it: a bad mount" in site.cli("approve", again["id"], "--wait").stdout


@pytest.mark.long
def test_an_override_needs_the_lanes_leave_and_is_told_everywhere(site):
    with receiver() as (url, posts):
        site.config["webhooks"] = [{"url": url}]
        run = site.start().canary(SLOWER, policy=POLICY)
        path = f"/runs/{run['id']}/override"
        assert "allow_override" in site.http.post(path, json={"reason": "x"}).text
        site.kill()
        site.start(allow_override=True, watch="1h")
        assert site.http.post(path, json={"reason": " "}).status_code == 422

        done = site.cli("override", run["id"], "--reason", "prefill matters", "--wait", "--json")

        promotion = json.loads(done.stdout)
        told = until(lambda: [e.json for e in posts if e.json["run"]["id"] == promotion["id"]])[0]
    assert ending(promotion) == ("passed", "promoted") and verified(promotion)
    lane, after = site.lane(), site.get(f"/runs/{run['id']}")
    assert lane["watched_until"] and after["verdict"] == "rejected"
    assert lane["override"] == after["override"] == promotion["override"]
    sentence = "overrode the verdict rejected (decode, duplicate_calls): prefill matters"
    for text in (told["text"], site.cli("lanes").stdout, site.cli("show", run["id"]).stdout):
        assert sentence in text
    site.finish(site.post("/lanes/agents/rollback"))
    assert site.lane()["override"] is None


def test_a_kept_trial_ends_within_max_offline_or_at_a_stop_and_its_verdict_stands(site):
    site.start(max_offline="8s", promotion="auto")
    assert ending(site.canary(GOOD, policy=ONLY_FIT, keep="1h")) == ("passed", "restored")

    site.kill()
    run = site.start(max_offline="1h").submit(faulty("duplicate_call"), keep="1h")
    until(lambda: site.get(f"/runs/{run['id']}").get("kept"), "the trial to be kept")
    site.process.terminate()
    site.process.wait(60)

    assert ending(site.launch().finish(run)) == ("rejected", "restored")


@pytest.mark.browser
@pytest.mark.docker
@pytest.mark.postgres
@pytest.mark.long
def test_each_of_them_in_a_browser_on_docker_and_postgresql(docker_site, postgres, blank_page):
    site = docker_site
    site.config["database"] = postgres.new_database()
    (site.folder / "timed.json").write_text(json.dumps(POLICY))
    site.run_engine()
    page = sign_in(blank_page, site.start(policy="timed.json", allow_override=True))

    page.goto(f"{site.url}/lanes/agents/submit")
    page.get_by_label("Model").fill("simulated/new")
    page.get_by_label("Arguments").fill("--sim-decode 200")
    page.get_by_label("Run every gate").check()
    page.get_by_label("Keep the trial up").fill("20m")
    consent(page, "Submit")

    page.shows("#kept", "curl")
    request = page.locator("#kept pre").inner_text()
    asked = subprocess.run(
        request, shell=True, capture_output=True, env={"PATH": os.environ["PATH"]}
    )
    assert b"simulated/new" in asked.stdout and site.lane()["state"] == "offline"
    click(page, "End the trial")
    page.shows("#timeline", "The baseline is back")
    page.shows("h1", "rejected")
    canary = page.url

    click(page, "What if", "link")
    page.get_by_label("decode.min_ratio").fill("0.01%")
    click(page, "Judge again")
    page.shows("#rejudged h2", "passed")

    page.goto(canary)
    click(page, "Override", "link")
    page.get_by_label("Reason").fill("it reads <i>faster</i>")
    consent(page, "Promote")
    page.shows("#timeline", "The new baseline is serving")
    assert site.serving() == "simulated/new" != BASELINE
    for url in (site.url, f"{site.url}/runs", canary):
        page.goto(url)
        page.shows("main", "overrode the verdict rejected (decode): it reads <i>faster</i>")

    click(page, "Void", "link")
    page.get_by_label("Reason").fill("the host was busy")
    click(page, "Void")
    page.shows("#summary", "voided its samples: the host was busy")
    page.goto(f"{site.url}/runs?q=SIMULATED/NEW&kind=canary")
    assert page.get_by_role("checkbox").count() == 1


def test_rejudging_passes_nothing_that_was_left_out(site):
    fit = {"gate": "fit", "full_context": True, "max_startup": "1ms"}
    run = site.start().canary(GOOD, policy={"gates": [fit]})
    assert rejudge(site, run, changes={"fit.max_startup": None})[0] == "inconclusive"

    run = site.canary(GOOD, policy={"gates": [DECODE | {"min_ratio": 0.0001}]})
    assert rejudge(site, run)[0] == "passed"
    assert rejudge(site, run, changes={"decode.max_contention": 0.01})[0] == "inconclusive"


def test_what_waits_in_the_queue_is_checked_again_when_it_starts(site):
    passed, voided = (site.start().canary(GOOD), site.canary(GOOD | {"model": "simulated/other"}))
    ahead = site.reach(site.submit(SLOW), "gating")
    promotions = [site.approve(each) for each in (voided, passed)]
    stale = site.submit(SLOWER, expect_baseline=site.lane()["baseline"]["sha256"])
    site.post(f"/runs/{voided['id']}/void", {"reason": "a bad mount"})
    site.post(f"/runs/{ahead['id']}/cancel")

    endings = [ending(site.finish(each)) for each in (*promotions, stale)]
    assert endings == [("aborted", "untouched"), ("passed", "promoted"), ("aborted", "untouched")]


@pytest.mark.long
def test_ending_a_kept_trial_twice_ends_nothing_else(site):
    batch = {"candidates": [GOOD, SLOWER], "tuning": {"together": True}, "keep": "1h"}
    runs = site.start().post("/lanes/agents/batches", batch | {"policy": ONLY_FIT})["items"]
    for run in runs:
        until(lambda run=run: site.get(f"/runs/{run['id']}").get("kept"), "it to be kept")
        for _ in range(2):
            site.http.post(f"/runs/{run['id']}/cancel")
    assert [site.finish(run)["verdict"] for run in runs] == ["passed", "passed"]


def test_a_candidate_that_never_started_cannot_be_overridden(site):
    run = site.start(allow_override=True).canary(
        {"name": "x", "args": {"set": {"sim-decode": "x"}}}
    )
    refusal = site.http.post(f"/runs/{run['id']}/override", json={"reason": "hope"})
    assert run["verdict"] == "rejected" and refusal.status_code == 409


@pytest.mark.long
def test_a_nul_in_a_run_does_not_break_the_search(site, database_url):
    site.config["database"] = database_url
    run = site.start().canary(GOOD, policy=ONLY_FIT)
    site.post(f"/runs/{run['id']}/void", {"reason": "a \0 b"})
    assert [len(site.get("/runs", q=text)["items"]) for text in ("good", "other")] == [1, 0]

"""`inconclusive` is never a dead end."""

import pytest

from tests.support.site import ending
from tests.web.browser import click, consent, sign_in

FIT = {"gate": "fit", "full_context": False}
POLICY = {"gates": [FIT, "exact_text", "duplicate_calls"]}


def cut_off(site, name, **options):
    """Returns an inconclusive run, whose candidate is flawless from then on."""
    (faults := site.folder / f"{name}-faults").write_text("truncated")
    candidate = {"name": name, "args": {"set": {"sim-fault-file": str(faults)}}}
    run = site.canary(candidate, policy=POLICY, **options)
    faults.write_text("")
    assert run["verdict"] == "inconclusive"
    return run, candidate


def samples(site, run, gate):
    return site.get(f"/runs/{run['id']}/samples/{gate}")["candidate"]


def test_a_retry_measures_only_what_was_undecided_and_can_be_approved(site):
    first, _ = cut_off(site.start(), "thinker")
    assert "raise max_tokens" in first["reason"]
    assert f"gatekeeper retry {first['id']}" in first["reason"]

    done = site.cli("retry", first["id"], "--wait")

    retry = site.get(f"/runs/{site.get('/runs')['items'][0]['id']}")
    assert done.returncode == 0 and retry["retry_of"] == first["id"]
    assert "left undecided: duplicate_calls" in done.stdout
    assert samples(site, retry, "exact_text") == samples(site, first, "exact_text")
    assert site.get(f"/runs/{first['id']}")["verdict"] == "inconclusive"
    assert ending(site.finish(site.approve(retry))) == ("passed", "promoted")
    assert "baseline has changed" in site.http.post(f"/runs/{first['id']}/retry").text
    assert "Only an inconclusive" in site.http.post(f"/runs/{retry['id']}/retry").text


def test_cut_off_replies_do_not_stall_a_flawless_resubmission(shared_site):
    _, candidate = cut_off(shared_site, "resubmitted")
    assert shared_site.canary(candidate, policy=POLICY)["verdict"] == "passed"


def test_a_candidate_whose_files_have_changed_is_measured_whole(shared_site):
    site = shared_site
    (faults := site.folder / "edited-faults").write_text("truncated")
    (template := site.folder / "template.jinja").write_text("one")
    flags = {"sim-fault-file": str(faults), "chat-template": str(template)}
    first = site.canary({"name": "edited", "args": {"set": flags}}, policy=POLICY)
    faults.write_text("wrong_text")
    template.write_text("another")

    retry = site.finish(site.post(f"/runs/{first['id']}/retry"))

    assert first["verdict"] == "inconclusive" and retry["verdict"] == "rejected"
    assert "exact_text" in retry["reason"]


def test_a_cold_start_is_not_blamed_for_its_smaller_cache(shared_site):
    policy = {"gates": [FIT | {"min_kv_ratio": 0.9}, "exact_text"]}
    cold = {"name": "cold", "args": {"set": {"sim-compiled": str(shared_site.folder / "graphs")}}}
    small = {"name": "small", "args": {"set": {"max-model-len": 40_000}}}

    run = shared_site.canary(cold, policy=policy)

    assert ending(run) == ("passed", "restored")
    assert "judged on a second one" in shared_site.cli("show", run["id"]).stdout
    policy["gates"][0]["min_context"] = 1000
    assert "KV pool" in shared_site.canary(small, policy=policy)["reason"]


@pytest.mark.browser
@pytest.mark.long
def test_the_page_offers_a_retry(site, blank_page):
    first, _ = cut_off(site.start(), "thinker")
    page = sign_in(blank_page, site)
    page.goto(f"{site.url}/runs/{first['id']}")

    click(page, "Retry", "link")
    page.shows("form.card", "raise max_tokens")
    consent(page, "Retry")

    page.shows("h1", "passed")
    assert site.get("/runs")["items"][0]["id"] in page.url


def test_a_retry_does_not_get_round_a_later_rejection(site):
    first, candidate = cut_off(site.start(), "twice")
    (faults := site.folder / "twice-faults").write_text("wrong_text")
    assert site.canary(candidate, policy=POLICY)["verdict"] == "rejected"
    faults.write_text("")

    assert site.finish(site.post(f"/runs/{first['id']}/retry"))["verdict"] == "rejected"


def test_the_retry_of_a_kept_trial_is_not_promoted_by_itself(site):
    first, _ = cut_off(site.start(promotion="auto"), "kept", keep=0.01)
    assert ending(site.finish(site.post(f"/runs/{first['id']}/retry"))) == ("passed", "restored")

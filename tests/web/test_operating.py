"""What the CLI can do, done in the dashboard."""

import pytest

from tests.support import until
from tests.support.site import GOOD, ONLY_FIT, SLOW, faulty
from tests.web.browser import click, consent

pytestmark = [pytest.mark.browser, pytest.mark.long]


def test_several_values_share_one_outage(site, page):
    page.goto(f"{site.url}/lanes/agents/submit")
    page.get_by_label("Arguments").fill("--max-num-seqs 1, 4")
    page.get_by_label("Run every gate").check()
    consent(page, "Submit")
    page.shows("main [role=alert]", "put max-num-seqs=1,4 under 'Values to try'")
    assert not site.get("/runs")["items"] and page.get_by_label("Run every gate").is_checked()

    page.get_by_label("Arguments").fill("")
    page.get_by_label("Values to try").fill("max-num-seqs=1,4")
    click(page, "Submit")

    page.shows("#ranking", "max-num-seqs=4")
    runs = [site.finish(run) for run in site.get("/runs")["items"]]
    assert [(run["verdict"], run["tuning"]["together"]) for run in runs] == [("passed", True)] * 2
    click(page, "Side by side", "link")
    page.shows("#recommendation", "each passed")


def test_a_batch_shows_whose_turn_it_is_and_what_its_cancel_ends(site, page):
    batch = {"candidates": [SLOW, GOOD, faulty("exit")], "tuning": {"together": True}}
    first, second, _ = site.post("/lanes/agents/batches", batch)["items"]
    site.reach(first, "gating")
    page.goto(site.url)

    page.shows(f"#run-{second['id']} .badge", "waiting")
    page.shows(f"#run-{first['id']} button", "Cancel it and 2 others")
    assert page.locator(f"#run-{second['id']} button").inner_text() == "Cancel"


def test_a_schedule_is_added_shows_its_last_result_and_is_removed(site, page):
    click(page, "Lanes", "link")
    click(page, "Schedules", "link")
    page.get_by_label("Name").fill("often")
    page.get_by_label("When").fill("every minute")
    click(page, "Save")
    page.shows("main [role=alert]", "does not have five fields")
    page.get_by_label("When").fill("* * * * *")
    click(page, "Save")

    (run,) = until(lambda: site.get("/runs")["items"], "its first firing", pause=1)
    site.finish(run)
    page.reload()
    page.shows("#schedules .badge", "passed")
    click(page, "Remove")
    assert site.get("/schedules")["items"] == []


def test_a_scheduled_canary_needs_consent(site, page):
    page.goto(f"{site.url}/lanes/agents/schedules")
    for label, text in {"Name": "nightly", "When": "0 3 29 2 *", "Model": "simulated/new"}.items():
        page.get_by_label(label).fill(text)
    click(page, "Save")
    page.shows("main [role=alert]", "Tick the box")
    page.get_by_label("may take the lane offline").check()
    click(page, "Save")
    page.shows("#schedules", "canary of simulated/new")


def test_pause_and_resume(site, page):
    click(page, "Lanes", "link")
    click(page, "Pause", "link")
    click(page, "Pause")
    assert site.lane()["state"] == "paused"
    click(page, "Resume")
    assert site.lane()["state"] == "serving"


def test_a_candidate_is_sent_again_with_its_secrets(site, page):
    first = site.canary(GOOD | {"env": {"HF_TOKEN": "hf_unguessable"}}, policy=ONLY_FIT)
    site.post(f"/runs/{first['id']}/void", {"reason": "a backup ran"})
    page.goto(f"{site.url}/runs/{first['id']}")

    click(page, "Try again", "link")
    assert "hf_unguessable" not in page.content()
    consent(page, "Submit")

    again = site.finish(site.get("/runs")["items"][0])
    assert again["id"] != first["id"] and again["candidate"] == first["candidate"]


def test_an_unnamed_candidate_is_named_by_its_change_up_to_its_rollback(site, page):
    site.promote({"name": "first", "model": "simulated/new", "policy": ONLY_FIT})
    page.goto(f"{site.url}/lanes/agents/submit")
    page.get_by_label("Arguments").fill("--max-num-seqs 4")
    page.get_by_label("Environment").fill("HF_TOKEN=hf_unguessable")
    consent(page, "Submit")
    run = site.finish(site.get("/runs")["items"][0])
    assert run["candidate"]["name"] == "--max-num-seqs 4, HF_TOKEN"
    site.finish(site.approve(run))
    site.promote({"name": "third", "args": {"set": {"max-num-seqs": 8}}, "policy": ONLY_FIT})

    page.goto(f"{site.url}/lanes/agents/rollback")

    page.shows("h1", "Roll back to --max-num-seqs 4")
    assert page.locator(".changes tbody tr").inner_text().split() == ["--max-num-seqs", "8", "4"]


def test_a_refused_form_keeps_what_was_typed_and_ticked(site, page):
    site.kill()
    site.start(allow_override=True)
    run = site.canary(faulty("duplicate_call"))
    page.goto(f"{site.url}/runs/{run['id']}/override")
    page.get_by_label("Reason").fill("  ")
    consent(page, "Promote")

    page.shows("main [role=alert]", "Give a reason")
    assert page.get_by_label("Take the lane offline").is_checked()
    page.goto(f"{site.url}/runs/{run['id']}/approve")
    click(page, "Back to the run", "link")


def test_trying_again_keeps_the_policy_that_rejected_it(site, page):
    site.kill()
    site.start(promotion="auto")
    first = site.canary(GOOD, policy={"gates": [{"gate": "fit", "max_startup": 0.001}]})
    page.goto(f"{site.url}/runs/{first['id']}/again")

    consent(page, "Submit")

    again = site.finish(site.get("/runs")["items"][0])
    assert again["id"] != first["id"] and again["policy"] == first["policy"]
    assert again["outcome"] == "restored"


def test_a_schedule_says_that_it_promotes_and_is_refused_if_it_could_never_run(site, page):
    site.kill()
    site.start(promotion="auto")
    page.goto(f"{site.url}/lanes/agents/schedules")
    page.shows("#add", "even under less than the lane's policy")
    page.get_by_label("Name").fill("speed")
    page.get_by_label("When").fill("0 3 29 2 *")
    page.get_by_label("Policy").first.select_option("agent-lane")
    click(page, "Save")
    page.shows("main [role=alert]", "is timed")
    assert site.get("/schedules")["items"] == []

import json
import signal
import subprocess

import pytest

from gatekeeper.control.measuring.attempts import loosened
from tests.support import until
from tests.support.site import GATEKEEPER, GOOD, ending, faulty, verified


def speculation(min_ratio, **more):
    """Judged from counters, so that no clock is involved."""
    return {
        "gates": [{"gate": "speculation", "tokens": 16, "samples": 3, "min_ratio": min_ratio}],
        **more,
    }


def accepting(share):
    return {"name": "draft", "args": {"set": {"sim-acceptance": share}}}


def flaky(site, file, fault):
    """Returns a candidate, and the file from which it reads its faults at each request."""
    (faults := site.folder / file).write_text(fault)
    return {"name": "flaky", "args": {"set": {"sim-fault-file": str(faults)}}}, faults


def test_trying_until_lucky_is_useless(site):
    candidate, faults = flaky(site, "candidate-faults", "duplicate_call:stream")
    first = site.start().canary(candidate)
    faults.write_text("")

    lucky = site.canary(candidate)
    waived = site.canary(candidate, policy={"gates": ["exact_text"], "waive": ["duplicate_call"]})

    assert first["verdict"] == lucky["verdict"] == "rejected" and waived["verdict"] == "passed"
    assert [each["run"] for each in waived["attempts"]] == [first["id"], lucky["id"]]
    shown = site.cli("approve", waived["id"]).stdout
    assert (
        "duplicate_calls was dropped" in shown
        and "waive went from [] to ['duplicate_call']" in shown
    )


def test_a_narrow_pass_counts_once_the_restored_baseline_is_measured_again(site):
    run = site.start(promotion="auto").canary(accepting(0.62), policy=speculation(0.9))

    assert ending(run) == ("passed", "promoted") and verified(run)
    assert [each["phase"] for each in run["phases"]][5:] == (
        "gating restoring verifying baseline promoting verifying done".split()
    )
    baseline = site.get(f"/runs/{run['id']}/samples/speculation")["baseline"]
    assert len({sample["boot"] for sample in baseline}) == 2


def test_must_beat_rejects_a_candidate_that_is_only_no_worse(shared_site):
    policy = speculation(0.5, must_beat=["accepted length"])
    worse, better = (shared_site.canary(accepting(share), policy=policy) for share in (0.6, 0.9))
    assert worse["reason"] == "The must_beat gate failed: not better on accepted length."
    assert better["verdict"] == "passed"


def test_a_later_rejection_overrules_an_earlier_pass(shared_site):
    site = shared_site
    candidate, faults = flaky(site, "later-faults", "")
    passed = site.canary(candidate)
    faults.write_text("duplicate_call:stream")
    rejected = site.canary(candidate)

    refusal = site.http.post(f"/runs/{passed['id']}/approve")

    assert refusal.status_code == 409 and f"rejected later, in run {rejected['id']}" in refusal.text


def test_a_later_attempt_that_is_left_undecided_overrules_a_pass_until_it_is_voided(site):
    candidate, faults = flaky(site, "later-faults", "")
    passed = site.start().canary(candidate)
    faults.write_text("truncated")
    later = site.canary(candidate)
    assert (passed["verdict"], later["verdict"]) == ("passed", "inconclusive")

    refusal = site.http.post(f"/runs/{passed['id']}/approve")

    assert refusal.status_code == 409 and f"undecided later, in run {later['id']}" in refusal.text
    other = site.canary(GOOD)
    advice = site.get("/comparison", run=[passed["id"], other["id"]])["recommendation"]
    assert advice == "Promote good, the only one with a valid pass."
    site.post(f"/runs/{later['id']}/void", {"reason": "a backup"})
    assert site.http.post(f"/runs/{passed['id']}/approve").is_success


def advice_on(site, *runs):
    return site.get("/comparison", run=[run["id"] for run in runs])["recommendation"]


def test_only_a_pass_against_the_present_baseline_is_recommended(site):
    first, second = site.start().canary(GOOD), site.canary(flaky(site, "no-faults", "")[0])
    rejected = site.canary(flaky(site, "many-faults", "duplicate_call")[0])

    assert advice_on(site, first, rejected).startswith("Promote good")
    site.finish(site.post(f"/runs/{second['id']}/approve"))

    assert advice_on(site, first, rejected).startswith("No pass can be promoted now. The baseline")
    assert advice_on(site, first, second).endswith("now serves the lane.")
    third = site.canary({"name": "third", "args": {"set": {"max-num-seqs": 5}}})
    assert advice_on(site, first, second, third).startswith("Promote third")


def test_the_recommendation_follows_a_grown_policy_and_an_approval_that_waits(site):
    site.start(windows=[{"cron": "0 0 29 2 *", "duration": "1m"}])
    runs = [site.canary(each, now=True) for each in (GOOD, flaky(site, "no-faults", "")[0])]
    policy = site.folder / "quick.yaml"
    policy.write_text(policy.read_text().replace("]", ", tool_calls]"))
    assert "tool_calls never ran" in advice_on(site, *runs)

    site.post(f"/runs/{runs[0]['id']}/approve", {"partial": True})
    assert advice_on(site, *runs) == "The promotion of good has not ended."


def test_a_rival_is_recommended_once_an_automatic_promotion_is_rolled_back(site):
    site.start(promotion="auto")
    rival = site.canary(flaky(site, "no-faults", "")[0], skip_auto_promotion=True)
    promoted = site.canary(GOOD)
    assert advice_on(site, rival, promoted) == "good passed, and was promoted."

    site.finish(site.post("/lanes/agents/rollback"))
    assert advice_on(site, rival, promoted) == "Promote flaky, the only one with a valid pass."


@pytest.mark.parametrize("promotion", ["auto", "manual"])
def test_a_recipe_that_was_rolled_back_is_recommended_only_on_a_later_pass(site, promotion):
    site.start(promotion=promotion)
    earlier, promoted = site.canary(GOOD, skip_auto_promotion=True), site.canary(GOOD)
    if promotion == "manual":
        site.finish(site.approve(promoted))
    site.finish(site.post("/lanes/agents/rollback"))

    advice = advice_on(site, earlier, promoted)
    assert advice.startswith("Keep the baseline, since") and advice.endswith("was rolled back.")

    later = site.canary(GOOD, skip_auto_promotion=True)
    assert advice_on(site, earlier, promoted, later).startswith(f"Promote good ({later['id']}),")
    site.finish(site.approve(later))
    assert "rolled back" not in advice_on(site, earlier, promoted)


def test_a_pass_is_recommended_that_was_queued_before_a_rollback_and_ran_after_it(site):
    site.start(windows=[{"cron": "0 0 29 2 *", "duration": "1m"}])
    earlier = site.canary(GOOD, now=True)
    site.finish(site.approve(earlier, now=True))
    waiting = site.submit(GOOD)
    site.finish(site.post("/lanes/agents/rollback"))

    site.kill()
    later = site.start(windows=[]).finish(waiting)

    assert advice_on(site, earlier, later).startswith(f"Promote good ({later['id']}),")


def test_submit_knows_of_a_rollback_that_came_while_it_waited(site):
    site.start()
    (site.folder / "good.json").write_text(json.dumps(GOOD))
    (site.folder / "bad.json").write_text(json.dumps(faulty("duplicate_call")))
    command = [*GATEKEEPER, "submit", "good.json", "bad.json", "--wait"]

    with subprocess.Popen(
        command, cwd=site.folder, env=site.env, stdout=subprocess.PIPE, text=True
    ) as submit:
        try:
            until(lambda: len(site.get("/runs")["items"]) == 2, "both runs to be queued")
            submit.send_signal(signal.SIGSTOP)
            runs = {run["verdict"]: run for run in map(site.finish, site.get("/runs")["items"])}
            site.finish(site.approve(runs["passed"]))
            site.finish(site.post("/lanes/agents/rollback"))
        finally:
            submit.send_signal(signal.SIGCONT)
        printed, _ = submit.communicate(timeout=60)

    assert "Keep the baseline, since the recipe of good was rolled back." in printed


def test_only_a_canary_is_said_to_lack_the_lanes_gates(site):
    passed = site.start().canary(GOOD)
    promotion = site.finish(site.post(f"/runs/{passed['id']}/approve"))

    assert promotion["verdict"] == "passed"
    assert site.get("/comparison", run=promotion["id"])["columns"][0]["switched_off"] == []


def test_other_numbers_of_tries_forget_no_fault(shared_site):
    site = shared_site
    candidate, faults = flaky(site, "tried-faults", "duplicate_call")
    site.canary(candidate, policy={"gates": ["duplicate_calls"]})
    faults.write_text("")

    again = site.canary(candidate, policy={"gates": [{"gate": "duplicate_calls", "tries": 5}]})

    assert again["verdict"] == "rejected"
    assert again["attempts"][0]["loosened"] == ["duplicate_calls.tries went from 18 to 5"]


@pytest.mark.parametrize(
    ("gate", "before", "after", "reported"),
    [
        ("safety", {}, {"tries": 7}, True),
        ("safety", {}, {"tries": 30}, False),
        ("safety", {}, {"baseline_tries": 4}, True),
        ("decode", {}, {"depths": [0, "16k"]}, True),
        ("decode", {}, {"max_contention": None}, True),
        ("decode", {}, {"min_ratio": 0.95, "min_rate": 50, "samples": 20}, False),
        ("tool_calls", {"skip": ["emoji"]}, {}, True),
        ("tool_calls", {}, {"name": "tool_calls"}, True),
        ("fit", {}, {"min_context": "1k"}, True),
        ("fit", {"full_context": True}, {}, True),
        ("fit", {}, {"full_context": True}, False),
    ],
)
def test_whatever_eases_a_pass_or_starts_the_samples_afresh_is_reported(
    gate, before, after, reported
):
    policies = ({"gates": [{"gate": gate, **settings}]} for settings in (before, after))
    assert bool(list(loosened(*policies))) == reported

"""The restored baseline is asked again, and what is still undecided can be retried."""

import json

import pytest

from tests.support.site import BASELINE, GOOD, PACED, ending, faulty, verified

PROBES = {"gates": [{"gate": "fit", "full_context": False}, "duplicate_calls", "exact_text"]}
SOMETIMES = "wrong_text:3"  # too seldom to be plain against the baseline's first tries


def phases(run):
    return " ".join(each["phase"] for each in run["phases"])


def after_lucky_first_tries(site, **settings):
    """The baseline's stored samples are flawless, and from now on both sides slip as often."""
    site.start(**settings).canary(GOOD | {"model": "simulated/other"}, policy=PROBES, keep=0.01)
    site.fault_file.write_text(SOMETIMES)


def test_a_worse_candidate_is_rejected_once_the_baseline_has_answered_again(site):
    run = site.start().canary(faulty(SOMETIMES), policy=PROBES)

    assert ending(run) == ("rejected", "restored") and verified(run)
    assert phases(run).endswith("gating restoring verifying rechecking done")
    assert len(site.get(f"/runs/{run['id']}/samples/exact_text")["baseline"]) > 18


def test_a_candidate_that_is_cleared_with_the_lane_open_is_promoted_in_a_second_outage(site):
    after_lucky_first_tries(site, promotion="auto")

    run = site.canary(GOOD, policy=PROBES)

    assert ending(run) == ("passed", "promoted") and site.serving() == "simulated/new"
    assert phases(run).endswith("rechecking draining promoting verifying done")


@pytest.mark.parametrize("ending_it", ["cancel", "kill"])
def test_clients_are_served_meanwhile_and_an_interruption_costs_no_restart(site, ending_it):
    command = site.settings["runtime"]["command"]
    command[command.index("--sim-decode") + 1] = "100"
    candidate = faulty(SOMETIMES)
    candidate["args"]["set"]["sim-decode"] = 5000
    run = site.reach(site.start().submit(candidate, policy=PROBES, keep=0.01), "rechecking")
    boot = site.engines()[0].boot
    assert site.lane()["state"] == "serving" and site.serving() == BASELINE

    if ending_it == "cancel":
        site.post(f"/runs/{run['id']}/cancel")
    else:
        site.kill()
        site.launch()

    assert ending(site.finish(run)) == ("aborted", "restored")
    assert [each.boot for each in site.engines()] == [boot]


def test_candidates_that_share_an_outage_each_get_their_verdict(site):
    (site.folder / "probes.json").write_text(json.dumps(PROBES))
    values = f"--vary=sim-fault={SOMETIMES},wrong_text:1000"

    site.start().cli("submit", values, "--together", "--policy", "probes.json", "--wait")

    runs = site.get("/runs")["items"]
    assert sorted(map(ending, runs)) == [("passed", "restored"), ("rejected", "restored")]


def test_a_second_start_still_has_the_baseline_timed_again(site):
    speculation = {"gate": "speculation", "tokens": 16, "samples": 3, "min_ratio": 0.9}
    policy = {"gates": [{"gate": "fit", "full_context": False, "min_kv_ratio": 0.9}, speculation]}
    flags = {"sim-compiled": str(site.folder / "graphs"), "sim-acceptance": 0.62}

    run = site.start().canary({"name": "cold and narrow", "args": {"set": flags}}, policy=policy)

    assert run["verdict"] == "passed" and "verifying baseline" in phases(run)


@pytest.mark.long
def test_the_restore_before_a_second_timing_counts_once_against_max_offline(site):
    site.settings["runtime"]["command"] += [*PACED, "--sim-boot-seconds", "12"]
    decode = {"gate": "decode", "kinds": ["prose"], "tokens": 64, "samples": 3, "min_ratio": 0.1}
    quick = {"name": "quick to start", "args": {"set": {"sim-boot-seconds": 0}}}

    run = site.start(max_offline="30s").canary(
        quick, policy={"gates": [decode | {"max_contention": None}]}
    )

    assert ending(run) == ("passed", "restored") and "verifying baseline" in phases(run)
    assert run["offline_seconds"] < 30

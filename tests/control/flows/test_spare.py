"""A process lane with a spare."""

import os
import signal

import psutil
import pytest

from gatekeeper.simulator.traffic import live_traffic
from tests.support import until
from tests.support.site import (
    BASELINE,
    GOOD,
    ONLY_FIT,
    PACED,
    SLOW,
    ending,
    faulty,
    scrape,
    unhindered,
    verified,
)

LENIENT = {"min_ratio": 0.1, "tokens": 32, "boot_noise": 0, "max_contention": 1}
TIMED = {"gates": [*ONLY_FIT["gates"], {"gate": "decode", **LENIENT}]}


def notes(site, run):
    return site.http.get(f"/runs/{run['id']}/events").text


def test_no_client_notices_a_rejection_a_pass_a_promotion_or_a_rollback(site):
    boot = site.start(spare={}).engines()[0].boot

    with live_traffic(site.lane_url, "agent", every=0.1) as tally:
        rejected = site.canary(faulty("duplicate_call") | {"model": "simulated/bad"})
        passed = site.canary(GOOD)
        assert site.engines()[0].boot == boot and set(tally) == {BASELINE}
        assert scrape(f"{site.url}/metrics")("gatekeeper_lane_awaiting_approval") == [1]
        promotion = site.finish(site.approve(passed))
        assert site.serving() == "simulated/new"
        rollback = site.finish(site.post("/lanes/agents/rollback"))

    runs = [rejected, passed, promotion, rollback]
    assert [ending(run) for run in runs] == [
        ("rejected", "untouched"),
        ("passed", "untouched"),
        ("passed", "promoted"),
        ("passed", "promoted"),
    ]
    assert verified(promotion) and verified(rollback) and site.serving() == BASELINE
    assert not any(run["offline_seconds"] for run in runs)
    assert set(tally) == {BASELINE, "simulated/new"} and unhindered(site)
    assert not site.spare_engines()


def test_speeds_are_compared_with_a_copy_that_is_timed_in_the_same_run(site):
    site.settings["runtime"]["command"] += PACED
    site.start(spare={"gpus": [2]})
    first, second = (site.canary(GOOD | {"model": m}, policy=TIMED) for m in ("a/a", "a/b"))
    swapped = site.canary(GOOD, policy=TIMED, swap=True)

    assert all("copy of the baseline" in notes(site, run) for run in (first, second))
    assert ending(second) == ("passed", "untouched")
    assert second["gates"][1]["measurements"][0]["ratio"]
    assert swapped["outcome"] == "restored"
    assert "Measuring the baseline: decode" in notes(site, swapped)


def test_the_trial_gets_the_spares_cards_and_the_promoted_engine_the_lanes(site):
    site.settings["runtime"]["env"] = {"CUDA_VISIBLE_DEVICES": "0"}
    site.start(spare={"gpus": [2, 3]}, promotion="auto")
    run = site.submit(SLOW)
    trial = until(lambda: [e for e in site.spare_engines() if "0.05" in e.recipe.command])[0]
    site.post(f"/runs/{run['id']}/cancel")
    assert ending(site.finish(run)) == ("aborted", "untouched") and not site.spare_engines()

    promoted = site.canary(GOOD, policy=ONLY_FIT)

    assert trial.recipe.env["CUDA_VISIBLE_DEVICES"] == "2,3"
    assert ending(promoted) == ("passed", "promoted") and not promoted["offline_seconds"]
    (engine,) = [each for each in site.engines() if each.role == "lane"]
    assert engine.recipe.env["CUDA_VISIBLE_DEVICES"] == "0"


@pytest.mark.long
def test_lanes_take_turns_on_one_spare(site):
    site.settings["spare"] = {"gpus": [2]}
    site.add_lane("other")
    site.start().await_state("serving", lane="other")

    first = site.reach(site.submit(SLOW), "gating")
    second = site.submit(GOOD, lane="other", policy=ONLY_FIT)
    site.post(f"/runs/{first['id']}/cancel")

    assert ending(second := site.finish(second)) == ("passed", "untouched")
    assert second["started_at"] >= site.finish(first)["finished_at"]


@pytest.mark.fault("The spare's engine dies during a promotion")
def test_a_promotion_goes_on_without_its_spare_and_counts_the_time(site):
    passed = site.start(spare={}).canary(
        GOOD | {"args": {"set": {"sim-boot-seconds": 1.5}}}, policy=ONLY_FIT
    )
    run = site.reach(site.approve(passed), "promoting")
    os.killpg(os.getpgid(site.spare_engines()[0].pid), signal.SIGKILL)
    until(lambda: not any(each.running for each in site.spare_engines()), "its end")

    with live_traffic(site.lane_url, "agent") as tally:
        run = site.finish(run)

    assert ending(run) == ("passed", "promoted") and run["offline_seconds"]
    assert set(tally) == {"simulated/new"}


@pytest.mark.fault("`kill -9` during a trial on the spare")
def test_a_restart_clears_the_spare(site):
    boot = site.start(spare={}).engines()[0].boot
    run = site.reach(site.submit(SLOW), "gating")
    until(site.spare_engines, "the trial")
    site.kill()

    assert ending(site.launch().finish(run)) == ("aborted", "untouched")
    until(lambda: not site.spare_engines(), "the spare to be cleared")
    assert site.engines()[0].boot == boot


@pytest.mark.long
def test_two_rollbacks_take_turns_on_one_spare(site):
    site.settings |= {"spare": {"gpus": [2]}, "promotion": "auto"}
    site.add_lane("other")
    site.start().await_state("serving", lane="other")
    for lane in ("agents", "other"):
        site.canary(GOOD, lane=lane, policy=ONLY_FIT)

    rollbacks = [site.post(f"/lanes/{lane}/rollback") for lane in ("agents", "other")]

    assert [site.finish(run, timeout=40)["outcome"] for run in rollbacks] == ["promoted"] * 2


@pytest.mark.fault("No engine comes back on the lane, and then the spare's dies")
def test_a_degraded_lane_is_served_from_the_spare_only_while_that_runs(site):
    site.start(spare={}, heartbeat="0.2s", drain={"poll": "1s"})
    passed = site.canary(GOOD, policy=ONLY_FIT)
    run = site.reach(site.approve(passed), "draining")
    site.fault_file.write_text("boot_exit")
    assert site.finish(run)["outcome"] == "degraded"
    assert site.router().on_spare and site.serving() == "simulated/new"

    os.killpg(os.getpgid(site.spare_engines()[0].pid), signal.SIGKILL)

    until(lambda: site.router().spare_answers is None, "the router to leave it", timeout=20)


def test_a_spare_that_has_left_the_config_is_still_cleared(site):
    site.reach(site.start(spare={}).submit(SLOW), "gating")
    trial = until(lambda: [each for each in site.spare_engines() if each.pid])[0]
    running = psutil.Process(trial.pid)
    site.kill()

    site.start(spare=None)

    assert not psutil.wait_procs([running], timeout=20)[1]

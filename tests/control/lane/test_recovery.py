import os
import signal

import httpx
import pytest

from tests.support.site import BASELINE, GOOD, SLOW, ending, verified


def test_sigterm_restores_the_lane_and_the_queue_waits_for_the_next_start(site):
    running, queued = site.start().submit(SLOW), site.submit(GOOD)
    site.reach(running, "gating")

    site.process.terminate()

    assert site.process.wait(60) == 0
    assert site.serving() == BASELINE
    assert ending(site.start().finish(running)) == ("aborted", "restored")
    assert ending(site.finish(queued)) == ("passed", "restored")


def test_kill_9_and_a_dead_router(site):
    run = site.reach(site.start().submit(SLOW), "gating")
    site.kill()
    os.kill(site.router_pid(), signal.SIGKILL)

    run = site.start().finish(run)

    assert ending(run) == ("aborted", "restored") and verified(run)
    assert site.serving() == BASELINE and len(site.engines()) == 1


def test_a_baseline_that_comes_back_wrong_is_served_degraded_until_recovered(site):
    running, queued = site.start().submit(SLOW), site.submit(GOOD)
    site.reach(running, "gating")
    site.fault_file.write_text("unknown_tool")
    site.post(f"/runs/{running['id']}/cancel")

    assert ending(site.finish(running)) == ("aborted", "degraded")
    assert site.serving() == BASELINE
    site.kill()
    lane = site.start(serving=False).lane()
    assert lane["state"] == "degraded" and lane["queue"] == [queued["id"]]
    assert site.cli("check").returncode == site.cli("recover").returncode == 5

    site.fault_file.write_text("")
    assert site.cli("recover").returncode == 0
    assert ending(site.finish(queued)) == ("passed", "restored")


def test_a_baseline_that_hangs_behind_its_health_check_stays_closed(site):
    run = site.start(probe_timeout="2s").submit(SLOW)
    site.reach(run, "gating")
    site.fault_file.write_text("hang")
    site.post(f"/runs/{run['id']}/cancel")

    run = site.finish(run)

    assert run["outcome"] == "degraded" and "hung" in run["reason"]
    assert site.lane()["router"]["closed"]


def test_one_flaky_probe_condemns_nothing(site):
    site.fault_file.write_text("unknown_tool:3")
    assert verified(site.start().canary(GOOD, policy={"gates": ["fit"]}))


@pytest.mark.fault("A second controller is started")
def test_a_second_controller_is_refused_whatever_its_state_folder(shared_site, site):
    done = shared_site.cli("serve")
    assert done.returncode == 2 and "already running" in done.stderr

    site.write(engine_url=shared_site.engine_url.replace("127.0.0.1", "localhost"))
    done = site.cli("serve")
    assert done.returncode == 2 and "another controller already has the engine" in done.stderr


def test_a_controller_that_cannot_start_still_brings_the_lane_back(site):
    run = site.reach(site.start().submit(SLOW), "gating")
    site.kill()
    site.config["database"] = "sqlite:///no/such/folder.db"
    site.write()

    done = site.cli("serve")

    assert done.returncode == 2 and "cannot be opened" in done.stderr
    assert site.serving() == BASELINE
    site.cli("stop")  # as a reboot would
    site.config["database"] = "not a URL"
    site.write()
    assert site.cli("serve").returncode == 2 and site.serving() == BASELINE
    del site.config["database"]
    assert ending(site.start().finish(run)) == ("aborted", "restored")


def test_a_reboot_while_draining_starts_a_process_lane_again(site):
    site.settings["runtime"]["command"] += ["--sim-decode", "500"]
    body = {"messages": [{"role": "user", "content": "Write a long one"}], "max_tokens": 60_000}
    with httpx.stream(
        "POST", f"{site.start().lane_url}/v1/chat/completions", json=body | {"stream": True}
    ):
        run = site.reach(site.submit(GOOD), "draining")
        site.kill()
    site.cli("stop")

    assert ending(site.start().finish(run)) == ("aborted", "untouched")
    assert site.serving() == BASELINE

"""Ordinary trouble around a process lane: stray processes, a crowd at the API, an edited config."""

import os
import resource
import shutil
import signal
import socket

import psutil
import pytest

from tests.support import until
from tests.support.ports import spare_port
from tests.support.site import BASELINE, GOOD, ONLY_FIT, SLOW, ending, faulty, scrape, verified

fault = pytest.mark.fault


def cancelled(site, run):
    site.post(f"/runs/{run['id']}/cancel")
    return site.finish(run)


@fault("The engine's command makes its own process group")
def test_an_engine_behind_timeout_is_stopped_and_restored(site):
    site.settings["runtime"]["command"][:0] = ["timeout", "900"]
    run = site.start().canary(GOOD, policy=ONLY_FIT)
    assert ending(run) == ("passed", "restored") and verified(run)
    assert site.serving() == BASELINE and len(site.engines()) == 1


def test_a_taken_port_is_blamed_on_no_candidate(site):
    trial = site.start().canary(faulty("boot_port_taken"), policy=ONLY_FIT)
    assert ending(trial) == ("error", "restored") and verified(trial)
    assert "port is taken" in trial["reason"]
    assert "already in use" in site.get(trial["engine_log"])["log"]

    passed = site.canary(GOOD, policy=ONLY_FIT)
    site.fault_file.write_text("boot_port_taken")
    promotion = site.finish(site.approve(passed))
    assert ending(promotion) == ("error", "degraded") and "port is taken" in promotion["reason"]


@fault("A thousand idle connections to the API, at `ulimit -n 1024`")
def test_a_crowd_at_the_api_keeps_out_neither_a_restore_nor_the_operator(site):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    run = site.reach(site.start().submit(SLOW), "gating")
    psutil.Process(site.process.pid).rlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    address = ("127.0.0.1", int(site.url.rpartition(":")[2]))
    crowd = [socket.create_connection(address) for _ in range(1100)]
    for each in crowd[::2]:
        each.send(b"POST /sign-in HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9\r\n\r\n")
    site.reconnect()

    run = cancelled(site, run)

    for each in crowd:
        each.close()
    assert ending(run) == ("aborted", "restored") and verified(run)


@fault("The controller runs out of open files in a restore")
def test_a_restore_outlasts_a_shortage_of_files(site):
    run = site.reach(site.start().submit(SLOW), "gating")
    controller = psutil.Process(site.process.pid)
    usual = controller.rlimit(resource.RLIMIT_NOFILE)
    controller.rlimit(resource.RLIMIT_NOFILE, (8, usual[1]))
    site.post(f"/runs/{run['id']}/cancel")  # on a connection that is already open
    until(lambda: "Waiting for that to pass" in site.log, "the restore to fail")
    controller.rlimit(resource.RLIMIT_NOFILE, usual)

    run = site.finish(run)

    assert run["outcome"] == "restored" and verified(run)


def edit_port(site):
    port = spare_port()
    site.settings["runtime"]["command"][-1] = str(port)
    site.settings["engine_url"] = f"http://127.0.0.1:{port}"


@fault("The engine's port is edited while it runs")
@pytest.mark.long
def test_an_edited_port_waits_for_an_engine_there(site):
    site.start().promote()
    site.reach(site.submit(SLOW | {"model": "simulated/slow"}), "gating")
    site.kill()
    edit_port(site)

    site.start()

    assert site.serving() == GOOD["model"]
    (warning,) = site.lane()["warnings"]
    assert site.engine_url in warning and "gatekeeper stop" in warning
    site.kill()
    site.cli("stop")
    assert site.start().serving() == BASELINE
    (warning,) = until(lambda: site.lane()["warnings"], "the change to be told")
    assert "no run has put it there" in warning
    assert site.finish(site.post("/lanes/agents/rollback"))["outcome"] == "promoted"
    assert site.serving() == GOOD["model"]


@fault("A lane is renamed, or removed from the config")
def test_a_renamed_lane_keeps_its_engine_and_a_removed_one_can_be_stopped(site):
    site.add_lane("removed")
    site.start().await_state("serving", lane="removed")
    (engine,) = site.engines()
    site.http.put("/lanes/agents/schedules/nightly", json={"cron": "0 0 29 2 *"})
    site.kill()
    site.config["lanes"] = {"coders": site.settings}

    site.start(serving=False).await_state("serving", lane="coders")

    assert psutil.pid_exists(engine.pid) and site.serving() == BASELINE
    assert [each["lane"] for each in site.get("/schedules")["items"]] == ["coders"]
    assert ending(site.canary(GOOD, lane="coders", policy=ONLY_FIT)) == ("passed", "restored")
    assert "the lane removed has left the config, but still runs" in site.log
    assert "router and the engine of removed" in site.cli("stop", "--lane", "removed").stdout
    site.kill()
    site.config["lanes"] = {"renamed-again": site.settings}
    site.write()
    assert site.cli("stop").stdout == "Stopped the router and the engine of coders.\n"
    assert site.cli("stop").stdout == "Nothing was running here.\n"


@fault("A new lane's runtime hangs")
def test_a_new_lane_whose_runtime_hangs_delays_no_other(site):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        host = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        site.add_lane("new", runtime={"kind": "docker", "container": "new", "host": host})
        site.write()

        site.launch(timeout=45).await_state("serving")  # Docker's client waits a minute

        assert "has not been adopted yet" in site.http.get("/lanes/new").text
        state = scrape(f"{site.url}/metrics")("gatekeeper_lane_state", lane="new", state="down")
        assert state == [1]


def test_a_copy_of_a_lanes_folder_is_no_lane_and_stop_spares_what_a_controller_has(site):
    lanes, router = site.folder / ".gatekeeper/lanes", site.start().router_pid()
    shutil.copytree(lanes / "agents", lanes / "backup", ignore=shutil.ignore_patterns("handover"))
    assert site.cli("stop", "--lane", "backup").stdout == "Nothing was running here.\n"
    site.kill()
    (lanes / "agents/journal.json").unlink()

    assert site.start().router_pid() == router and len(site.engines()) == 1

    site.config["lanes"] = {"coders": site.settings}
    site.write()
    assert "already running" in site.cli("stop", "--lane", "agents").stderr
    assert site.serving() == BASELINE


def test_a_renamed_lane_takes_the_router_that_was_started_under_its_new_name(site):
    site.start().kill()
    os.kill(site.router_pid(), signal.SIGKILL)
    site.config["lanes"] = {"coders": site.settings}
    site.write()
    assert site.cli("router", "--replace").returncode == 0

    site.start(serving=False).await_state("serving", lane="coders")

    assert site.post("/lanes/coders/pause")["state"] == "paused"

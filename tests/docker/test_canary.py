"""Whole runs on a real Docker engine."""

import json
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from gatekeeper.simulator.traffic import live_traffic
from tests.support import ROOT, until
from tests.support.docker_engine import IMAGE, host_mounts
from tests.support.site import BASELINE, GOOD, ONLY_FIT, SIMULATOR, SLOW, ending, faulty, verified

pytestmark = pytest.mark.docker

# Asks by every name and address that the baseline had, and prints who answered.
NEIGHBOUR = """
import json, socket, sys, time, urllib.request
socket.setdefaulttimeout(0.3)
for _ in range(3000):
    for host in sys.argv[1:]:
        try:
            print(json.load(urllib.request.urlopen(f"http://{host}/v1/models"))["data"][0]["root"])
        except Exception:
            print("nobody")
    time.sleep(0.05)
"""


def started_at(container):
    container.reload()
    return container.attrs["State"]["StartedAt"]


def test_a_rejected_candidate_leaves_the_same_container_and_meets_no_client(docker_site, dockerd):
    site, baseline = docker_site, docker_site.run_engine()
    site.settings["router"]["hold"] = "0.5s"
    site.start()
    address = baseline.attrs["NetworkSettings"]["Networks"]["agents"]["IPAddress"]
    neighbours = [
        dockerd.client.containers.run(
            IMAGE,
            ["-u", "-c", NEIGHBOUR, *hosts],
            entrypoint=[sys.executable],
            volumes=host_mounts(),
            network=network,
            detach=True,
        )
        for network, hosts in {
            "agents": ["llm:8000", "vllm:8000", f"{address}:8000"],
            "host": [f"127.0.0.1:{site.engine_port}"],
        }.items()
    ]
    until(lambda: all(BASELINE.encode() in each.logs() for each in neighbours))
    candidate = faulty("eleven_calls")
    candidate["args"]["set"]["sim-decode"] = 15  # keeps the trial up for a few seconds

    with live_traffic(site.lane_url, "agent", every=0.05, tokens=500) as tally:
        until(lambda: tally[BASELINE])
        run = site.canary(candidate)
        answered = tally[BASELINE]
        until(lambda: tally[BASELINE] > answered)

    assert ending(run) == ("rejected", "restored") and verified(run)
    assert "10 times in one reply" in run["reason"]
    assert set(tally) == {BASELINE, "refused"}
    for neighbour in neighbours:
        assert set(Counter(neighbour.logs().decode().split())) == {BASELINE, "nobody"}
    baseline.reload()
    assert baseline.status == "running" and baseline.name == "vllm"
    assert baseline.attrs["HostConfig"]["RestartPolicy"]["Name"] == "unless-stopped"
    assert dockerd.names() == sorted(["vllm", *(each.name for each in neighbours)])


def test_runs_that_end_before_arming_leave_the_container_alone(docker_site):
    site, baseline = docker_site, docker_site.run_engine()
    site.start(drain={"poll": "20ms", "timeout": "0.5s"})
    before = started_at(baseline)

    missing = site.canary({"name": "typo", "image": "127.0.0.1:9/engine:2"})
    assert ending(missing) == ("error", "untouched")
    assert "127.0.0.1:9/engine:2 cannot be pulled" in missing["reason"]

    body = {"messages": [{"role": "user", "content": "Write a long one"}], "max_tokens": 50}
    ended = threading.Event()

    def slow_upload():
        yield json.dumps(body | {"stream": True}).encode()
        ended.wait(200)

    with ThreadPoolExecutor() as clients:
        url = f"{site.lane_url}/v1/chat/completions"
        request = clients.submit(httpx.post, url, content=slow_upload(), trust_env=False)
        until(lambda: site.lane()["router"]["in_flight"])
        busy = site.canary(GOOD)
        ended.set()
    assert request.result().text.endswith("data: [DONE]\n\n")
    assert ending(busy) == ("aborted", "untouched")
    assert "1 request still in flight" in busy["reason"]
    assert started_at(baseline) == before and site.serving() == BASELINE


@pytest.mark.long
def test_a_candidate_that_dies_or_hangs_is_rejected_for_that(docker_site):
    site = docker_site
    site.run_engine("--memory", "250m", "--memory-swap", "250m")
    site.start(startup_timeout="10s", probe_timeout="2s")
    for fault, reason in {
        "oom": "was OOM-killed",
        "exit": "exited with code 0",
        "hang": "hung: no token in 2 s",
        "boot_hang": "hung: it was not ready in 10 s",
        "boot_exit": "try --max-model-len 40960",
    }.items():
        run = site.canary(faulty(fault))
        assert ending(run) == ("rejected", "restored") and verified(run), run["reason"]
        assert run["reason"].startswith("The fit gate failed") and reason in run["reason"]
        assert "SIMULATED engine" in site.get(run["engine_log"])["log"]


def test_a_restarted_controller_restores_the_lane_after_kill_9(docker_site, dockerd):
    site, baseline = docker_site, docker_site.run_engine()
    run = site.reach(site.start().submit(SLOW), "gating")
    site.kill()

    run = site.start().finish(run)

    assert ending(run) == ("aborted", "restored") and verified(run)
    assert run["reason"] == "The controller stopped during the run."
    assert [each.id for each in dockerd.client.containers.list(all=True)] == [baseline.id]
    assert site.serving() == BASELINE


@pytest.mark.fault("The parked baseline is removed")
def test_a_removed_baseline_is_rebuilt_as_it_was(docker_site, dockerd):
    site = docker_site
    baseline = site.run_engine("-e", "TUNING=a b", "--shm-size", "1g", "-v", "/cache", "-l", "a=b")
    run = site.reach(site.start().submit(SLOW), "gating")
    baseline.remove()

    run = site.finish(run)

    assert ending(run) == ("aborted", "restored") and verified(run)
    assert "Someone else removed" in run["reason"]
    rebuilt, old = dockerd.client.containers.get("vllm").attrs, baseline.attrs
    assert rebuilt["Id"] != old["Id"] and rebuilt["Config"]["Labels"]["a"] == "b"
    assert sorted(rebuilt["Config"]["Env"]) == sorted(old["Config"]["Env"])
    for key in ("PortBindings", "RestartPolicy", "ShmSize"):
        assert rebuilt["HostConfig"][key] == old["HostConfig"][key]
    assert {m["Source"] for m in rebuilt["Mounts"]} == {m["Source"] for m in old["Mounts"]}
    assert "llm" in rebuilt["NetworkSettings"]["Networks"]["agents"]["Aliases"]
    assert site.lane()["baseline"]["sha256"] == run["baseline"]["sha256"]
    assert site.lane()["changed_at"] is None


@pytest.mark.fault("The daemon restarts after a promotion")
def test_promotion_survives_a_daemon_restart_and_rolls_back(docker_site, dockerd):
    site, baseline = docker_site, docker_site.run_engine(restart="always")
    dockerd.make_image("engine:2", f"ENTRYPOINT {json.dumps(SIMULATOR)}", "ENV FROM_NEW_IMAGE=1")

    run = site.start().promote(GOOD | {"image": "engine:2"})

    assert ending(run) == ("passed", "promoted") and verified(run)
    promoted = dockerd.client.containers.get("vllm").attrs
    assert promoted["Config"]["Env"] == ["FROM_NEW_IMAGE=1"]
    assert promoted["HostConfig"]["RestartPolicy"]["Name"] == "always"
    assert "llm" in promoted["NetworkSettings"]["Networks"]["agents"]["Aliases"]

    dockerd.stop()
    dockerd.start()
    httpx.get(f"{site.lane_url}/v1/models", trust_env=False, timeout=90)  # may get the one 502
    assert site.serving() == "simulated/new"
    assert [each.name for each in dockerd.client.containers.list()] == ["vllm"]

    back = site.finish(site.post("/lanes/agents/rollback"))
    assert ending(back) == ("passed", "promoted") and verified(back)
    again = dockerd.client.containers.get("vllm")
    assert (
        again.id == baseline.id and again.attrs["HostConfig"]["RestartPolicy"]["Name"] == "always"
    )
    assert dockerd.names() == ["vllm"] and site.serving() == BASELINE


@pytest.mark.fault("`network prune` and `system prune -af` mid-trial")
@pytest.mark.crashes
def test_a_prune_during_the_trial_cannot_take_the_baselines_parts(docker_site, dockerd):
    site = docker_site
    site.run_engine()
    dockerd.make_image("engine:2", f"ENTRYPOINT {json.dumps(SIMULATOR)}")
    run = site.reach(site.start().submit(SLOW | {"image": "engine:2"}), "gating")

    dockerd.cli("network", "prune", "-f")
    dockerd.cli("system", "prune", "-af", "--volumes")

    assert ending(site.finish(run)) == ("aborted", "restored")
    assert dockerd.names() == ["vllm"] and site.serving() == BASELINE


@pytest.mark.parametrize("restart", ["always", "unless-stopped"])
@pytest.mark.fault("The daemon restarts mid-trial")
@pytest.mark.crashes
def test_a_daemon_restart_is_not_blamed_on_the_candidate(docker_site, dockerd, restart):
    site, baseline = docker_site, docker_site.run_engine(restart=restart)
    run = site.reach(site.start().submit(SLOW), "gating")

    dockerd.stop()
    dockerd.start()

    run = site.finish(run)
    assert ending(run) == ("aborted", "restored"), run["reason"]
    assert [each.id for each in dockerd.client.containers.list(all=True)] == [baseline.id]
    assert site.serving() == BASELINE


@pytest.mark.fault("Someone replaces the baseline mid-trial")
def test_an_operators_own_container_is_kept(docker_site, dockerd):
    site, baseline = docker_site, docker_site.run_engine()
    run = site.reach(site.start().submit(SLOW), "gating")
    site.kill()
    baseline.remove()
    theirs = site.run_engine(arguments=["--max-model-len", "50000"])

    assert ending(site.start().finish(run)) == ("aborted", "restored")
    assert [each.id for each in dockerd.client.containers.list(all=True)] == [theirs.id]
    lane = site.lane()
    assert lane["changed_at"] and lane["previous"]["sha256"] == run["baseline"]["sha256"]


def test_a_baseline_that_a_stop_would_delete_is_refused(docker_site):
    site, baseline = docker_site, docker_site.run_engine("--rm", restart="no")
    before = started_at(baseline)

    run = site.start().canary(GOOD)

    assert ending(run) == ("error", "untouched") and "--rm" in run["reason"]
    assert started_at(baseline) == before


def test_a_missing_container_is_named(docker_site):
    docker_site.run_engine()
    docker_site.settings["runtime"]["container"] = "vlm"
    docker_site.write()

    done = docker_site.cli("serve")

    assert done.returncode == 2
    assert "runtime: Docker has no container named 'vlm'. Did you mean 'vllm'?" in done.stderr


@pytest.mark.fault("Someone stops a promotion")
@pytest.mark.crashes
def test_a_promotion_that_someone_stops_is_not_blamed_on_the_model(docker_site, dockerd):
    site, baseline = docker_site, docker_site.run_engine()
    passed = site.start().canary(GOOD | {"args": {"set": {"sim-boot-seconds": 3}}})
    run = site.approve(passed)
    until(
        lambda: dockerd.client.api.containers(filters={"label": f"lane-gatekeeper.run={run['id']}"})
    )

    dockerd.cli("kill", "vllm")

    assert ending(site.finish(run)) == ("aborted", "restored")
    assert dockerd.client.containers.get("vllm").id == baseline.id


@pytest.mark.long
def test_a_baseline_on_the_hosts_network(docker_site, dockerd):
    site = docker_site
    volumes = [f"--volume={mount}" for mount in host_mounts(site.folder)]
    place = ["--host", "127.0.0.1", "--port", site.engine_port]
    dockerd.cli(
        "run", "-d", "--name=vllm", "--network=host", *volumes, IMAGE, *site.engine_args, *place
    )
    site.reach(run := site.start().submit(SLOW), "gating")

    with pytest.raises(httpx.ConnectError):
        httpx.get(f"{site.engine_url}/health")

    site.post(f"/runs/{run['id']}/cancel")
    assert ending(site.promote()) == ("passed", "promoted") and site.serving() == "simulated/new"


@pytest.mark.fault("Docker is on another machine")
def test_a_docker_in_another_network_namespace_is_refused_with_no_outage(docker_site, dockerd):
    site, baseline = docker_site, docker_site.run_engine()
    site.write()
    boot = started_at(baseline)
    config = site.file.read_text().replace(site.engine_url, "http://192.0.2.7:8000")
    site.file.write_text(config)
    asking = (
        "import asyncio, sys, pathlib; from gatekeeper import app, config\n"
        "settings = config.file.load_config(pathlib.Path(sys.argv[1]))\n"
        "runtime = app.build_runtime(settings, 'agents')\n"
        "asyncio.run(runtime.prepare(asyncio.run(runtime.adopt()).recipe))"
    )
    command = [ROOT / "scripts/in-own-network.sh", sys.executable, "-c", asking, site.file]

    done = subprocess.run(command, capture_output=True, text=True)

    assert "so a trial could not be reached" in done.stderr and started_at(baseline) == boot


def test_a_patch_in_a_volume_is_promoted_only_as_it_was_tested(docker_site, dockerd):
    site = docker_site
    site.run_engine("--volume=patches:/patches")
    site.start()
    run = site.canary(GOOD, policy=ONLY_FIT)
    assert ending(run) == ("passed", "restored") and "unnoticed" not in str(run)

    dockerd.cli("exec", "vllm", "touch", "/patches/fix.py")

    refusal = site.http.post(f"/runs/{run['id']}/approve", json={"partial": True})
    assert "/patches in the engine's container has changed" in refusal.text
    dockerd.cli("exec", "vllm", "rm", "/patches/fix.py")
    assert ending(site.finish(site.approve(run))) == ("passed", "promoted")


@pytest.mark.long
def test_volumes_that_cannot_be_looked_at_take_the_operators_word(docker_site):
    site = docker_site
    site.run_engine("--volume=patches:/patches", "--env=PATH=/has-no-python")
    site.start(promotion="auto")

    run = site.canary(GOOD)

    assert ending(run) == ("passed", "restored")
    refusal = site.http.post(f"/runs/{run['id']}/approve", json={})
    assert "a change to its files would go unnoticed" in refusal.text
    assert ending(site.finish(site.approve(run))) == ("passed", "promoted")

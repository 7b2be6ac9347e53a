"""A Docker lane whose spare is on the same engine, or on a second one across a network."""

import httpx
import pytest

from gatekeeper.config.lane import DockerConfig, SpareConfig
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.docker.spare import DockerSpare
from gatekeeper.simulator.traffic import live_traffic
from tests.support import until
from tests.support.docker_engine import SSHD
from tests.support.site import BASELINE, GOOD, ONLY_FIT, SLOW, ending, unhindered

pytestmark = pytest.mark.docker


@pytest.mark.parametrize("where", ["here", pytest.param("elsewhere", marks=pytest.mark.long)])
def test_a_pass_a_promotion_and_a_rollback_hinder_nobody(docker_site, dockerd, where, request):
    spare = request.getfixturevalue("other_machine") if where == "elsewhere" else None
    site, original = docker_site, docker_site.run_engine()
    site.start(spare=spare.as_spare if spare else {})

    with live_traffic(site.lane_url, "agent", every=0.1) as tally:
        passed = site.canary(GOOD, policy=ONLY_FIT)
        assert ending(passed) == ("passed", "untouched"), passed["reason"]
        promotion = site.finish(site.approve(passed))
        rollback = site.finish(site.post("/lanes/agents/rollback"))

    assert ending(promotion) == ending(rollback) == ("passed", "promoted"), promotion["reason"]
    assert set(tally) == {BASELINE, "simulated/new"} and unhindered(site)
    assert [each.id for each in dockerd.client.containers.list()] == [original.id]
    assert not site.spare_engines()


@pytest.mark.fault("The spare's machine is away, or lacks a volume")
@pytest.mark.long
def test_trouble_with_another_machine_is_found_before_any_harm(docker_site, other_machine):
    site, engine = docker_site, docker_site.run_engine("-v", "weights:/weights")
    site.start(spare=other_machine.as_spare)

    lacking = site.canary(GOOD)
    assert ending(lacking) == ("error", "untouched")
    assert "The spare lacks the volume weights" in lacking["reason"]

    other_machine.client.volumes.create("weights")
    run = site.reach(site.submit(SLOW), "gating")

    def ask_without_a_key():
        try:
            return httpx.get(f"{site.spare_engines()[0].url}/v1/models", trust_env=False)
        except (httpx.TransportError, IndexError):
            return None

    assert until(ask_without_a_key, "the trial").status_code == 401
    other_machine.stop()
    assert site.finish(run)["verdict"] in ("aborted", "error")

    away = site.canary(GOOD)
    assert ending(away) == ("error", "untouched") and "--swap" in away["reason"]
    assert "spare" in site.cli("doctor").stdout
    engine.reload()
    assert engine.status == "running" and unhindered(site)
    assert ending(site.canary(GOOD, policy=ONLY_FIT, swap=True)) == ("passed", "restored")
    other_machine.start()
    site.canary(GOOD, policy=ONLY_FIT)
    assert other_machine.names() == []


@pytest.mark.skipif(not SSHD.exists(), reason="needs openssh-server")
def test_a_spare_is_reached_over_ssh(docker_site, other_machine):
    site, verbose = docker_site, GOOD | {"args": {"set": {"sim-fault": "boot_verbose"}}}
    site.run_engine()
    site.env["HOME"] = str(site.folder / "home")

    with other_machine.over_ssh(site.folder / "home") as host:
        run = site.start(spare={"host": host}, promotion="auto").canary(verbose)

    assert ending(run) == ("passed", "promoted"), run["reason"]
    assert not run["offline_seconds"] and other_machine.names() == []


def test_a_trial_asks_docker_for_the_spares_cards(tmp_path):
    lane = DockerConfig(kind="docker", container="vllm")
    every_card = {"Driver": "nvidia", "Count": -1, "Capabilities": [["gpu"]]}
    options = {"host": {"DeviceRequests": [every_card]}}
    recipe = Recipe(image="i", env={"CUDA_VISIBLE_DEVICES": "0,1"}, options=options)

    placed = DockerSpare(lane, SpareConfig(gpus=["2", "3"]), tmp_path).as_placed(recipe)

    assert placed.options["host"]["DeviceRequests"][0]["DeviceIDs"] == ["2", "3"]
    assert placed.env == {"NVIDIA_VISIBLE_DEVICES": "2,3"}

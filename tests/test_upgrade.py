"""From release 0.1.0 on a running lane, under traffic, by the steps of docs/upgrading.md."""

import json
import os
from pathlib import Path

import psutil
import pytest

from gatekeeper.simulator.traffic import live_traffic
from tests.support import until
from tests.support.pages import commands_of
from tests.support.site import BASELINE, GOOD, ONLY_FIT, ending, faulty

RELEASE = Path(os.environ.get("RELEASE_RIG", "none"))
NEVER = {"cron": "0 0 29 2 *"}

pytestmark = [
    pytest.mark.released,
    pytest.mark.skipif(not (RELEASE / "installed").exists(), reason="0.1.0 is not installed"),
]


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("process", marks=pytest.mark.crashes),
        pytest.param("docker", marks=pytest.mark.docker),
    ],
)
@pytest.mark.fault("An upgrade from 0.1.0 under traffic")
def test_history_approvals_schedules_and_rollback_targets_survive(site, kind, request):
    if kind == "docker":
        request.getfixturevalue("docker_site").run_engine()
    site.program = [RELEASE / "venv" / "bin" / "python", "-I", "-m", "gatekeeper"]
    (site.folder / "fit.json").write_text(json.dumps(ONLY_FIT))
    site.env["PYTHONSAFEPATH"] = "1"  # or its router would import the checkout
    site.start(policy="fit.json").promote(GOOD)
    rejected = faulty("duplicate_call") | {"policy": {"gates": ["duplicate_calls"]}}
    site.finish(site.post("/lanes/agents/candidates", rejected))
    waiting = site.canary({"name": "next", "model": "simulated/next"})
    site.http.put("/lanes/agents/schedules/leap", json=NEVER)
    history, old_router = site.get("/runs")["items"], site.router()
    assert old_router.owner is None

    def follow_the_page(command):
        (words,) = [each for each in commands_of("upgrading.md") if each[1] == command]
        done = site.cli(*words[1:])
        assert done.returncode == 0, done.stderr
        return done.stdout

    with live_traffic(site.lane_url, "agent", every=0.05, tokens=400) as tally:
        site.process.terminate()
        site.process.wait()
        site.program = None
        site.launch().await_state("serving")
        assert "It is from 0.1.0" in follow_the_page("lanes")
        assert (
            ending(site.canary(GOOD | {"model": "simulated/other"}, policy=ONLY_FIT))[0] == "passed"
        )
    assert tally.keys() == {"simulated/new"}

    with live_traffic(site.lane_url, "agent", every=0.05, tokens=400) as tally:
        until(lambda: tally["simulated/new"])
        follow_the_page("router")
        served = tally["simulated/new"]
        until(lambda: tally["simulated/new"] > served + 5)
    print("across the router's replacement:", dict(tally))
    until(lambda: is_dead(old_router.pid), "it to end")
    assert not site.lane()["warnings"] and site.router_pid() != old_router.pid

    now = site.get("/runs")["items"][1:]
    assert [(run["id"], ending(run)) for run in now] == [(r["id"], ending(r)) for r in history]
    assert [each["name"] for each in site.get("/schedules")["items"]] == ["leap"]
    assert site.post(f"/runs/{waiting['id']}/rejudge", {})["verdict"] == "passed"
    assert ending(site.finish(site.approve(waiting)))[1] == "promoted"
    for model in ("simulated/new", BASELINE):
        site.finish(site.post("/lanes/agents/rollback"))
        assert site.serving() == model


def is_dead(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True

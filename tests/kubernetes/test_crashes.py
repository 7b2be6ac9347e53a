"""`kill -9` after each write to the cluster, in a swap, a promotion and the recovery from them."""

import sys
from contextlib import suppress

import httpx
import pytest

from gatekeeper.simulator.traffic import live_traffic
from tests.support import ROOT, until
from tests.support.site import BASELINE, GOOD, ONLY_FIT, PACED, ending, unhindered, verified

pytestmark = pytest.mark.kubernetes

SCALE = RETIRE = OCCUPY = "PUT deployments"
SWITCH = ADVANCE = RELEASE = SCALE
CREATE, DELETE, MARK = "POST pods", "DELETE pods", "PATCH pods"


@pytest.fixture
def site(site):
    site.program = [sys.executable, "-m", "tests.kubernetes.crashing"]
    site.env["PYTHONPATH"] = str(ROOT)
    return site


def crash(namespace, path, body, writes, in_recovery=()):
    """Dies after `writes`, and then after each list of writes in the recovery."""
    site, before = namespace.site, namespace.deployment()["spec"]
    points, fuse = site.folder / "points", site.folder / "fuse"
    points.write_text("")
    fuse.write_text(str(len(writes)))
    with suppress(httpx.TransportError):
        site.post(path, body)
    site.process.wait(100)
    for more in in_recovery:
        writes = [*writes, *more]
        until(lambda: "deletionTimestamp" not in str(namespace.pods()), "pods to go", pause=0.1)
        fuse.write_text(str(len(writes)))
        site.spawn()
        site.process.wait(100)
    assert points.read_text().splitlines() == writes

    run = site.launch().finish(site.get("/runs", limit=1)["items"][0])

    assert ending(run) == ("aborted", "restored") and verified(run), run["reason"]
    assert site.serving() == BASELINE and namespace.deployment()["spec"] == before
    assert len(namespace.pods()) == before["replicas"] and site.lane()["changed_at"] is None


def test_a_crash_in_a_swap_loses_neither_the_lane_nor_its_replica_count(namespace):
    namespace.start(replicas=2)
    canary = "/lanes/agents/candidates", GOOD | {"swap": True}

    crash(namespace, *canary, [SCALE])
    crash(namespace, *canary, [SCALE, CREATE], in_recovery=[[DELETE], [SCALE]])


def test_a_crash_in_a_promotion_restores_though_the_cluster_keeps_no_history(namespace):
    site = namespace.start()
    namespace.patch("Deployment", "vllm", spec={"revisionHistoryLimit": 0})
    approval = f"/runs/{site.canary(GOOD)['id']}/approve", None

    crash(namespace, *approval, [SCALE, RETIRE])
    crash(namespace, *approval, [SCALE, RETIRE, OCCUPY], in_recovery=[[RETIRE], [OCCUPY]])


def test_a_crash_beside_two_replicas_or_in_their_roll_hinders_no_client(namespace):
    site = namespace.start(replicas=3, arguments=PACED)
    approval = f"/runs/{site.canary(GOOD, policy=ONLY_FIT)['id']}/approve", {"partial": True}
    first, later = [MARK, SWITCH], [MARK, ADVANCE]

    with live_traffic(site.lane_url, "agent", every=0.3, tokens=400) as tally:
        canary = "/lanes/agents/candidates", GOOD
        crash(namespace, *canary, [MARK, SCALE, CREATE], in_recovery=[[DELETE], [RELEASE]])
        assert set(tally) == {BASELINE}
        crash(namespace, *approval, first)
        crash(namespace, *approval, [*first, *later], in_recovery=[[MARK], first])
        crash(namespace, *approval, [*first, *later, *later, RELEASE])

    assert set(tally) == {BASELINE, "simulated/new"} and unhindered(site)

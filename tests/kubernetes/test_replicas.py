"""Several replicas on a real cluster, under streaming traffic."""

import json
import re
import subprocess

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
    unhindered,
    verified,
)

pytestmark = pytest.mark.kubernetes


def streams(site):
    return live_traffic(site.lane_url, "agent", every=0.3, tokens=800)


def names(namespace):
    return {pod["metadata"]["name"] for pod in namespace.pods()}


def with_own_faults(site):
    """Returns a candidate, and the file from which its engines read their faults."""
    (faults := site.folder / "its-faults").write_text("")
    return GOOD | {"args": {"set": {"sim-fault-file": str(faults)}}}, faults


def test_a_rejection_a_promotion_and_a_rollback_hold_and_cut_nothing(namespace):
    site = namespace.start(replicas=3, arguments=PACED)
    namespace.patch(
        "Deployment", "vllm", spec={"strategy": {"type": "Recreate", "rollingUpdate": None}}
    )
    before, pods = namespace.deployment()["spec"], names(namespace)
    assert "keep the lane open" in site.cli("submit", "simulated/new", "--dry-run").stdout

    with streams(site) as tally:
        run = site.reach(site.submit(faulty("duplicate_call")), "gating")
        assert site.lane()["state"] == "serving"
        rejected = site.finish(run)
        assert ending(rejected) == ("rejected", "restored"), rejected["reason"]
        assert len(pods & names(namespace)) == 2 and namespace.deployment()["spec"] == before
        passed = site.canary(GOOD)
        assert set(tally) == {BASELINE}

        promoted = site.finish(site.approve(passed))
        assert ending(promoted) == ("passed", "promoted"), promoted["reason"]
        assert site.serving() == "simulated/new"
        assert namespace.deployment()["spec"] | {"template": before["template"]} == before
        rolled_back = site.finish(site.post("/lanes/agents/rollback"))

    assert ending(rolled_back) == ("passed", "promoted"), rolled_back["reason"]
    assert site.serving() == BASELINE and namespace.deployment()["spec"] == before
    assert set(tally) == {BASELINE, "simulated/new"} and unhindered(site)
    for run in (rejected, promoted, rolled_back):
        assert verified(run) and not run["offline_seconds"]
        assert "in each of 3 pods" in run["verification"][0]["detail"]
    print(dict(tally))


def test_a_replica_that_fails_gets_no_client_and_undoes_those_before_it(namespace):
    site = namespace.start(replicas=3, arguments=PACED)
    before, (candidate, faults) = namespace.deployment()["spec"], with_own_faults(site)
    passed = site.canary(candidate, policy=ONLY_FIT)

    with streams(site) as tally:
        run = site.approve(passed)
        until(lambda: tally["simulated/new"], "the first replica")
        faults.write_text("unknown_tool")
        run = site.finish(run)

    assert ending(run) == ("rejected", "restored") and verified(run), run["reason"]
    assert "direct_tool_call: in the pod" in run["reason"]
    assert namespace.deployment()["spec"] == before and site.serving() == BASELINE
    assert set(tally) == {BASELINE, "simulated/new"} and unhindered(site)


def test_a_pass_that_promotes_itself_begins_in_the_trials_place(namespace, site):
    site.settings["promotion"] = "auto"
    namespace.start(replicas=2, arguments=PACED)

    with streams(site) as tally:
        run = site.canary(GOOD)

    assert ending(run) == ("passed", "promoted") and verified(run), run["reason"]
    assert set(tally) == {BASELINE, "simulated/new"} and unhindered(site)
    # Kubernetes scales before it rolls, so an old pod may exist for a moment. None is waited for.
    notes = re.findall(r"is verified, and serves (\S+)\.", site.log)
    assert notes == ["good", "good"] and "is restoring" not in site.log


def test_a_trial_gives_its_place_back_when_a_replica_beside_it_hangs(namespace, site):
    site.settings |= {"heartbeat": "1s", "probe_timeout": "5s"}
    namespace.start(replicas=2)
    candidate, _ = with_own_faults(site)
    candidate["args"]["set"] |= SLOW["args"]["set"]
    run = site.reach(site.submit(candidate), "gating")
    (other,) = (name for name in names(namespace) if "trial" not in name)

    site.fault_file.write_text("hang")
    until(lambda: other not in names(namespace), "the replica to be restarted")
    site.fault_file.write_text("")
    run = site.finish(run)

    assert ending(run) == ("aborted", "restored") and verified(run), run["reason"]
    assert f"{other} hangs" in run["reason"] and site.serving() == BASELINE


def test_a_trial_gives_its_place_back_when_a_replica_beside_it_is_lost(namespace):
    site = namespace.start(replicas=2)
    run = site.reach(site.submit(SLOW), "gating")

    namespace.evict(next(pod for pod in namespace.pods() if "trial" not in pod["metadata"]["name"]))
    run = site.finish(run)

    assert ending(run) == ("aborted", "restored") and verified(run), run["reason"]
    assert len(namespace.pods()) == 2 and site.serving() == BASELINE


def test_a_roll_that_cannot_be_scheduled_leaves_the_others_serving_until_it_recovers(namespace):
    site = namespace.start(replicas=3, pending_timeout="2s", arguments=PACED)
    before, passed = namespace.deployment()["spec"], site.canary(GOOD, policy=ONLY_FIT)
    pods = names(namespace)
    namespace.offer_node(False)

    with streams(site) as tally:
        run = site.finish(site.approve(passed))
        assert ending(run) == ("error", "degraded") and "cannot be scheduled" in run["reason"]
        assert len(pods & names(namespace)) == 2
        namespace.offer_node(True)
        namespace.await_engine()
        assert site.post("/lanes/agents/recover")["state"] == "serving"

    assert namespace.deployment()["spec"] == before
    assert set(tally) == {BASELINE} and unhindered(site)


def test_without_the_right_to_mark_a_pod_only_a_swap_runs(namespace):
    site = namespace.start(replicas=2)
    older = [{"op": "replace", "path": "/rules/2/verbs", "value": ["list", "create", "delete"]}]
    namespace.kubectl("patch", "role/gatekeeper", "--type=json", "-p", json.dumps(older))

    refused = site.canary(GOOD, policy=ONLY_FIT)
    swapped = site.canary(GOOD, policy=ONLY_FIT, swap=True)

    assert ending(refused) == ("error", "untouched") and "rbac.yaml" in refused["reason"]
    assert ending(swapped) == ("passed", "restored") and swapped["offline_seconds"]


@pytest.mark.parametrize("replicas", [1, 2])
def test_helm_4_upgrades_a_release_after_a_promotion(namespace, site, cluster, replicas):
    (templates := site.folder / "chart" / "templates").mkdir(parents=True)
    (templates.parent / "Chart.yaml").write_text("{apiVersion: v2, name: llm, version: 1.0.0}")
    cluster.kubeconfig(admin := site.folder / "admin", cluster.token, namespace.name)

    def helm(**engine):
        manifest = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "vllm"}}
        spec = namespace.engine_spec(**engine) | {"strategy": {"type": "Recreate"}}
        (templates / "engine.yaml").write_text(json.dumps(manifest | {"spec": spec}))
        command = [cluster.programs / "helm", "upgrade", "--install", "llm", templates.parent]
        environment = {"KUBECONFIG": admin, "HOME": site.folder}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        namespace.await_engine()

    namespace.offer_node(True)
    helm(replicas=replicas)
    namespace.give_to_site()
    site.start()
    assert ending(site.promote()) == ("passed", "promoted")

    helm(replicas=replicas + 1, arguments=PACED)

    until(lambda: site.lane()["changed_at"] and site.serving() == BASELINE, "Helm's engine")
    managers = namespace.deployment()["metadata"]["managedFields"]
    assert ("helm", "Apply") in {(each["manager"], each["operation"]) for each in managers}

"""Runs on a real cluster. The controller has only the rights of the shipped Role."""

import json

import pytest
from ruamel.yaml import YAML

from gatekeeper.simulator.traffic import live_traffic
from tests.support import until
from tests.support.cluster import REGISTRY
from tests.support.site import (
    BASELINE,
    GOOD,
    ONLY_FIT,
    SIMULATOR,
    SLOW,
    ending,
    faulty,
    unhindered,
    verified,
)

pytestmark = pytest.mark.kubernetes


def test_a_rejected_candidate_is_restored_and_meets_no_client(namespace):
    site = namespace.start()
    before = namespace.deployment()

    with live_traffic(site.lane_url, "agent", every=0.5) as tally:
        run = site.canary(faulty("duplicate_call"))

    assert ending(run) == ("rejected", "restored") and verified(run), run["reason"]
    assert set(tally) == {BASELINE}
    after = namespace.deployment()
    assert after["spec"] == before["spec"]
    assert after["metadata"]["annotations"] == before["metadata"]["annotations"]
    assert not namespace.pods("trial")


def test_a_good_one_is_promoted_on_every_replica_and_rolled_back(namespace, cluster):
    digest = cluster.make_image(f"{REGISTRY}/engine:2", SIMULATOR)
    site = namespace.start(replicas=2)
    before = namespace.deployment()["spec"]

    run = site.promote(GOOD | {"image": f"{REGISTRY}/engine:2"})

    assert ending(run) == ("passed", "promoted") and verified(run), run["reason"]
    assert "in each of 2 pods" in run["verification"][0]["detail"]
    assert site.serving() == "simulated/new"
    images = [pod["spec"]["containers"][0]["image"] for pod in namespace.pods()]
    assert images == [f"{REGISTRY}/engine:2@{digest}"] * 2
    printed = YAML().load(site.cli("recipe", "--lane", "agents").stdout)
    assert printed["spec"]["template"]["spec"] == namespace.deployment()["spec"]["template"]["spec"]

    run = site.finish(site.post("/lanes/agents/rollback"))

    assert ending(run) == ("passed", "promoted") and verified(run), run["reason"]
    assert site.serving() == BASELINE and namespace.deployment()["spec"] == before


def test_one_broken_replica_fails_verification(namespace, site):
    own_file = "/dev/termination-log"  # every container has one that it can write
    namespace.start(replicas=2, arguments=["--sim-fault-file", own_file])
    broken = namespace.pods()[1]["metadata"]["name"]
    namespace.kubectl("exec", broken, "--", "/bin/sh", "-c", f"echo unknown_tool > {own_file}")

    run = site.canary(GOOD)

    assert ending(run) == ("error", "untouched")
    assert f"direct_tool_call: in the pod {broken}" in run["reason"]


def test_an_oom_kill_is_the_candidates_own_in_a_trial_and_in_a_promotion(namespace):
    site = namespace.start(resources={"limits": {"memory": "300Mi"}})
    (faults := site.folder / "its-faults").write_text("")
    candidate = GOOD | {"args": {"set": {"sim-fault-file": str(faults)}}}
    passed = site.canary(candidate)
    faults.write_text("oom")

    for run in (site.approve(passed), site.submit(candidate)):
        run = site.finish(run)
        assert ending(run) == ("rejected", "restored") and "OOM" in run["reason"], run["reason"]
    assert "SIMULATED engine" in site.get(run["engine_log"])["log"]


def test_an_unschedulable_pod_is_no_verdict_and_the_restore_waits(namespace, site):
    namespace.start(pending_timeout="2s")
    namespace.offer_node(False)

    run = site.reach(site.submit(GOOD), "restoring")
    until(lambda: namespace.pods() and not namespace.pods("trial"), "the baseline's new pod")
    namespace.offer_node(True)
    run = site.finish(run)

    assert ending(run) == ("error", "restored") and verified(run)
    assert "cannot be scheduled" in run["reason"] and "affinity/selector" in run["reason"]
    assert {gate["status"] for gate in run["gates"]} == {"skipped"}


def test_what_would_fight_or_fail_is_refused_before_any_change(namespace):
    site = namespace.start()
    (pod,) = namespace.pods()

    def refusal(candidate=GOOD):
        run = site.canary(candidate)
        assert ending(run) == ("error", "untouched"), run["reason"]
        return run["reason"]

    assert "cannot pull its image" in refusal(GOOD | {"image": f"{REGISTRY}/engine:typo"})
    needs_gpu = {"gates": [{"gate": "fit", "min_free_memory": 100}]}
    assert "needs a GPU reading" in refusal(GOOD | {"policy": needs_gpu})

    for part, mark, tool in [
        ("annotations", "argocd.argoproj.io/tracking-id", "Argo CD"),
        ("labels", "kustomize.toolkit.fluxcd.io/name", "Flux"),
    ]:
        namespace.patch("Deployment", "vllm", metadata={part: {mark: "agents"}})
        assert f"managed by {tool}" in refusal()
        namespace.patch("Deployment", "vllm", metadata={part: {mark: None}})

    no_creating = [{"op": "replace", "path": "/rules/2/verbs", "value": ["list", "delete"]}]
    namespace.kubectl("patch", "role/gatekeeper", "--type=json", "-p", json.dumps(no_creating))
    assert 'cannot create resource "pods"' in refusal()

    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "vllm"}
    scaling = {"scaleTargetRef": target, "maxReplicas": 3}
    namespace.create("HorizontalPodAutoscaler", "busy-hours", spec=scaling)
    assert "autoscaler busy-hours" in refusal()
    doctor = site.cli("doctor", "--json")
    failed = [each for each in json.loads(doctor.stdout)["items"] if each["status"] == "failed"]
    assert [each["check"] for each in failed] == ["swap"] and "busy-hours" in failed[0]["detail"]

    until(lambda: not namespace.pods("fetch"), "the pod that pulled to go")
    assert [each["metadata"]["uid"] for each in namespace.pods()] == [pod["metadata"]["uid"]]


def test_scaling_during_a_trial_aborts_it_and_the_count_is_kept(namespace):
    site = namespace.start()
    run = site.reach(site.submit(SLOW), "gating")
    (trial,) = namespace.pods()
    assert trial["spec"]["restartPolicy"] == "Never" and "ownerReferences" not in trial["metadata"]
    assert trial["status"]["podIP"] not in namespace.kubectl("get", "endpointslices", "-o", "json")

    namespace.patch("Deployment", "vllm", spec={"replicas": 2})
    run = site.finish(run)

    assert ending(run) == ("aborted", "restored") and "started the baseline" in run["reason"]
    assert len(namespace.pods()) == 2 and site.serving() == BASELINE


def test_an_edit_during_a_trial_aborts_it_and_is_kept(namespace):
    site = namespace.start(replicas=2)
    run = site.reach(site.submit(SLOW), "gating")

    edited = {"name": "engine", "args": ["simulated/theirs", *site.engine_args[1:]]}
    namespace.patch("Deployment", "vllm", spec={"template": {"spec": {"containers": [edited]}}})
    run = site.finish(run)

    assert ending(run) == ("aborted", "restored") and "edited" in run["reason"]
    assert len(namespace.pods()) == 2
    assert site.serving() == site.lane()["baseline"]["model"] == "simulated/theirs"


def test_a_deleted_deployment_degrades_the_lane_until_it_is_back(namespace):
    site = namespace.start()
    run = site.reach(site.submit(SLOW), "gating")

    namespace.delete("Deployment", "vllm")
    run = site.finish(run)

    assert ending(run) == ("aborted", "degraded") and "Apply its manifest" in run["reason"]
    namespace.run_engine()
    assert site.post("/lanes/agents/recover")["state"] == "serving"
    assert site.serving() == BASELINE and not namespace.pods("trial")


def test_a_restart_between_runs_is_no_change_and_an_eviction_no_verdict(namespace):
    site = namespace.start()
    namespace.kubectl("rollout", "restart", "deployment/vllm")
    namespace.await_engine()

    run = site.reach(site.submit(SLOW), "gating")
    namespace.evict(namespace.pods("trial")[0])
    run = site.finish(run)

    assert ending(run) == ("aborted", "restored") and "evicted" in run["reason"]
    assert (site.lane()["changed_at"], site.lane()["previous"]) == (None, None)


def test_a_trial_that_is_ready_but_out_of_reach_is_not_taken_for_hung(namespace, site):
    """Its loopback address stands in for a NetworkPolicy, which this cluster does not enforce."""
    site.settings["startup_timeout"] = "40s"
    namespace.start(
        readinessProbe={"exec": {"command": ["/bin/true"]}, "timeoutSeconds": 30},
        arguments=["--host", "$(HOST)"],
        env=[{"name": "HOST", "value": "0.0.0.0"}],
    )

    run = site.canary(GOOD | {"env": {"HOST": "127.0.0.1"}})

    assert ending(run) == ("error", "restored") and "NetworkPolicies" in run["reason"]


def test_replicas_that_work_are_served_and_left_alone_while_another_is_pending(namespace):
    site = namespace.start(pending_timeout="2s")
    (pod,) = namespace.pods()
    namespace.offer_node(False)
    namespace.patch("Deployment", "vllm", spec={"replicas": 2})

    lane = site.post("/lanes/agents/recover")

    assert lane["state"] == "degraded" and "cannot be scheduled" in lane["problem"]
    assert site.serving() == BASELINE
    assert pod["metadata"]["uid"] in [each["metadata"]["uid"] for each in namespace.pods()]
    namespace.offer_node(True)
    namespace.await_engine()
    assert site.post("/lanes/agents/recover")["state"] == "serving"


def test_the_watch_rolls_a_crash_back_and_a_revert_by_hand_is_kept(namespace, site):
    site.settings |= {"promotion": "auto", "watch": "1h", "heartbeat": "0.5s"}
    namespace.start()
    original = namespace.deployment()["spec"]["template"]
    (turn := site.folder / "turn").write_text("")
    candidate = GOOD | {"args": {"set": {"sim-fault-file": str(turn)}}, "policy": ONLY_FIT}
    assert ending(site.canary(candidate)) == ("passed", "promoted")

    turn.write_text("exit")
    site.finish(site.post("/lanes/agents/checks"))
    run = site.finish(until(lambda: site.get("/runs", kind="rollback")["items"], "the watch")[0])

    assert "crashed" in run["reason"] and verified(run) and site.serving() == BASELINE

    turn.write_text("")
    assert ending(site.canary(candidate)) == ("passed", "promoted")
    run = site.reach(site.submit(SLOW), "gating")
    namespace.patch("Deployment", "vllm", spec={"template": original})

    assert ending(site.finish(run)) == ("aborted", "restored") and site.serving() == BASELINE


def test_with_a_spare_the_copy_runs_beside_the_deployment(namespace, site):
    site.settings["spare"] = {}
    namespace.start()
    (pod,) = namespace.pods()

    with live_traffic(site.lane_url, "agent", every=0.5) as tally:
        passed = site.canary(GOOD, policy=ONLY_FIT)
        assert ending(passed) == ("passed", "untouched"), passed["reason"]
        assert [each["metadata"]["uid"] for each in namespace.pods()] == [pod["metadata"]["uid"]]
        assert set(tally) == {BASELINE}
        promotion = site.finish(site.approve(passed))

    assert ending(promotion) == ("passed", "promoted") and verified(promotion), promotion["reason"]
    assert set(tally) == {BASELINE, "simulated/new"} and unhindered(site)
    assert len(namespace.pods()) == 1


def test_what_a_config_map_holds_is_promoted_only_as_it_was_tested(namespace):
    for name in ("files", "variables"):
        namespace.create("ConfigMap", name, data={"SETTING": "tested"})
    variables = [{"configMapRef": {"name": "variables"}}]
    site = namespace.start(volume={"configMap": {"name": "files"}}, envFrom=variables)
    run = site.canary(GOOD, policy=ONLY_FIT)

    for name, what in (("files", "/own"), ("variables", "A variable from a ConfigMap")):
        namespace.patch("ConfigMap", name, data={"SETTING": "edited"})
        refusal = site.http.post(f"/runs/{run['id']}/approve", json={"partial": True})
        assert f"{what} in the engine's container has changed" in refusal.text
        namespace.patch("ConfigMap", name, data={"SETTING": "tested"})

    assert ending(site.finish(site.approve(run))) == ("passed", "promoted")


def test_a_trial_that_would_escape_a_network_policy_is_refused(namespace):
    site, closed = namespace.start(), {"policyTypes": ["Egress"]}
    engines = {"matchLabels": {"app": "llm"}}
    namespace.create("NetworkPolicy", "engine", spec=closed | {"podSelector": engines})

    run = site.canary(GOOD, policy=ONLY_FIT)

    assert ending(run) == ("error", "untouched") and "NetworkPolicy engine" in run["reason"]
    trials = {"matchExpressions": [{"key": "lane-gatekeeper/run", "operator": "Exists"}]}
    namespace.create("NetworkPolicy", "trials", spec=closed | {"podSelector": trials})
    assert ending(site.canary(GOOD, policy=ONLY_FIT)) == ("passed", "restored")

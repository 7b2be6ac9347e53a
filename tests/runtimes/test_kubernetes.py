"""The parts of the Kubernetes runtime that need no cluster."""

import json
import subprocess
import sys
from copy import deepcopy

import pytest
from ruamel.yaml import YAML

from gatekeeper import app
from gatekeeper.config.file import load_config
from gatekeeper.config.lane import KubernetesConfig
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.formats.export import as_command
from gatekeeper.recipes.formats.pod import engine_port, recipe_of, spec_of
from gatekeeper.recipes.overlay import Overlay
from gatekeeper.recipes.recipe import Placement, differences
from gatekeeper.recipes.redaction import Redactor
from gatekeeper.runtimes.base import RuntimeFailure, RuntimeUnreachable
from gatekeeper.runtimes.kubernetes.deployment import Deployment
from gatekeeper.runtimes.kubernetes.images import with_digest
from gatekeeper.runtimes.kubernetes.pods import Pod, engine_state
from gatekeeper.runtimes.kubernetes.refusals import refusals, risks
from gatekeeper.runtimes.kubernetes.trial import trial_pod
from gates.common.documents import validate
from gates.common.errors import InputError
from tests.support import ROOT, until
from tests.support.ports import spare_port
from tests.support.site import GATEKEEPER

TOKEN = {"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}}
ENGINE = {
    "name": "vllm",
    "image": "vllm/vllm-openai:v1",
    "imagePullPolicy": "IfNotPresent",
    "args": ["--model", "org/old", "--served-model-name", "agent"],
    "env": [TOKEN, {"name": "HF_HOME", "value": "/cache"}],
    "ports": [{"containerPort": 8000, "hostPort": 8000}],
    "resources": {"limits": {"nvidia.com/gpu": "2"}},
    "livenessProbe": {"httpGet": {"path": "/health", "port": 8000}},
    "aFieldFromTheFuture": True,
}
SIDECAR = {"name": "proxy", "image": "proxy", "env": [{"name": "API_KEY", "value": "sidecars-key"}]}
CONFIG = KubernetesConfig(kind="kubernetes", deployment="llm", container="vllm")


def spec(**engine):
    return {"containers": [SIDECAR, ENGINE | engine], "subdomain": "llm"}


def recipe(**engine):
    return recipe_of(spec(**engine), "vllm", Placement(name="llm", node="gpu-1"))


def deployment(metadata=None, pod=None, **fields):
    labels = {"app": "llm", "tier": "gpu", "identity": "yes", "app.kubernetes.io/instance": "x"}
    template = {"metadata": {"labels": labels}, "spec": pod or spec()}
    own = {"replicas": 1, "selector": {"matchLabels": {"app": "llm"}}, "template": template}
    head = {"name": "llm", "uid": "1"} | (metadata or {})
    return Deployment({"metadata": head, "spec": own | fields, "status": {}}, [], [], "vllm")


def laid_over(baseline, **changes):
    overlay = Overlay(validate({"name": "new", **changes}, Candidate, "candidate"), baseline, True)
    draft = overlay.draft()
    pinned = recipe_of(spec_of(draft), "vllm", draft.placement)  # as `prepare` ends
    return overlay.finish(pinned, ["agent"])


@pytest.mark.parametrize(
    "launch",
    [
        {},
        {"args": ["org/old", "--served-model-name", "agent"]},
        {"command": ["vllm", "serve"], "args": ["org/old", "--served-model-name", "agent"]},
        {"command": ["sh", "-c"], "args": ["vllm serve org/old --served-model-name agent"]},
    ],
)
def test_a_candidate_changes_the_model_and_nothing_else(launch):
    baseline = recipe(**launch)
    assert spec_of(baseline) == spec(**launch)

    candidate = laid_over(baseline, model="org/new")

    assert differences(baseline, candidate) == [("model", "org/old", "org/new")]
    engine = spec_of(candidate)["containers"][1]
    assert engine | {"args": None} == ENGINE | launch | {"args": None}
    assert recipe_of(spec_of(candidate), "vllm", Placement()).sha256 == candidate.sha256


@pytest.mark.parametrize("image", [{}, {"image": "vllm/vllm-openai:v2"}])
@pytest.mark.parametrize("launch", [{}, {"command": ["vllm", "serve"]}])
def test_a_serve_line_is_started_as_the_baseline_is(launch, image):
    whole = {"command": "vllm serve org/new --served-model-name agent"}

    engine = spec_of(laid_over(recipe(**launch), recipe=whole, **image))["containers"][1]

    words = [*engine.get("command", []), *engine["args"]]
    assert words == [*launch.get("command", []), "org/new", "--served-model-name", "agent"]


@pytest.mark.parametrize("extra", [{"mounts": ["/etc:/host"]}, {"settings": {"privileged": True}}])
def test_a_candidate_gets_no_host_path_or_privilege(extra):
    with pytest.raises(InputError, match="only Docker can give"):
        laid_over(recipe(), recipe={"command": "vllm serve org/new", **extra})


@pytest.mark.parametrize(
    ("engine", "port"),
    [
        ({"args": ["org/old", "--port", "9000"]}, 9000),
        ({"args": ["org/old", "--port", "$(PORT)"], "ports": [{"containerPort": 81}]}, 81),
        ({"ports": []}, 8000),
    ],
)
def test_the_engines_port(engine, port):
    assert engine_port(recipe(**engine)) == port


def test_what_is_printed_keeps_references_and_masks_values():
    text = as_command(Redactor().recipe(recipe(args=["org/old", "--seed", "$(SEED)", "on"])))

    engine = YAML().load(text)["spec"]["template"]["spec"]["containers"][1]
    assert engine["env"][0] == TOKEN and engine["args"][2:] == ["$(SEED)", "on"]
    assert "sidecars-key" not in text


def service(**selector):
    return {"metadata": {"name": "front"}, "spec": {"selector": selector}}


def test_a_trial_is_selected_by_nothing_and_runs_on_the_baselines_node():
    baseline = recipe()
    untouched = deepcopy(baseline)

    pod = trial_pod(deployment(), [service(tier="gpu")], baseline, "run1")

    own = {"lane-gatekeeper/trial-of": "llm", "lane-gatekeeper/run": "run1"}
    assert pod["metadata"]["labels"] == {"identity": "yes"} | own
    text = json.dumps(pod["spec"])
    assert not [word for word in ("hostPort", "livenessProbe", "subdomain") if word in text]
    assert "gpu-1" in json.dumps(pod["spec"]["affinity"]) and baseline == untouched
    with pytest.raises(RuntimeFailure, match="Service front would send traffic"):
        trial_pod(deployment(), [service(**own)], baseline, "run1")


OPERATOR = {"controller": True, "kind": "InferenceService", "name": "llm"}
FLUX = {"labels": {"helm.toolkit.fluxcd.io/name": "llm"}}


@pytest.mark.parametrize(
    ("found", "cause"),
    [
        (deployment({"managedFields": [{"manager": "argocd-controller"}]}), "managed by Argo CD"),
        (deployment(FLUX), "managed by Flux"),
        (deployment({"ownerReferences": [OPERATOR]}), "belongs to the InferenceService"),
        (deployment(paused=True), "is paused"),
        (deployment(pod=spec() | {"hostNetwork": True}), "hostNetwork"),
        (deployment(pod=spec(name="other")), "has no container 'vllm'"),
    ],
)
def test_what_would_fight_a_swap(found, cause):
    (refusal,) = refusals(found, [], CONFIG)
    assert cause in refusal


def test_what_would_not():
    others = [{"spec": {"scaleTargetRef": {"kind": "Deployment", "name": "web"}}}]
    helm = deployment({"labels": {"app.kubernetes.io/instance": "llm"}})
    assert not list(refusals(helm, others, CONFIG))
    suspended = CONFIG.model_copy(update={"allow_gitops": True})
    assert not list(refusals(deployment(FLUX), [], suspended))


def test_a_moving_tag_and_a_promotion_that_git_lacks_are_warned_of():
    assert not list(risks(deployment(FLUX)))
    (moving,) = risks(deployment(pod=spec(imagePullPolicy="Always")))
    promoted = {"annotations": {"lane-gatekeeper/made-by": f"run1 {deployment().id}"}}
    (drift,) = risks(deployment(FLUX | promoted))
    assert "tag may have moved" in moving and "undoes the promotion" in drift


@pytest.mark.parametrize(
    ("image", "image_id", "pinned"),
    [
        ("vllm/x:1", "docker.io/vllm/x@sha256:a", "vllm/x:1@sha256:a"),
        ("host:5000/x", "host:5000/x@sha256:a", "host:5000/x@sha256:a"),
        ("x:1", "docker.io/library/import-1@sha256:a", "x:1"),
        ("x:1", "sha256:a", "x:1"),
        ("x@sha256:b", "docker.io/library/x@sha256:a", "x@sha256:b"),
    ],
)
def test_an_image_is_pinned_only_to_its_own_digest(image, image_id, pinned):
    assert with_digest(image, image_id) == pinned


def fate_of(state, before=None, **status):
    engine = {"name": "vllm", "state": state, "lastState": {"terminated": before} if before else {}}
    metadata = {"name": "p", "creationTimestamp": "2026-01-01T00:00:00Z"}
    status |= {"podIP": "10.0.0.1", "containerStatuses": [engine]}
    return engine_state([Pod({"metadata": metadata, "spec": {}, "status": status}, "vllm")])


OOM = {"reason": "OOMKilled", "exitCode": 137, "finishedAt": "2026-01-02T00:00:00Z"}


def test_an_earlier_oom_kill_is_a_restart_and_a_crash_loop_the_engines_own():
    again = fate_of({"running": {}}, OOM)
    assert (again["running"], again["oom"], again["restarted_after"]) == (
        True,
        False,
        "an OOM kill",
    )
    assert again["boot"] > fate_of({"running": {}})["boot"]
    looping = fate_of({"waiting": {"reason": "CrashLoopBackOff"}}, OOM)
    assert (looping["running"], looping["oom"], looping["obstacle"]) == (False, True, None)


LOST_NODE = [{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": "True"}]
FAILED_INIT = [{"name": "weights", "state": {"terminated": {"exitCode": 1, "reason": "Error"}}}]


@pytest.mark.parametrize(
    ("state", "status", "cause"),
    [
        ({"terminated": {"exitCode": 137}}, {"reason": "Evicted"}, "stopped by the cluster"),
        ({"waiting": {"reason": "CreateContainerConfigError"}}, {}, "cannot start"),
        ({"running": {}}, {"conditions": LOST_NODE}, "stopped reporting"),
        ({"waiting": {}}, {"initContainerStatuses": FAILED_INIT}, "init container weights"),
    ],
)
def test_the_clusters_faults_are_not_the_engines(state, status, cause):
    exit_reason = fate_of(state, **status)
    assert (
        exit_reason["exit_code"] is None
        and exit_reason["obstacle"].fault
        and cause in exit_reason["obstacle"].text
    )


def on_kubernetes(site, kubeconfig):
    (site.folder / "kubeconfig").write_text(kubeconfig)
    site.write(runtime={"kind": "kubernetes", "deployment": "llm", "kubeconfig": "kubeconfig"})
    return app.build_runtime(load_config(site.file), "agents")


@pytest.mark.parametrize("text", ["", "{", "clusters: 3"])
async def test_a_bad_kubeconfig_is_named(site, text):
    with pytest.raises(RuntimeFailure, match="no usable kubeconfig"):
        await on_kubernetes(site, text).observe()


async def test_a_cluster_that_is_away_may_come_back(site):
    document = {
        "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{spare_port()}"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    }
    with pytest.raises(RuntimeUnreachable, match="does not answer"):
        await on_kubernetes(site, json.dumps(document)).observe()


@pytest.mark.long
def test_without_the_extra_the_service_loads_and_says_what_to_install(site):
    on_kubernetes(site, "")
    program = "import sys; sys.modules['kubernetes'] = None; import gatekeeper.__main__"
    command = [sys.executable, "-c", program, "serve", "-c", site.file]

    done = subprocess.run(command, capture_output=True, text=True, env=site.env, timeout=120)

    assert done.returncode == 2 and "pip install '.[kubernetes]'" in done.stderr


def test_the_shipped_config_and_role_name_the_same_deployment():
    folder = ROOT / "deploy" / "kubernetes"
    (lane,) = load_config(folder / "gatekeeper.yaml").lanes.values()
    role = next(each for each in YAML().load_all(folder / "rbac.yaml") if each["kind"] == "Role")
    assert role["rules"][0]["resourceNames"] == [lane.runtime.deployment]


def test_stop_leaves_a_router_elsewhere_alone(site):
    """The pid that it reports is another machine's."""
    site.settings["router"]["control"] = f"127.0.0.1:{spare_port()}"
    on_kubernetes(site, "")
    router = subprocess.Popen([*GATEKEEPER, "router", "-c", site.file], env=site.env)
    try:
        until(lambda: "it answers at" in site.cli("doctor").stdout, "the router")

        assert "runs elsewhere" in site.cli("stop").stdout
        assert site.router_pid() == router.pid
    finally:
        router.kill()
        router.wait()

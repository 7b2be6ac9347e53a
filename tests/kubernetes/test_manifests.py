"""deploy/kubernetes, applied as the docs say. The test adds what its bare cluster lacks."""

import json
import shutil
import sys
from pathlib import Path

import httpx
import pytest

from tests.kubernetes.namespace import MANIFESTS, borrowed_python
from tests.support import until
from tests.support.cluster import REGISTRY
from tests.support.site import BASELINE, GOOD, SLOW, TOKEN, ending, verified

pytestmark = pytest.mark.kubernetes

KEY = "the-engines-own-key"
API, ROUTER = "10.90.0.10", "10.90.0.11"  # Kubernetes hands out higher addresses first


def fit_to_the_cluster(namespace, folder):
    """It has no registry, no DNS and no storage class."""
    program = Path(sys.executable).with_name("gatekeeper")
    config = "GATEKEEPER_CONFIG=/etc/gatekeeper/gatekeeper.yaml"  # as in deploy/Dockerfile
    path = f"PATH={program.parent}:/usr/bin"
    namespace.cluster.make_image(f"{REGISTRY}/gatekeeper:0.3.0", [str(program)], env=[config, path])
    for name, size in (("controller", "5Gi"), ("router", "1Gi")):
        (disk := folder / name).mkdir()
        disk.chmod(0o777)
        volume = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}}
        namespace.create("PersistentVolume", name, spec=volume | {"hostPath": {"path": str(disk)}})
    volumes, mounts = borrowed_python()
    hosts = {"engine": namespace.engine_address, "gatekeeper-router": ROUTER}
    aliases = [{"ip": address, "hostnames": [name]} for name, address in hosts.items()]
    patches = []
    for name, container, address in (
        ("gatekeeper", "controller", API),
        ("gatekeeper-router", "router", ROUTER),
    ):
        containers = [{"name": container, "volumeMounts": mounts}]
        pod = {"volumes": volumes, "hostAliases": aliases, "containers": containers}
        for version, kind, spec in (
            ("apps/v1", "Deployment", {"template": {"spec": pod}}),
            ("v1", "Service", {"clusterIP": address}),
        ):
            head = {"apiVersion": version, "kind": kind, "metadata": {"name": name}}
            patches.append({"patch": json.dumps(head | {"spec": spec})})
    return patches


def edit(file, changes):
    text = file.read_text()
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    file.write_text(text)


def await_api(site):
    until(lambda: answers(site), "the controller's Service", pause=0.2)


def answers(site):
    try:
        return site.http.get(f"{site.url}/healthz", timeout=2).is_success
    except httpx.TransportError:
        return False


def test_the_shipped_manifests_keep_a_lane_whose_key_is_a_secret(namespace, site):
    namespace.create("Secret", "engine", stringData={"key": KEY})
    key = {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "engine", "key": "key"}}}
    namespace.run_engine(arguments=["--api-key", "$(KEY)"], env=[key])
    tokens = {"GATEKEEPER_TOKEN": TOKEN, "GATEKEEPER_ROUTER_TOKEN": "the-routers-token"}
    namespace.create("Secret", "gatekeeper", stringData=tokens)
    copy = shutil.copytree(MANIFESTS, site.folder / "manifests")
    patches = f"patches: {json.dumps(fit_to_the_cluster(namespace, site.folder))}\nresources:"
    place = {"namespace: default": f"namespace: {namespace.name}", "resources:": patches}
    edit(copy / "kustomization.yaml", place | {"newName: lane-": f"newName: {REGISTRY}/"})
    edit(copy / "gatekeeper.yaml", {"# engine_key": "engine_key"})
    edit(copy / "controller.yaml", {"# env:": "env:", "YOURS, key: YOURS": "engine, key: key"})

    namespace.kubectl("apply", "--kustomize", copy)
    site.move(f"{API}:8480", f"{ROUTER}:8000", KEY)
    for name in ("gatekeeper-router", "gatekeeper"):
        namespace.kubectl("rollout", "status", f"deployment/{name}", "--timeout=200s")
    await_api(site)
    namespace.await_engine()
    site.await_state("serving")

    inside = ["exec", "deployment/gatekeeper", "--", "gatekeeper"]
    findings = json.loads(namespace.kubectl(*inside, "doctor", "--json"))["items"]
    assert {each["status"] for each in findings} == {"passed"}, findings
    run = site.reach(site.submit(SLOW, policy="smoke"), "gating")
    (controller,) = [p for p in namespace.pods() if p["spec"]["serviceAccountName"] == "gatekeeper"]
    namespace.cluster.kill_container(controller)
    until(lambda: not answers(site), "the controller to die")
    await_api(site)
    assert ending(site.finish(run)) == ("aborted", "restored") and site.serving() == BASELINE

    submit = ["submit", GOOD["model"], "--policy", "smoke", "--wait", "--json"]
    passed = json.loads(namespace.kubectl(*inside, *submit))
    run = site.finish(site.approve(passed))

    assert ending(run) == ("passed", "promoted") and verified(run), run["reason"]
    assert site.serving() == "simulated/new"
    assert namespace.deployment()["spec"]["template"]["spec"]["containers"][0]["env"] == [key]
    state = [file for file in (site.folder / "controller").rglob("*") if file.is_file()]
    assert "journal.json" in [file.name for file in state]
    assert not [file for file in state if KEY.encode() in file.read_bytes()]

"""A user's namespace: an engine's Deployment and Service, and a lane that has the shipped Role."""

import json
import os
import secrets
from pathlib import Path

import pytest

from tests.support import ROOT, until
from tests.support.cluster import ENGINE, NODE, Cluster
from tests.support.docker_engine import host_mounts

MANIFESTS = ROOT / "deploy" / "kubernetes"


def borrowed_python(*more):
    """The volumes, and their mounts."""
    paths = dict(enumerate(mount.split(":")[0] for mount in host_mounts(*more)))
    return (
        [{"name": f"host-{at}", "hostPath": {"path": path}} for at, path in paths.items()],
        [{"name": f"host-{at}", "mountPath": path, "readOnly": True} for at, path in paths.items()],
    )


class Namespace:
    def __init__(self, cluster, site):
        self.cluster, self.site, self.name = cluster, site, f"test-{secrets.token_hex(3)}"
        self.create("Namespace", self.name)
        ports = [{"port": 8000}]
        service = self.create(
            "Service", "engine", spec={"selector": {"app": "llm"}, "ports": ports}
        )
        self.engine_address = service["spec"]["clusterIP"]

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("--namespace", self.name, *arguments, **options)

    def _path(self, kind, name=""):
        groups = {"Deployment": "/apis/apps/v1", "HorizontalPodAutoscaler": "/apis/autoscaling/v2"}
        groups["NetworkPolicy"] = "/apis/networking.k8s.io/v1"
        inside = (
            "" if kind in ("Namespace", "PersistentVolume", "Node") else f"/namespaces/{self.name}"
        )
        plural = f"{kind.lower()}s".replace("cys", "cies")
        return f"{groups.get(kind, '/api/v1')}{inside}/{plural}/{name}".rstrip("/")

    def _send(self, method, kind, name="", **options):
        response = self.cluster.http.request(method, self._path(kind, name), **options)
        assert response.is_success, response.text
        return response.json()

    def create(self, kind, name, **fields):
        return self._send("POST", kind, json={"metadata": {"name": name}, **fields})

    def get(self, kind, name=""):
        return self._send("GET", kind, name)

    def patch(self, kind, name, **fields):
        strategic = {"Content-Type": "application/strategic-merge-patch+json"}
        return self._send("PATCH", kind, name, content=json.dumps(fields), headers=strategic)

    def delete(self, kind, name=""):
        return self._send("DELETE", kind, name)

    def evict(self, pod):
        name = pod["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self._send("POST", "Pod", f"{name}/eviction", json=eviction)

    def offer_node(self, offered):
        """To this namespace's engines alone, since tests share the node."""
        self.patch("Node", NODE, metadata={"labels": {self.name: "yes" if offered else None}})

    def deployment(self):
        return self.get("Deployment", "vllm")

    def pods(self, part=""):
        return [pod for pod in self.get("Pod")["items"] if part in pod["metadata"]["name"]]

    def run_engine(self, **engine):
        self.offer_node(True)
        self.create("Deployment", "vllm", spec=self.engine_spec(**engine))

    def engine_spec(self, replicas=1, arguments=(), volume=None, **settings):
        volumes, mounts = borrowed_python(self.site.folder)
        if volume:
            volumes.append({"name": "own", **volume})
            mounts.append({"name": "own", "mountPath": "/own"})
        engine = {
            "name": "engine",
            "image": ENGINE,
            "args": [*self.site.engine_args, *arguments],
            "volumeMounts": mounts,
            "readinessProbe": {"httpGet": {"path": "/health", "port": 8000}, "periodSeconds": 1},
        }
        engine["readinessProbe"] |= {"timeoutSeconds": 30}  # the machine may be busy
        pod = {
            "containers": [engine | settings],
            "volumes": volumes,
            "nodeSelector": {self.name: "yes"},
        }
        labels = {"app": "llm", "release": "one", "team": "agents"}
        template = {"metadata": {"labels": labels}, "spec": pod}
        selector = {"matchLabels": {"release": "one"}}
        return {"replicas": replicas, "selector": selector, "template": template}

    def await_engine(self):
        def rolled_out():
            now = self.deployment()
            counts = [
                now["status"].get(key) for key in ("replicas", "updatedReplicas", "readyReplicas")
            ]
            heard = now["status"].get("observedGeneration") == now["metadata"]["generation"]
            return heard and set(counts) == {now["spec"]["replicas"]}

        until(rolled_out, "the engine's pods", pause=0.1)

    def give_to_site(self):
        """The site's controller runs outside the cluster, with the service account's rights."""
        self.kubectl("apply", "--filename", MANIFESTS / "rbac.yaml")
        token = self.kubectl("create", "token", "gatekeeper").strip()
        self.cluster.kubeconfig(self.site.folder / "kubeconfig", token, self.name)
        self.site.settings |= {
            "runtime": {"kind": "kubernetes", "deployment": "vllm", "kubeconfig": "kubeconfig"},
            "engine_url": f"http://{self.engine_address}:8000",
        }

    def start(self, pending_timeout="60s", **engine):
        self.give_to_site()
        self.site.settings["runtime"]["pending_timeout"] = pending_timeout
        self.run_engine(**engine)
        self.site.start(serving=False)
        self.await_engine()
        self.site.await_state("serving")
        return self.site

    def close(self):
        self.delete("Deployment")
        self._send("DELETE", "Pod", params={"gracePeriodSeconds": 1})


@pytest.fixture(scope="session")
def cluster():
    if not (folder := os.environ.get("TEST_CLUSTER")):
        pytest.skip("run this tier with `make test-kubernetes`")
    return Cluster(Path(folder))


@pytest.fixture
def namespace(cluster, site):
    namespace = Namespace(cluster, site)
    yield namespace
    namespace.close()

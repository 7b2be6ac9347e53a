"""One namespace of a cluster, in plain JSON, so that no field unknown to the client is lost."""

import json
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from urllib3 import Retry
from urllib3.exceptions import HTTPError

from gatekeeper.config.lane import KubernetesConfig
from gatekeeper.recipes.formats.pod import Json
from gatekeeper.runtimes.base import RuntimeFailure, RuntimeUnreachable, uninterrupted
from gates.common.files import located
from gates.common.units import clip

if TYPE_CHECKING:
    from kubernetes.client import ApiClient

TIMEOUT_SECONDS = 20
MANAGER = "lane-gatekeeper"  # our name in a Deployment's managedFields
OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")

_BUSY = (429, 500, 502, 503, 504)
_GROUPS = {
    "deployments": "apis/apps/v1",
    "replicasets": "apis/apps/v1",
    "horizontalpodautoscalers": "apis/autoscaling/v2",
    "networkpolicies": "apis/networking.k8s.io/v1",
    "pods": "api/v1",
    "services": "api/v1",
}


class Refusal(RuntimeFailure):
    def __init__(self, status: int, message: str) -> None:
        lacks_right = status == 403 and " cannot " in message
        fix = " Grant the Role in deploy/kubernetes/rbac.yaml." if lacks_right else ""
        super().__init__(f"Kubernetes refused a request ({message.rstrip('.')}).{fix}")
        self.status = status


class Api:
    def __init__(self, config: KubernetesConfig, home: Path) -> None:
        self._config = config
        self._home = home

    async def get(self, kind: str, name: str) -> Json | None:
        try:
            return dict(json.loads(await self.send("GET", kind, f"/{name}")))
        except Refusal as refusal:
            if refusal.status == 404:
                return None
            raise

    async def list(self, kind: str, labels: dict[str, str] | None = None) -> list[Json]:
        selector = ",".join(f"{key}={value}" for key, value in (labels or {}).items())
        return list(json.loads(await self.send("GET", kind, labelSelector=selector))["items"])

    async def create_pod(self, pod: Json, **query: str) -> None:
        await self.send("POST", "pods", body=pod, **query)

    async def replace(self, deployment: Json, **query: str) -> Json:
        """Writes the Deployment, which is refused with 409 if it has changed since it was read."""
        path = f"/{deployment['metadata']['name']}"
        sent = self.send("PUT", "deployments", path, deployment, fieldManager=MANAGER, **query)
        return dict(json.loads(await sent))

    async def annotate_pod(self, name: str, annotations: dict[str, str], **query: str) -> None:
        patch = {"metadata": {"annotations": annotations}}
        try:
            await self.send("PATCH", "pods", f"/{name}", patch, **query)
        except Refusal as refusal:
            if refusal.status != 404:
                raise

    async def delete_pod(self, name: str) -> None:
        try:
            # With no grace at all the pod would vanish while its engine still held the GPUs.
            await self.send("DELETE", "pods", f"/{name}", gracePeriodSeconds="1")
        except Refusal as refusal:
            if refusal.status != 404:
                raise

    async def send(
        self, method: str, kind: str, path: str = "", body: Json | None = None, **query: str
    ) -> bytes:
        return await uninterrupted(lambda: self._send(method, kind, path, body, query))

    def _send(
        self, method: str, kind: str, path: str, body: Json | None, query: dict[str, str]
    ) -> bytes:
        client, namespace = self._connection
        from kubernetes.client.exceptions import ApiException
        from kubernetes.config import ConfigException

        body_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        away = f"Kubernetes does not answer at {client.configuration.host}"
        try:
            request = client.param_serialize(
                method,
                f"/{_GROUPS[kind]}/namespaces/{namespace}/{kind}{path}",
                query_params=list(query.items()),
                header_params={"Content-Type": body_type},
                body=body,
                auth_settings=["BearerToken"],
            )
            response = client.call_api(*request, _request_timeout=TIMEOUT_SECONDS)
            data: bytes = response.read()
        except (HTTPError, ApiException, ConfigException, OSError) as error:
            cause = clip(str(getattr(error, "reason", error)), 200)
            raise RuntimeUnreachable(f"{away} ({cause}). Check the cluster.") from None
        if response.status in _BUSY:
            raise RuntimeUnreachable(f"{away} ({_message(data)}). Check the cluster.")
        if response.status >= 300:
            raise Refusal(response.status, _message(data))
        return data

    @cached_property
    def _connection(self) -> tuple["ApiClient", str]:
        try:
            from kubernetes.client import ApiClient, Configuration
        except ImportError:
            raise RuntimeFailure(
                "The Kubernetes client is not installed. In lane-gatekeeper's folder, run: "
                "pip install '.[kubernetes]'"
            ) from None
        settings = Configuration()
        try:
            namespace = self._sign_in(settings)
        except Exception as error:  # the loader passes on whatever its parsers raise
            raise RuntimeFailure(
                f"There is no usable kubeconfig ({clip(str(error), 200)}). "
                "Set `kubeconfig` and `context`, or run the controller in the cluster."
            ) from None
        settings.retries = Retry(
            3, backoff_factor=0.2, status_forcelist=_BUSY, raise_on_status=False
        )
        return ApiClient(settings), self._config.namespace or namespace

    def _sign_in(self, settings: Any) -> str:
        """Returns the namespace that the credentials suggest."""
        from kubernetes import config as loader

        file, name = self._config.kubeconfig, self._config.context
        if not (file or name) and "KUBERNETES_SERVICE_HOST" in os.environ:
            loader.load_incluster_config(settings)
            return OWN_NAMESPACE.read_text().strip()
        path = str(located(self._home, file)) if file else None
        loader.load_kube_config(path, name, settings, persist_config=False)
        contexts, current = loader.list_kube_config_contexts(path)
        chosen = next((each for each in contexts if each["name"] == name), current)
        return str(chosen["context"].get("namespace", "default"))


def _message(data: bytes) -> str:
    try:
        return clip(json.loads(data)["message"], 400)
    except (ValueError, LookupError, TypeError):
        return clip(data.decode(errors="replace"), 200)

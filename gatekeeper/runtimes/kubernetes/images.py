"""Has the lane's nodes pull an image while the baseline still serves, and learns its digest."""

import asyncio
import logging
import secrets
import time

from gatekeeper.recipes.formats.pod import Json
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import RuntimeFailure
from gatekeeper.runtimes.kubernetes.api import Api
from gatekeeper.runtimes.kubernetes.pods import Pod
from gatekeeper.runtimes.kubernetes.trial import RUN
from gates.common.units import duration

log = logging.getLogger(__name__)

FETCH_FOR = "lane-gatekeeper/fetch-for"
POLL_SECONDS = 0.25
PULL_SECONDS = 3600
# A quota may insist on figures.
_RESOURCES = {
    "requests": {"cpu": "10m", "memory": "64Mi"},
    "limits": {"cpu": "1", "memory": "256Mi"},
}


async def fetch(api: Api, lane: str, recipe: Recipe, nodes: set[str], refresh: bool) -> str:
    """Returns the image's name, with the digest where the node knows one."""
    if refresh:
        try:
            return await _fetch(api, lane, recipe, nodes, refresh=True)
        except RuntimeFailure as failure:  # it may have been loaded onto the nodes by hand
            log.warning("%s is used as the nodes have it: %s", recipe.image, failure)
    return await _fetch(api, lane, recipe, nodes, refresh=False)


async def _fetch(api: Api, lane: str, recipe: Recipe, nodes: set[str], refresh: bool) -> str:
    image = str(recipe.image)
    for node in sorted(nodes):  # one by one, so that all get what the first one got
        pod = _fetching_pod(lane, recipe, image, node, refresh)
        try:
            await api.create_pod(pod)
            image = with_digest(image, await _image_id(api, lane, pod["metadata"]["name"], image))
        finally:
            await api.delete_pod(pod["metadata"]["name"])
    return image


async def clear_fetches(api: Api, lane: str) -> None:
    for pod in await api.list("pods", {FETCH_FOR: lane}):
        await api.delete_pod(pod["metadata"]["name"])


def with_digest(image: str, image_id: str) -> str:
    """Adds the digest to an image's name. One that was loaded by hand may have none."""
    source, _, digest = image_id.partition("@")
    name, _, tag = image.rpartition(":")
    repository = name if name and "/" not in tag else image
    known = digest and f"/{source}".endswith(f"/{repository}")
    return f"{image}@{digest}" if known and "@" not in image else image


async def _image_id(api: Api, lane: str, name: str, image: str) -> str:
    deadline, cause = time.monotonic() + PULL_SECONDS, f"it took over {duration(PULL_SECONDS)}"
    while time.monotonic() < deadline:
        pods = [Pod(each, "task") for each in await api.list("pods", {FETCH_FOR: lane})]
        if not (pod := next((each for each in pods if each.name == name), None)):
            cause = f"someone removed the pod {name}"
            break
        if pod.end:
            return pod.image_id
        if pod.obstacle and pod.obstacle.fault:
            cause = pod.obstacle.text
            break
        await asyncio.sleep(POLL_SECONDS)
    raise RuntimeFailure(
        f"The image {image} could not be fetched: {cause}. "
        "Check its name, and the Deployment's imagePullSecrets."
    )


def _fetching_pod(lane: str, recipe: Recipe, image: str, node: str, refresh: bool) -> Json:
    # If the image lacks that command, the pull has happened all the same.
    container = {"image": image, "command": ["true"]}
    container |= {"imagePullPolicy": "Always"} if refresh else {}
    return small_pod(f"{lane}-fetch-{secrets.token_hex(3)}", lane, recipe, node, container)


def small_pod(name: str, lane: str, recipe: Recipe, node: str, changes: Json) -> Json:
    """Returns a pod with an engine's image and user, and no GPU. `changes` are its container's."""
    pod, engine = recipe.options["pod"], recipe.options["container"]
    container = {
        "name": "task",
        "image": recipe.image,
        "imagePullPolicy": engine["imagePullPolicy"],
        "resources": _RESOURCES,
        "securityContext": engine.get("securityContext", {}),
    }
    shared = ("imagePullSecrets", "serviceAccountName", "securityContext", "tolerations")
    spec = {key: pod[key] for key in shared if key in pod} | {
        "containers": [container | changes],
        "nodeName": node,
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
    }
    labels = {FETCH_FOR: lane, RUN: "task"}  # the NetworkPolicies of trials select the second
    metadata = {"name": name, "labels": labels}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

"""Runs a task in a small pod that has an engine's image and volumes, and none of its Secrets."""

import asyncio
import base64
import secrets
import zlib

from gatekeeper.recipes.formats.pod import (
    Json,
    lasting_mounts,
    lasting_volumes,
    variables_from_maps,
)
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.aside import POLL_SECONDS, REPORT_FILE, Ended, SideTask
from gatekeeper.runtimes.base import RuntimeFailure
from gatekeeper.runtimes.kubernetes.api import Api
from gatekeeper.runtimes.kubernetes.images import FETCH_FOR, small_pod
from gatekeeper.runtimes.kubernetes.pods import Pod

FOLDER = "/gatekeeper-job"
MAX_SECONDS = 600
_REPORT = "\ngatekeeper's report: "
# A pod takes no files and gives none back, so they travel in a variable and in its log.
_UNPACK_AND_RUN = f"""
import base64, io, os, subprocess, sys, tarfile, zlib
packed = zlib.decompress(base64.b64decode(os.environ["GATEKEEPER_FILES"]))
archive = tarfile.open(fileobj=io.BytesIO(packed))
archive.extractall("/", [each for each in archive if each.isfile()])
subprocess.run(sys.argv[1:], check=True)
print({_REPORT!r} + open("{FOLDER}/{REPORT_FILE}").read())
"""


async def run_aside(api: Api, lane: str, recipe: Recipe, node: str, task: SideTask) -> Ended:
    name = f"{lane}-job-{secrets.token_hex(3)}"
    try:
        await api.create_pod(_pod(name, lane, recipe, node, task))
        pod = await _ended(api, lane, name)
        log = (await api.send("GET", "pods", f"/{name}/log")).decode(errors="replace")
    finally:
        await api.delete_pod(name)
    log, _, report = log.partition(_REPORT)
    return Ended(report.encode() or None, pod.end.get("message") or log)


async def _ended(api: Api, lane: str, name: str) -> Pod:
    while True:
        pods = [Pod(each, "task") for each in await api.list("pods", {FETCH_FOR: lane})]
        if not (pod := next((each for each in pods if each.name == name), None)):
            raise RuntimeFailure(f"Someone removed the pod {name}.")
        if pod.end:
            return pod
        if pod.obstacle and pod.obstacle.fault:
            raise RuntimeFailure(f"The cluster ran no task: {pod.obstacle.text}.")
        await asyncio.sleep(POLL_SECONDS)


def _pod(name: str, lane: str, recipe: Recipe, node: str, task: SideTask) -> Json:
    mounts, from_maps = list(lasting_mounts(recipe).values()), variables_from_maps(recipe)
    packed = base64.b64encode(zlib.compress(task.archive(FOLDER))).decode()
    own = recipe.env | {"GATEKEEPER_FILES": packed, "NVIDIA_VISIBLE_DEVICES": "void"}
    container = {
        "command": ["python3", "-ES", "-c", _UNPACK_AND_RUN, *(task.argv(FOLDER) or [])],
        "workingDir": recipe.options["container"].get("workingDir"),
        "env": [*from_maps["env"], *({"name": k, "value": v} for k, v in own.items())],
        "envFrom": from_maps["envFrom"],
        "volumeMounts": [
            *(each | {"readOnly": True} for each in mounts),
            {"name": "gatekeeper-job", "mountPath": FOLDER},
        ],
    }
    pod = small_pod(name, lane, recipe, node, container)
    used = {each["name"] for each in mounts}
    volumes = [each for each in lasting_volumes(recipe) if each["name"] in used]
    pod["spec"]["volumes"] = [*volumes, {"name": "gatekeeper-job", "emptyDir": {}}]
    pod["spec"]["activeDeadlineSeconds"] = MAX_SECONDS
    return pod

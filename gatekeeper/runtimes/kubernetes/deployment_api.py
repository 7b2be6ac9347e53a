"""Reads and writes a lane's Deployment, and waits for the cluster to follow."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from gatekeeper.config.lane import KubernetesConfig
from gatekeeper.recipes.formats.pod import Json, spec_of
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import Instance, RuntimeFailure
from gatekeeper.runtimes.kubernetes.api import MANAGER, Api, Refusal
from gatekeeper.runtimes.kubernetes.deployment import MADE_BY, Deployment, template_id

POLL_SECONDS = 0.2
WRITE_TRIES = 10
LINGER_SECONDS = 60  # past its grace; a pod on a lost node never goes, and must not hold a restore

Change = Callable[[Deployment], Json | None]


class DeploymentApi:
    def __init__(self, api: Api, config: KubernetesConfig, startup_timeout: float) -> None:
        self._api, self._config, self._startup_timeout = api, config, startup_timeout

    async def find(self) -> Deployment | None:
        if not (document := await self._api.get("deployments", self._config.deployment)):
            return None
        labels = document["spec"]["selector"].get("matchLabels")
        sets, pods = [await self._api.list(kind, labels) for kind in ("replicasets", "pods")]
        return Deployment(document, sets, pods, self._config.container)

    async def read(self) -> Deployment:
        if not (deployment := await self.find()):
            raise RuntimeFailure(
                f"There is no Deployment '{self._config.deployment}'. "
                "Apply its manifest, or correct `deployment` and `namespace`."
            )
        return deployment

    async def write(self, change: Change) -> None:
        """Makes a change, and gives the changed fields back to whoever managed them.

        A server-side apply, such as Helm 4's, is refused over a field that another manager has.
        """
        before = await self._write(change)
        await self._write(lambda now: _disowned(now, before or now))

    async def rehearse(self, change: Change) -> None:
        await self._write(change, dryRun="All")

    async def template_for(self, recipe: Recipe, run_id: str) -> tuple[str, Json, dict[str, str]]:
        """Returns the id of a new template, the template, and the annotation that goes with it."""
        deployment = await self.read()
        template = deployment.template | {"spec": spec_of(recipe)}
        # Defaults and webhooks have their say in a template, and so in its id.
        draft = deployment.changed(0, template)
        del draft["metadata"]["resourceVersion"]
        new_id = template_id(await self._api.replace(draft, dryRun="All"))
        return new_id, template, {MADE_BY: f"{run_id} {new_id}"}

    async def await_state(self, holds: Callable[[Deployment], bool]) -> None:
        """Waits for as long as a pod may take to stop, or until the Deployment is deleted."""

        async def is_over() -> bool:
            now = await self.find()
            return not now or holds(now)

        if deployment := await self.find():
            await wait(is_over, deployment.template["spec"]["terminationGracePeriodSeconds"])

    async def await_start(self, find: Callable[[], Awaitable[Instance | None]]) -> Instance:
        """Waits until the cluster has started it, or plainly will not. The instance says which."""
        began = unhindered = time.monotonic()
        while True:
            if (instance := await find()) is None:
                raise RuntimeFailure("Someone else removed the engine as it was starting.")
            now, obstacle = time.monotonic(), instance.obstacle
            unhindered = unhindered if obstacle and obstacle.fault else now
            stuck = now - unhindered > self._config.pending_timeout
            if not obstacle or stuck or now - began > self._startup_timeout:
                return instance
            await asyncio.sleep(POLL_SECONDS)

    async def _write(self, change: Change, **query: str) -> Deployment | None:
        """Decides again if the Deployment changed meanwhile. Returns what it decided on."""
        tries_left = WRITE_TRIES
        while True:
            try:
                if (deployment := await self.find()) and (document := change(deployment)):
                    await self._api.replace(document, **query)
                return deployment
            except Refusal as refusal:
                if refusal.status != 409 or not (tries_left := tries_left - 1):
                    raise
            await asyncio.sleep(POLL_SECONDS)


async def wait(condition: Callable[[], Awaitable[bool]], grace: float) -> None:
    deadline = time.monotonic() + grace + LINGER_SECONDS
    while not await condition() and time.monotonic() < deadline:
        await asyncio.sleep(POLL_SECONDS)


def _disowned(now: Deployment, before: Deployment) -> Json | None:
    """Returns the document with the managers that it had, except those that have written since."""
    managers, latest = _managers(before), _managers(now)
    for key, entry in latest.items():
        if entry.get("time") != managers.get(key, {}).get("time"):
            managers[key] = entry
    others = [entry for entry in managers.values() if entry["manager"] != MANAGER]
    if not (others and any(entry["manager"] == MANAGER for entry in latest.values())):
        return None
    return now.document | {"metadata": now.document["metadata"] | {"managedFields": others}}


def _managers(deployment: Deployment) -> dict[tuple[str, str, str | None], Json]:
    entries = deployment.document["metadata"].get("managedFields", [])
    return {(each["manager"], each["operation"], each.get("subresource")): each for each in entries}

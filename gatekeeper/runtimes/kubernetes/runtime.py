"""The runtime's calls. Each change is a single write, so a crash leaves nothing half done."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from gatekeeper.common.disk import private_folder, write_durably
from gatekeeper.config.lane import KubernetesConfig
from gatekeeper.recipes.formats.pod import Json, recipe_of, spec_of
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.aside import Ended, SideTask
from gatekeeper.runtimes.base import MAX_LOG_BYTES, Capabilities, Instance, Runtime, RuntimeFailure
from gatekeeper.runtimes.kubernetes import images
from gatekeeper.runtimes.kubernetes.api import Api, Refusal
from gatekeeper.runtimes.kubernetes.aside import run_aside
from gatekeeper.runtimes.kubernetes.deployment import MADE_BY, RETIRED, Deployment, template_id
from gatekeeper.runtimes.kubernetes.isolation import require_isolation
from gatekeeper.runtimes.kubernetes.pods import Pod
from gatekeeper.runtimes.kubernetes.refusals import refusals, risks
from gatekeeper.runtimes.kubernetes.trial import TRIAL_OF, read_trial, trial_instance, trial_pod

POLL_SECONDS = 0.2
WRITE_TRIES = 10
LINGER_SECONDS = 60  # past its grace; a pod on a lost node never goes, and must not hold a restore


class KubernetesRuntime(Runtime):
    capabilities = Capabilities(
        local=False,
        replicates=True,
        replaced="edited or removed the baseline",
        stopped="stopped the candidate, or evicted it,",
    )
    trial_label = TRIAL_OF

    def __init__(
        self, api: Api, config: KubernetesConfig, url: str, startup_timeout: float, folder: Path
    ) -> None:
        self._api = api
        self._config = config
        self._name = config.deployment
        self.engine_url = url
        self._startup_timeout = startup_timeout
        self._count_file = folder / "replicas"
        self._parked_logs: dict[str, str] = {}

    async def observe(self) -> list[Instance]:
        deployment, trials = await self._read(), await self._trials()
        own = deployment.instances(self.engine_url) if deployment else []
        return [*own, *map(trial_instance, trials)]

    async def adopt(self) -> Instance:
        deployment = await self._deployment()
        self._remember_count(deployment)
        await images.clear_fetches(self._api, self._name)
        return deployment.instances(self.engine_url)[0]

    async def prepare(self, recipe: Recipe, refresh: bool = False) -> Recipe:
        deployment = await self._deployment()
        autoscalers = await self._api.list("horizontalpodautoscalers")
        if found := list(refusals(deployment, autoscalers, self._config)):
            raise RuntimeFailure(" ".join(found))
        await self._rehearse(deployment, recipe)
        return await self.pin(recipe, refresh)

    async def pin(self, recipe: Recipe, refresh: bool = False) -> Recipe:
        deployment = await self._deployment()
        if refresh or recipe.image != deployment.recipe.image:
            nodes = {pod.node for pod in deployment.pods if pod.node}
            image = await images.fetch(self._api, self._name, recipe, nodes, refresh)
            recipe = recipe.model_copy(update={"image": image})
        return recipe_of(spec_of(recipe), deployment.container, recipe.placement)

    async def launch(self, recipe: Recipe, run_id: str) -> Instance:
        pod = await self._trial_pod(await self._deployment(), recipe, run_id)
        try:
            await self._api.create_pod(pod)
        except Refusal as refusal:
            if refusal.status != 409:
                raise
        return await self._started(pod["metadata"]["name"])

    async def install(self, recipe: Recipe, run_id: str, rebuild: bool = False) -> Instance:
        deployment = await self._deployment()
        template = deployment.template | {"spec": spec_of(recipe)}
        # Defaults and webhooks have their say in a template, and so in its id.
        draft = deployment.changed(0, template)
        del draft["metadata"]["resourceVersion"]
        new_id = template_id(await self._api.replace(draft, dryRun="All"))
        return await self._occupy(new_id, template, {MADE_BY: f"{run_id} {new_id}"})

    async def park(self, instance_id: str) -> None:
        """Scales the baseline down. A trial is deleted, since a pod cannot be stopped and kept."""
        await self._remove_trial(instance_id)
        # Its pods take their logs with them, and a trial's start is compared with this one.
        self._parked_logs = {instance_id: await self.logs(instance_id, start=True)}
        await self._scale_down(instance_id, {})

    async def retire(self, instance_id: str) -> None:
        await self._scale_down(instance_id, {RETIRED: instance_id})

    async def resume(self, instance_id: str, recipe: Recipe) -> Instance:
        deployment = await self._deployment()
        return await self._occupy(instance_id, deployment.templates.get(instance_id), {})

    async def discard(self, instance_id: str) -> None:
        """Removes it. Earlier templates are left to the Deployment's revisionHistoryLimit."""
        await self._remove_trial(instance_id)
        await self.retire(instance_id)

    async def logs(self, instance_id: str, start: bool = False, limit: int = MAX_LOG_BYTES) -> str:
        with suppress(RuntimeFailure):
            pods = [pod for pod in await self._trials() if pod.name == instance_id]
            if not pods and (deployment := await self._deployment()).id == instance_id:
                pods = deployment.pods
            if pods:
                troubled = min(pods, key=lambda pod: (pod.ready, not (pod.end or pod.previous_end)))
                return await self._log(pods[0] if start else troubled, start, limit)
        return self._parked_logs.get(instance_id, "") if start else ""

    async def warnings(self, serving: Recipe) -> list[str]:
        return list(risks(await self._deployment()))

    async def run_aside(self, recipe: Recipe, task: SideTask) -> Ended:
        """Runs it on a node of the engine's, since a volume may be attached to only one."""
        nodes = [pod.node for pod in (await self._deployment()).pods if pod.node]
        node = next(iter(nodes), recipe.placement.node) or ""
        return await run_aside(self._api, self._name, recipe, node, task)

    async def _read(self) -> Deployment | None:
        if not (document := await self._api.get("deployments", self._name)):
            return None
        labels = document["spec"]["selector"].get("matchLabels")
        sets, pods = [await self._api.list(kind, labels) for kind in ("replicasets", "pods")]
        return Deployment(document, sets, pods, self._config.container)

    async def _deployment(self) -> Deployment:
        if not (deployment := await self._read()):
            raise RuntimeFailure(
                f"There is no Deployment '{self._name}'. "
                "Apply its manifest, or correct `deployment` and `namespace`."
            )
        return deployment

    async def _trials(self) -> list[Pod]:
        pods = await self._api.list("pods", {self.trial_label: self._name})
        return [read_trial(each) for each in pods]

    async def _trial_pod(self, deployment: Deployment, recipe: Recipe, run_id: str) -> Json:
        services = await self._api.list("services")
        pod = trial_pod(deployment, services, recipe, run_id, self.trial_label)
        policies = await self._api.list("networkpolicies")
        require_isolation(
            policies, deployment.template["metadata"]["labels"], pod["metadata"]["labels"]
        )
        return pod

    async def _rehearse(self, deployment: Deployment, recipe: Recipe) -> None:
        """Makes the swap's writes as dry runs, so that a missing right shows before the outage."""
        await self._write(lambda now: now.changed(0), dryRun="All")
        try:
            pod = await self._trial_pod(deployment, recipe, "rehearsal")
            await self._api.create_pod(pod, dryRun="All")
        except Refusal as refusal:
            if "exceeded quota" not in str(refusal):  # the baseline still holds its share
                raise
        await self._api.delete_pod(pod["metadata"]["name"])

    async def _write(self, change: Callable[[Deployment], Json | None], **query: str) -> None:
        """Decides again if the Deployment changed between the reading and the writing."""
        for tries_left in reversed(range(WRITE_TRIES)):
            try:
                if (deployment := await self._read()) and (document := change(deployment)):
                    await self._api.replace(document, **query)
                return
            except Refusal as refusal:
                if refusal.status != 409 or not tries_left:
                    raise
            await asyncio.sleep(POLL_SECONDS)

    async def _scale_down(self, instance_id: str, notes: dict[str, str]) -> None:
        def change(now: Deployment) -> Json | None:
            if now.id != instance_id or now.vacant or not (now.replicas or notes):
                return None
            self._remember_count(now)
            return now.changed(0, notes=notes)

        async def over() -> bool:
            now = await self._read()
            return not now or now.empty or now.replicas > 0

        await self._write(change)
        if (deployment := await self._read()) and deployment.id == instance_id:
            await _wait(over, deployment.template["spec"]["terminationGracePeriodSeconds"])

    async def _occupy(self, wanted: str, template: Json | None, notes: dict[str, str]) -> Instance:
        def change(now: Deployment) -> Json | None:
            if now.id == wanted:
                return None if now.replicas else now.changed(self._count(), notes=notes)
            if not (now.vacant and template):
                raise RuntimeFailure(f"Someone else has just changed the Deployment {self._name}.")
            return now.changed(self._count(), template, notes)

        await self._write(change)
        return await self._started(wanted)

    async def _started(self, instance_id: str) -> Instance:
        """Waits until the cluster has started it, or plainly will not. The instance says which."""
        began = unhindered = time.monotonic()
        while True:
            instance = next((each for each in await self.observe() if each.id == instance_id), None)
            if instance is None:
                raise RuntimeFailure("Someone else removed the engine as it was starting.")
            now, obstacle = time.monotonic(), instance.obstacle
            unhindered = unhindered if obstacle and obstacle.fault else now
            stuck = now - unhindered > self._config.pending_timeout
            if not obstacle or stuck or now - began > self._startup_timeout:
                return instance
            await asyncio.sleep(POLL_SECONDS)

    async def _remove_trial(self, name: str) -> None:
        async def gone() -> bool:
            return all(pod.name != name for pod in await self._trials())

        if not await gone():
            await self._api.delete_pod(name)
            await _wait(gone, grace=0)

    async def _log(self, pod: Pod, start: bool, limit: int) -> str:
        query = {"limitBytes": str(limit)} if start else {"tailLines": "5000"}
        if not start and pod.running and pod.previous_end and not pod.ready:
            query["previous"] = "true"  # the cause is in the attempt that died
        path = f"/{pod.name}/log"
        text = await self._api.send("GET", "pods", path, None, container=pod.container, **query)
        unstarted = pod.end.get("reason") == "StartError"
        return (
            f"error: {pod.end['message']}" if unstarted else text[-limit:].decode(errors="replace")
        )

    def _remember_count(self, deployment: Deployment) -> None:
        """Saves the number of replicas, since scaling to zero erases it from the cluster."""
        if deployment.replicas not in (0, self._count()):
            private_folder(self._count_file.parent)
            write_durably(self._count_file, str(deployment.replicas))

    def _count(self) -> int:
        with suppress(FileNotFoundError, ValueError):
            return int(self._count_file.read_text())
        return 1


async def _wait(condition: Callable[[], Awaitable[bool]], grace: float) -> None:
    deadline = time.monotonic() + grace + LINGER_SECONDS
    while not await condition() and time.monotonic() < deadline:
        await asyncio.sleep(POLL_SECONDS)

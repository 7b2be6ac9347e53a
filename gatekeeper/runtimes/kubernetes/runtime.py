"""The runtime's calls. Each change is a single write, so a crash leaves nothing half done."""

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
from gatekeeper.runtimes.kubernetes.deployment import RETIRED, Deployment
from gatekeeper.runtimes.kubernetes.deployment_api import DeploymentApi, wait
from gatekeeper.runtimes.kubernetes.isolation import require_isolation
from gatekeeper.runtimes.kubernetes.pods import Pod
from gatekeeper.runtimes.kubernetes.refusals import refusals, risks
from gatekeeper.runtimes.kubernetes.replicas import KubernetesReplicas, released
from gatekeeper.runtimes.kubernetes.trial import TRIAL_OF, read_trial, trial_instance, trial_pod


class KubernetesRuntime(Runtime):
    capabilities = Capabilities(
        local=False,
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
        self._deployment = DeploymentApi(api, config, startup_timeout)
        self.replicas = KubernetesReplicas(api, self._deployment)
        self._count_file = folder / "replicas"
        self._parked_logs: dict[str, str] = {}

    async def observe(self) -> list[Instance]:
        deployment, trials = await self._deployment.find(), await self._trials()
        own = deployment.instances(self.engine_url) if deployment else []
        return [*own, *map(trial_instance, trials)]

    async def adopt(self) -> Instance:
        deployment = await self._deployment.read()
        self._remember_count(deployment)
        await self._deployment.write(lambda _: None)  # a crash may have left us some fields
        await images.clear_fetches(self._api, self._name)
        return deployment.instances(self.engine_url)[0]

    async def prepare(self, recipe: Recipe, refresh: bool = False) -> Recipe:
        deployment = await self._deployment.read()
        autoscalers = await self._api.list("horizontalpodautoscalers")
        if found := list(refusals(deployment, autoscalers, self._config)):
            raise RuntimeFailure(" ".join(found))
        await self._rehearse(deployment, recipe)
        return await self.pin(recipe, refresh)

    async def pin(self, recipe: Recipe, refresh: bool = False) -> Recipe:
        deployment = await self._deployment.read()
        if refresh or recipe.image != deployment.recipe.image:
            nodes = {pod.node for pod in deployment.pods if pod.node}
            image = await images.fetch(self._api, self._name, recipe, nodes, refresh)
            recipe = recipe.model_copy(update={"image": image})
        return recipe_of(spec_of(recipe), deployment.container, recipe.placement)

    async def launch(self, recipe: Recipe, run_id: str) -> Instance:
        pod = await self._trial_pod(await self._deployment.read(), recipe, run_id)
        try:
            await self._api.create_pod(pod)
        except Refusal as refusal:
            if refusal.status != 409:
                raise
        return await self._started(pod["metadata"]["name"])

    async def install(self, recipe: Recipe, run_id: str, rebuild: bool = False) -> Instance:
        return await self._occupy(*await self._deployment.template_for(recipe, run_id))

    async def park(self, instance_id: str) -> None:
        """Scales the baseline down. A trial is deleted, since a pod cannot be stopped and kept."""
        await self._remove_trial(instance_id)
        # Its pods take their logs with them, and a trial's start is compared with this one.
        self._parked_logs = {instance_id: await self.logs(instance_id, start=True)}
        await self._scale_down(instance_id, {})

    async def retire(self, instance_id: str) -> None:
        await self._scale_down(instance_id, {RETIRED: instance_id})

    async def resume(self, instance_id: str, recipe: Recipe) -> Instance:
        deployment = await self._deployment.read()
        return await self._occupy(instance_id, deployment.templates.get(instance_id), {})

    async def discard(self, instance_id: str) -> None:
        """Removes it. Earlier templates are left to the Deployment's revisionHistoryLimit."""
        await self._remove_trial(instance_id)
        await self.retire(instance_id)

    async def logs(self, instance_id: str, start: bool = False, limit: int = MAX_LOG_BYTES) -> str:
        with suppress(RuntimeFailure):
            pods = [pod for pod in await self._trials() if pod.name == instance_id]
            if not pods:
                deployment = await self._deployment.read()
                named = [pod for pod in deployment.staying if pod.name == instance_id]
                pods = deployment.pods if deployment.id == instance_id else named
            if pods:
                troubled = min(pods, key=lambda pod: (pod.ready, not (pod.end or pod.previous_end)))
                return await self._log(pods[0] if start else troubled, start, limit)
        return self._parked_logs.get(instance_id, "") if start else ""

    async def warnings(self, serving: Recipe) -> list[str]:
        return list(risks(await self._deployment.read()))

    async def run_aside(self, recipe: Recipe, task: SideTask) -> Ended:
        """Runs it on a node of the engine's, since a volume may be attached to only one."""
        nodes = [pod.node for pod in (await self._deployment.read()).pods if pod.node]
        node = next(iter(nodes), recipe.placement.node) or ""
        return await run_aside(self._api, self._name, recipe, node, task)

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
        await self._deployment.rehearse(lambda now: now.changed(0))
        try:
            pod = await self._trial_pod(deployment, recipe, "rehearsal")
            await self._api.create_pod(pod, dryRun="All")
        except Refusal as refusal:
            if "exceeded quota" not in str(refusal):  # the baseline still holds its share
                raise
        await self._api.delete_pod(pod["metadata"]["name"])

    async def _scale_down(self, instance_id: str, notes: dict[str, str]) -> None:
        def change(now: Deployment) -> Json | None:
            if now.id != instance_id or now.vacant or not (now.replicas or notes):
                return None
            self._remember_count(now)
            return now.changed(0, notes=notes)

        await self._deployment.write(change)
        if (deployment := await self._deployment.find()) and deployment.id == instance_id:
            await self._deployment.await_state(lambda now: now.empty or now.replicas > 0)

    async def _occupy(self, wanted: str, template: Json | None, notes: dict[str, str]) -> Instance:
        def change(now: Deployment) -> Json | None:
            if now.id == wanted:
                return released(now) if now.replicas else now.changed(self._count(), notes=notes)
            if not (now.vacant and template):
                fix = "Try again once their rollout has ended."
                raise RuntimeFailure(
                    f"Someone else has just changed the Deployment {self._name}. {fix}"
                )
            return now.changed(self._count(), template, notes)

        await self._deployment.write(change)
        return await self._started(wanted)

    async def _started(self, instance_id: str) -> Instance:
        async def find() -> Instance | None:
            return next((each for each in await self.observe() if each.id == instance_id), None)

        return await self._deployment.await_start(find)

    async def _remove_trial(self, name: str) -> None:
        async def gone() -> bool:
            return all(pod.name != name for pod in await self._trials())

        if not await gone():
            await self._api.delete_pod(name)
            await wait(gone, grace=0)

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
        if (count := deployment.own_spec["replicas"]) not in (0, self._count()):
            private_folder(self._count_file.parent)
            write_durably(self._count_file, str(count))

    def _count(self) -> int:
        with suppress(FileNotFoundError, ValueError):
            return int(self._count_file.read_text())
        return 1

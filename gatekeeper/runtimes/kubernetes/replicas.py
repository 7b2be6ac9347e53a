"""Changes a Deployment's pods one at a time, with its own rolling update.

A pod that never counts as available keeps the update from going on by itself, so `maxUnavailable`
becomes the number of pods that have the present template. After a crash the pods stay as they are.
"""

from functools import partial

from gatekeeper.recipes.formats.pod import Json
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import ClusterFault, Instance, Replicas, RuntimeFailure
from gatekeeper.runtimes.kubernetes.api import Api
from gatekeeper.runtimes.kubernetes.deployment import ROLLING_TO, Deployment, is_heard
from gatekeeper.runtimes.kubernetes.deployment_api import DeploymentApi

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"  # the cheapest ready pod goes first
_NEVER_AVAILABLE = {"minReadySeconds": 10**9, "progressDeadlineSeconds": 2**31 - 1}


class KubernetesReplicas(Replicas):
    def __init__(self, api: Api, deployment: DeploymentApi) -> None:
        self._api, self._deployment = api, deployment

    async def observe(self) -> list[Instance]:
        return (await self._deployment.read()).replica_instances()

    async def require_changeable(self) -> None:
        for pod in (await self._deployment.read()).pods[:1]:
            await self._api.annotate_pod(pod.name, {DELETION_COST: "-1"}, dryRun="All")
        await self._deployment.rehearse(partial(_with_updated, count=1))

    async def take_out(self, replica_id: str) -> None:
        def change(now: Deployment) -> Json | None:
            count = now.own_spec["replicas"]
            return None if now.is_held else now.changed(count, held={"replicas": count - 1})

        await self._send_first(replica_id)
        await self._deployment.write(change)
        await self._await_pods()

    async def has_empty_place(self) -> bool:
        deployment = await self._deployment.read()
        return bool(deployment.replicas < deployment.own_spec["replicas"])

    async def replace(
        self, leaving: str | None, engine_id: str | None, recipe: Recipe, run_id: str
    ) -> str:
        await self._deployment.await_state(_is_at_rest)  # a crash may have cut a step short
        before, notes = await self._deployment.read(), dict[str, str]()
        if not (engine_id and (template := before.templates.get(engine_id))):
            engine_id, template, notes = await self._deployment.template_for(recipe, run_id)
        count, notes[ROLLING_TO] = _size(before, engine_id) + 1, engine_id

        def switch(now: Deployment) -> Json | None:
            if now.id != before.id:
                fix = "Try again once their rollout has ended."
                raise RuntimeFailure(
                    f"Someone else has just changed the Deployment {now.name}. {fix}"
                )
            return _with_updated(now, 1, template, notes)

        def advance(now: Deployment) -> Json | None:
            return _with_updated(now, count) if now.id == engine_id else None

        if leaving:
            await self._send_first(leaving)
        if before.id != engine_id or not before.is_held:
            # The template's pods still count as available, and a larger step would stop several.
            await self._deployment.write(switch)
            await self._deployment.await_state(_has_none_available)
        await self._deployment.write(advance)
        await self._await_pods()
        return engine_id

    async def restart(self, replica_id: str) -> None:
        await self._api.delete_pod(replica_id)
        await self._await_pods()

    async def release(self) -> None:
        await self._deployment.write(released)
        await self._await_pods()

    async def are_held(self) -> bool:
        return (await self._deployment.read()).is_held

    async def _send_first(self, name: str) -> None:
        """Makes it the pod that the next step stops, or raises if Kubernetes would take another."""
        await self._deployment.await_state(lambda now: not _goes_before(now, name))
        deployment = await self._deployment.read()
        if other := _goes_before(deployment, name):
            fix = "Try again once it is ready."
            raise ClusterFault(
                f"The pod {other} is not ready, and would be stopped before {name}. {fix}"
            )
        pods = deployment.staying
        notes = (pod.document["metadata"].get("annotations", {}) for pod in pods)
        least = min((int(each.get(DELETION_COST, 0)) for each in notes), default=0)
        await self._api.annotate_pod(name, {DELETION_COST: str(least - 1)})

    async def _await_pods(self) -> None:
        """Waits until those that leave have gone, and the others have started or plainly won't."""
        await self._deployment.await_state(lambda now: _is_at_rest(now) and _has_its_pods(now))
        deployment = await self._deployment.read()
        if (obstacle := deployment.unsettled) and obstacle.fault:
            raise ClusterFault(f"The engine is held up by the cluster: {obstacle.text}.")
        for pod in deployment.pods:
            await self._deployment.await_start(partial(self._find, pod.name))

    async def _find(self, name: str) -> Instance | None:
        return next((each for each in await self.observe() if each.id == name), None)


def released(deployment: Deployment) -> Json | None:
    return deployment.changed(deployment.own_spec["replicas"]) if deployment.is_held else None


def _with_updated(
    deployment: Deployment,
    count: int,
    template: Json | None = None,
    notes: dict[str, str] | None = None,
) -> Json:
    """Returns it changed so that at least `count` pods have its template, and no more get it."""
    steps = {"maxSurge": 0, "maxUnavailable": count}
    held = _NEVER_AVAILABLE | {"strategy": {"type": "RollingUpdate", "rollingUpdate": steps}}
    return deployment.changed(deployment.own_spec["replicas"], template, notes, held)


def _goes_before(deployment: Deployment, name: str) -> str | None:
    """Names a pod of the same template that is less ready. Readiness counts before any cost."""
    replicas = {each.id: each for each in deployment.replica_instances()}
    ready = {pod.name for pod in deployment.staying if pod.ready}
    if name not in ready:
        return None
    template = replicas[name].replica_of
    return next(
        (n for n, e in replicas.items() if e.replica_of == template and n not in ready), None
    )


def _size(deployment: Deployment, template_id: str) -> int:
    replica_set = deployment.replica_sets.get(template_id)
    return int(replica_set["spec"]["replicas"]) if replica_set else 0


def _is_at_rest(deployment: Deployment) -> bool:
    """Tells whether its ReplicaSets have the sizes that its latest change asks for."""
    least, total = (
        deployment.replicas,
        sum(_size(deployment, each) for each in deployment.templates),
    )
    if deployment.document["spec"].get("minReadySeconds") == _NEVER_AVAILABLE["minReadySeconds"]:
        steps = deployment.document["spec"]["strategy"].get("rollingUpdate", {})
        count = steps.get("maxUnavailable")
        least = min(least, count) if isinstance(count, int) else 0
    has_sizes = total == deployment.replicas and _size(deployment, deployment.id) >= least
    return (
        deployment.is_heard and has_sizes and all(map(is_heard, deployment.replica_sets.values()))
    )


def _has_its_pods(deployment: Deployment) -> bool:
    has_present = len(deployment.pods) == _size(deployment, deployment.id)
    return (
        has_present and len(deployment.all_pods) == len(deployment.staying) == deployment.replicas
    )


def _has_none_available(deployment: Deployment) -> bool:
    present = deployment.replica_sets.get(deployment.id)
    return bool(
        present and _is_at_rest(deployment) and not present["status"].get("availableReplicas")
    )

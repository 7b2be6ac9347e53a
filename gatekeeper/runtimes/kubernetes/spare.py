"""A Kubernetes lane's spare: a pod beside the Deployment, on its node or on another."""

from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import Instance
from gatekeeper.runtimes.kubernetes.runtime import KubernetesRuntime
from gatekeeper.runtimes.kubernetes.trial import trial_instance


class KubernetesSpare(KubernetesRuntime):
    trial_label = "lane-gatekeeper/spare-of"  # so that a restore leaves its pods alone
    node: str | None = None

    async def observe(self) -> list[Instance]:
        return [trial_instance(pod) for pod in await self._trials()]

    async def prepare(self, recipe: Recipe, refresh: bool = False) -> Recipe:
        return recipe  # the node pulls its image as the pod starts

    def as_placed(self, recipe: Recipe) -> Recipe:
        placement = recipe.placement.model_copy(update={"node": self.node or recipe.placement.node})
        return recipe.model_copy(update={"placement": placement})

    async def launch(self, recipe: Recipe, run_id: str) -> Instance:
        return await super().launch(self.as_placed(recipe), run_id)

    async def discard(self, instance_id: str) -> None:
        await self._remove_trial(instance_id)

"""What about a Deployment would fight a swap, or undo it later."""

from collections.abc import Iterator

from gatekeeper.config.lane import KubernetesConfig
from gatekeeper.recipes.formats.pod import Json
from gatekeeper.runtimes.kubernetes.deployment import MADE_BY, Deployment

# Labels, annotations and field managers. Argo CD 2's own label is one that Helm charts set too.
_GITOPS = {
    "argocd.argoproj.io/tracking-id": "Argo CD",
    "argocd.argoproj.io/instance": "Argo CD",
    "argocd-controller": "Argo CD",
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "helm.toolkit.fluxcd.io/name": "Flux",
}


def refusals(
    deployment: Deployment, autoscalers: list[Json], config: KubernetesConfig
) -> Iterator[str]:
    name, document = deployment.name, deployment.document
    it = f"The Deployment {name}"
    if config.container not in (None, deployment.container):
        yield f"{it} has no container '{config.container}'. Correct `container`."
    for autoscaler in autoscalers:
        target = autoscaler["spec"]["scaleTargetRef"]
        if (target["kind"], target["name"]) == ("Deployment", name):
            yield (
                f"The autoscaler {autoscaler['metadata']['name']} would fight the swap over the "
                f"replicas of {name}. Delete it for the run."
            )
    for owner in document["metadata"].get("ownerReferences", []):
        if owner.get("controller"):
            yield (
                f"{it} belongs to the {owner['kind']} {owner['name']}, whose operator would undo "
                "the swap. Give the lane a Deployment of its own."
            )
    if (tool := _gitops_tool(document)) and not config.allow_gitops:
        yield (
            f"{it} is managed by {tool}, which would undo the swap. "
            "Suspend its sync, and set `allow_gitops: true` in the lane's runtime."
        )
    if document["spec"].get("paused"):
        yield f"{it} is paused, so no change would roll out. Use `kubectl rollout resume`."
    if deployment.template["spec"].get("hostNetwork"):
        yield f"{it} is on its node's network, so clients could reach a trial. Drop hostNetwork."


def risks(deployment: Deployment) -> Iterator[str]:
    recipe, promoted = deployment.recipe, deployment.annotations.get(MADE_BY, "")
    if recipe.options["container"]["imagePullPolicy"] == "Always" and "@" not in str(recipe.image):
        yield (
            f"A restore pulls {recipe.image} again, and the tag may have moved. "
            "Name the image by its digest, or set imagePullPolicy to IfNotPresent."
        )
    if deployment.is_held:
        yield (
            f"A job has left the rollout of {deployment.name} standing still. "
            "Run `gatekeeper recover` before you change the Deployment."
        )
    if promoted.endswith(deployment.id) and (tool := _gitops_tool(deployment.document)):
        yield (
            f"A sync by {tool} undoes the promotion unless Git has it too. "
            "Commit what `gatekeeper recipe` prints."
        )


def _gitops_tool(document: Json) -> str | None:
    metadata = document["metadata"]
    managers = [each.get("manager") for each in metadata.get("managedFields", [])]
    marks = [*metadata.get("labels", {}), *metadata.get("annotations", {}), *managers]
    return next((f"{_GITOPS[mark]} ({mark})" for mark in marks if mark in _GITOPS), None)

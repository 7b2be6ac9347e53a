"""A trial: one bare pod, made like the Deployment's, that nothing selects or restarts."""

from gatekeeper.recipes.formats.pod import Json, engine_in, engine_port, recipe_of, spec_of
from gatekeeper.recipes.recipe import Placement, Recipe
from gatekeeper.runtimes.base import Instance, RuntimeFailure
from gatekeeper.runtimes.kubernetes.deployment import Deployment, has_probe, passes_probe
from gatekeeper.runtimes.kubernetes.pods import Pod, engine_state

TRIAL_OF = "lane-gatekeeper/trial-of"
RUN = "lane-gatekeeper/run"
_ENGINE = "kubectl.kubernetes.io/default-container"
_TRACKING = ("app.kubernetes.io/instance", "argocd.argoproj.io/instance")  # Argo CD would prune it


def trial_pod(
    deployment: Deployment, services: list[Json], recipe: Recipe, run_id: str, label: str = TRIAL_OF
) -> Json:
    spec: Json = spec_of(recipe) | {"restartPolicy": "Never"}
    for key in ("hostname", "subdomain", "readinessGates"):
        spec.pop(key, None)
    engine = engine_in(spec, recipe.options["container"]["name"])
    for key in ("livenessProbe", "startupProbe"):  # their kill would look like the engine's crash
        engine.pop(key, None)
    for container in (*spec["containers"], *spec.get("initContainers", [])):
        for port in container.get("ports", []):
            port.pop("hostPort", None)
    if node := recipe.placement.node:  # timings compare only on the same hardware
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        spec.setdefault("affinity", {})["nodeAffinity"] = required
    annotations = deployment.template["metadata"].get("annotations", {})
    metadata = {
        "name": f"{deployment.name}-trial-{run_id}",
        "labels": _unselected_labels(deployment, services, {label: deployment.name, RUN: run_id}),
        "annotations": annotations | {_ENGINE: engine["name"]},
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def read_trial(document: Json) -> Pod:
    return Pod(document, document["metadata"].get("annotations", {}).get(_ENGINE, ""))


def trial_instance(pod: Pod) -> Instance:
    recipe = recipe_of(pod.document["spec"], pod.container, Placement(name=pod.name, node=pod.node))
    return Instance(
        id=pod.name,
        role="trial",
        url=pod.url(engine_port(recipe)),
        recipe=recipe,
        made_by=pod.document["metadata"]["labels"].get(RUN),
        stopped_by_request=pod.leaving,
        ready=passes_probe(recipe, [pod]),
        unprobed=not has_probe(recipe),
        **engine_state([pod]),
    )


def _unselected_labels(
    deployment: Deployment, services: list[Json], ours: dict[str, str]
) -> dict[str, str]:
    """Drops the labels that anything selects. Others may ask for a sidecar or an identity."""
    own = deployment.document["spec"]["selector"]
    selectors = {each["metadata"]["name"]: each["spec"].get("selector", {}) for each in services}
    taken = {
        *own.get("matchLabels", {}),
        *(each["key"] for each in own.get("matchExpressions", [])),
        *(key for selector in selectors.values() for key in selector),
        *_TRACKING,
    }
    labels = {k: v for k, v in deployment.template["metadata"]["labels"].items() if k not in taken}
    labels |= ours
    for name, selector in selectors.items():
        if selector and selector.items() <= labels.items():
            raise RuntimeFailure(
                f"The Service {name} would send traffic to a trial. Change its selector."
            )
    return labels

"""A Kubernetes pod's spec as a recipe, and back. What a recipe has no word for is kept as it is."""

from copy import deepcopy
from typing import Any

from gatekeeper.recipes.recipe import Image, Placement, Recipe

Json = dict[str, Any]

ENTRYPOINT = "ENTRYPOINT"  # stands for the image's own, which a cluster does not tell
_PASSING = {"emptyDir", "ephemeral", "downwardAPI", "secret", "projected"}


def engine_in(spec: Json, name: str | None) -> Json:
    """Returns the container of that name, or else the first."""
    containers: list[Json] = spec["containers"]
    return next((each for each in containers if each["name"] == name), containers[0])


def recipe_of(spec: Json, container: str | None, placement: Placement) -> Recipe:
    pod = deepcopy(spec)
    slot = engine_in(pod, container)
    engine = dict(slot)
    slot.clear()
    slot["name"] = engine["name"]
    image, variables = engine.pop("image"), engine.pop("env", [])
    if references := [each for each in variables if "valueFrom" in each]:
        engine["env"] = references
    return Recipe(
        image=image,
        pinned=Image(id=image, entrypoint=[ENTRYPOINT]),
        entrypoint=engine.pop("command", None),
        command=engine.pop("args", None),
        env={each["name"]: each.get("value", "") for each in variables if each not in references},
        options={"pod": pod, "container": engine},
        placement=placement,
    )


def spec_of(recipe: Recipe) -> Json:
    pod, engine = deepcopy((recipe.options["pod"], recipe.options["container"]))
    # References go first, since a value can use $(NAME) only of the variables before it.
    variables = [each for each in engine.pop("env", []) if each["name"] not in recipe.env]
    variables += [{"name": name, "value": value} for name, value in recipe.env.items()]
    own = {
        "image": recipe.image,
        "command": recipe.entrypoint,
        "args": recipe.command,
        "env": variables,
    }
    engine_in(pod, engine["name"]).update(engine, **{k: v for k, v in own.items() if v})
    return dict(pod)


def engine_port(recipe: Recipe) -> int:
    """Returns its `--port`, or the container's first port if that is absent or a variable."""
    given = "".join(recipe.args.get("--port") or [])
    declared = [each["containerPort"] for each in recipe.options["container"].get("ports", [])]
    usual = [] if given else [recipe.args.port]
    return int(given if given.isdecimal() else next(iter([*declared, *usual]), 8000))


def lasting_volumes(recipe: Recipe) -> list[Json]:
    """Returns its volumes, but for Secrets and what ends with the pod."""
    kept = []
    for volume in recipe.options.get("pod", {}).get("volumes", []):
        if maps := [e for e in volume.get("projected", {}).get("sources", []) if "configMap" in e]:
            kept.append(volume | {"projected": {"sources": maps}})
        elif not volume.keys() & _PASSING:
            kept.append(volume)
    return kept


def lasting_mounts(recipe: Recipe) -> dict[str, Json]:
    """Returns its containers' mounts of those, by their paths."""
    if not recipe.on_cluster:
        return {}
    pod, lasting = recipe.options["pod"], {each["name"] for each in lasting_volumes(recipe)}
    containers = [*pod.get("initContainers", []), *pod["containers"], recipe.options["container"]]
    mounts = [mount for each in containers for mount in each.get("volumeMounts", [])]
    return {each["mountPath"].rstrip("/"): each for each in mounts if each["name"] in lasting}


def mounted_maps(recipe: Recipe) -> list[str]:
    """Lists the paths at which it mounts a ConfigMap."""
    maps = {e["name"] for e in lasting_volumes(recipe) if e.keys() & {"configMap", "projected"}}
    return [path for path, mount in lasting_mounts(recipe).items() if mount["name"] in maps]


def variables_from_maps(recipe: Recipe) -> Json:
    """Returns those entries of the engine's `env` and `envFrom` that refer to a ConfigMap."""
    engine = recipe.options.get("container", {})
    return {
        "env": [each for each in engine.get("env", []) if "configMapKeyRef" in each["valueFrom"]],
        "envFrom": [each for each in engine.get("envFrom", []) if "configMapRef" in each],
    }

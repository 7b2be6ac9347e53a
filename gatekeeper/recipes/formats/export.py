"""Writes a recipe as a command, a Compose file or override, or a Deployment's pod template."""

import io
import shlex
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString
from ruamel.yaml.tag import Tag

from gatekeeper.recipes.container_settings import SETTINGS, settings_of
from gatekeeper.recipes.formats.compose import LABEL
from gatekeeper.recipes.formats.pod import spec_of
from gatekeeper.recipes.ports import written
from gatekeeper.recipes.recipe import Recipe
from gates.common.errors import InputError

Json = dict[str, Any]


def as_command(recipe: Recipe) -> str:
    """Writes it as whatever starts it: a plain command, `docker run`, or a Deployment."""
    if recipe.on_cluster:
        return _as_deployment(recipe)
    variables = [f"{name}={value}" for name, value in recipe.env.items()]
    if recipe.image is None:
        launcher = recipe.args.launcher
        return _continued([[*variables, *launcher], *_by_flag(recipe.argv[len(launcher) :])])
    options = [*_placement_options(recipe), *_setting_options(recipe)]
    for flag, values in (
        ("-p", written(recipe.placement.ports)),
        ("-v", recipe.mounts),
        ("-e", variables),
    ):
        options += [[flag, value] for value in values]
    program, *arguments = recipe.entrypoint or [""]
    if recipe.entrypoint is not None:
        options.append(["--entrypoint", program])
    words = [recipe.image, *arguments, *(recipe.command or [])]
    return _continued([["docker", "run", "-d"], *options, *_by_flag(words)])


def _placement_options(recipe: Recipe) -> Iterator[list[str]]:
    place = recipe.placement
    yield ["--name", place.name]
    yield ["--restart", place.restart.get("Name") or "no"]
    for request in recipe.options.get("host", {}).get("DeviceRequests", []):
        if request.get("Driver") == "cdi":
            yield from (["--device", name] for name in request["DeviceIDs"])
        elif ids := request.get("DeviceIDs"):
            yield ["--gpus", f'"device={",".join(ids)}"']
        else:
            cards = request.get("Count", 0)
            yield ["--gpus", "all" if cards < 0 else str(cards)]
    if runtime := _runtime(recipe):
        yield [f"--runtime={runtime}"]
    for name, link in list(place.networks.items())[:1]:
        yield ["--network", name]
        yield from (["--network-alias", alias] for alias in link["Aliases"])


def _setting_options(recipe: Recipe) -> Iterator[list[str]]:
    for name, value in settings_of(recipe).items():
        flag, form = SETTINGS[name].flags.split()[-1], SETTINGS[name].form
        if form == "ulimits":
            yield from ([flag, f"{k}={each['soft']}:{each['hard']}"] for k, each in value.items())
        elif form == "list":
            yield from ([f"{flag}={each}"] for each in value)
        else:
            yield [flag if value is True else f"{flag}={value}"]


def _runtime(recipe: Recipe) -> str | None:
    """Returns its container runtime, such as NVIDIA's, unless that is Docker's own."""
    runtime: str | None = recipe.options.get("host", {}).get("Runtime")
    return None if runtime == "runc" else runtime


def as_compose(recipe: Recipe) -> str:
    if recipe.on_cluster:
        raise InputError("This lane runs on Kubernetes, not in Compose. Leave out --format.")
    place, host = recipe.placement, recipe.options.get("host", {})
    service, volumes = _engine(recipe)
    service |= {"container_name": place.name, "restart": place.restart.get("Name") or "no"}
    service["ports"] = written(recipe.placement.ports)
    cards = [
        {"driver": each.get("Driver") or "nvidia", "capabilities": ["gpu"]}
        | ({"device_ids": each["DeviceIDs"]} if each.get("DeviceIDs") else {"count": each["Count"]})
        for each in host.get("DeviceRequests", [])
    ]
    service["deploy"] = cards and {"resources": {"reservations": {"devices": cards}}}
    networks = {
        name: link for name, link in place.networks.items() if name not in ("host", "bridge")
    }
    service["network_mode"] = "host" if "host" in place.networks else None
    service["networks"] = {name: {"aliases": link["Aliases"]} for name, link in networks.items()}
    name = place.labels.get(f"{LABEL}.service", "engine")
    services = {name: {key: value for key, value in service.items() if value}}
    external = {name: {"external": True} for name in networks}
    return _yaml({"services": services, "volumes": volumes, "networks": external})


def as_override(recipe: Recipe, service_name: str, labels: dict[str, str]) -> str:
    service, volumes = _engine(recipe)
    service.pop("devices", None)  # Compose would add them to the user's own
    service = _quoted(service | {"ports": written(recipe.placement.ports), "labels": labels})
    for key in ("environment", "volumes", "ports"):  # Compose would merge these with the user's
        service[key].yaml_set_ctag(Tag(suffix="!override"))
    if recipe.entrypoint is None:
        service["entrypoint"] = _quoted(recipe.pinned.entrypoint if recipe.pinned else [])
    return _dump({"services": {service_name: service}} | ({"volumes": volumes} if volumes else {}))


def _as_deployment(recipe: Recipe) -> str:
    """Writes the part that a promotion changes, for Kustomize or `kubectl patch`."""
    head = {"apiVersion": "apps/v1", "kind": "Deployment"}
    body = {
        "metadata": {"name": recipe.placement.name},
        "spec": {"template": {"spec": spec_of(recipe)}},
    }
    return _dump(_quoted(head | body, dollar="$"))


def _engine(recipe: Recipe) -> tuple[Json, Json]:
    sources = [mount.split(":")[0] for mount in recipe.mounts]
    service = {
        "image": recipe.image,
        "entrypoint": recipe.entrypoint,
        "command": recipe.command or ([] if recipe.entrypoint is not None else _default(recipe)),
        "environment": recipe.env,
        "volumes": recipe.mounts,
        **settings_of(recipe),
    }
    if runtime := _runtime(recipe):
        service["runtime"] = runtime
    named = {source: {"external": True, "name": source} for source in sources if source[0] != "/"}
    return service, named


def _default(recipe: Recipe) -> list[str]:
    return recipe.pinned.command if recipe.pinned else []


def _by_flag(words: list[str]) -> list[list[str]]:
    lines: list[list[str]] = []
    for word in words:
        if word.startswith("--") or not lines:
            lines.append([])
        lines[-1].append(word)
    return lines


def _continued(lines: list[list[str]]) -> str:
    return " \\\n  ".join(map(shlex.join, lines)) + "\n"


def _quoted(value: Any, dollar: str = "$$") -> Any:
    """Quotes every text, so that Compose neither interpolates it nor takes it for a number."""
    if isinstance(value, dict):
        return CommentedMap({key: _quoted(item, dollar) for key, item in value.items()})
    if isinstance(value, list):
        return CommentedSeq(_quoted(item, dollar) for item in value)
    return DoubleQuotedScalarString(value.replace("$", dollar)) if isinstance(value, str) else value


def _yaml(document: Json) -> str:
    return _dump(_quoted({key: value for key, value in document.items() if value}))


def _dump(document: Json) -> str:
    writer, text = YAML(), io.StringIO()
    writer.width = 4096
    writer.indent(sequence=4, offset=2)
    writer.dump(document, text)
    return text.getvalue()

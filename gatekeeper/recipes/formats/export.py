"""Writes a recipe as a command, a Compose file or override, or a Deployment's pod template."""

import io
import shlex
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString
from ruamel.yaml.tag import Tag

from gatekeeper.recipes.formats.compose import LABEL
from gatekeeper.recipes.formats.pod import spec_of
from gatekeeper.recipes.recipe import Recipe
from gates.common.errors import InputError

Json = dict[str, Any]

# Docker's name, Compose's, and the flag of `docker run`.
_SETTINGS = [
    ("IpcMode", "ipc", "--ipc"),
    ("ShmSize", "shm_size", "--shm-size"),
    ("Memory", "mem_limit", "--memory"),
    ("Runtime", "runtime", "--runtime"),
    ("User", "user", "--user"),
    ("WorkingDir", "working_dir", "--workdir"),
    ("Privileged", "privileged", "--privileged"),
    ("Init", "init", "--init"),
    ("CapAdd", "cap_add", "--cap-add"),
    ("SecurityOpt", "security_opt", "--security-opt"),
    ("GroupAdd", "group_add", "--group-add"),
]
_USUAL = {"IpcMode": "private", "ShmSize": 64 * 2**20, "Runtime": "runc"}


def as_command(recipe: Recipe) -> str:
    if recipe.on_cluster:
        return _as_deployment(recipe)
    variables = [f"{name}={value}" for name, value in recipe.env.items()]
    if recipe.image is None:
        return _continued(
            [
                [*variables, *recipe.args.launcher],
                *_by_flag(recipe.argv[len(recipe.args.launcher) :]),
            ]
        )
    place, host, settings = recipe.placement, recipe.options.get("host", {}), _settings(recipe)
    options = [["--name", place.name], ["--restart", place.restart.get("Name") or "no"]]
    for request in host.get("DeviceRequests", []):
        ids, count = ",".join(request.get("DeviceIDs") or []), request.get("Count", 0)
        options.append(["--gpus", f'"device={ids}"' if ids else "all" if count < 0 else str(count)])
    for name, link in list(place.networks.items())[:1]:
        options += [["--network", name], *(["--network-alias", each] for each in link["Aliases"])]
    for key, _, flag in _SETTINGS:
        values = settings.get(key, [])
        options += [
            [f"{flag}={each}"] for each in (values if isinstance(values, list) else [values])
        ]
    options += [
        ["--ulimit", "{Name}={Soft}:{Hard}".format(**each)] for each in host.get("Ulimits", [])
    ]
    for flag, values in (
        ("--device", _devices(recipe)),
        ("-p", _ports(recipe)),
        ("-v", recipe.mounts),
        ("-e", variables),
    ):
        options += [[flag, value] for value in values]
    entrypoint = recipe.entrypoint
    options += [] if entrypoint is None else [["--entrypoint", "".join(entrypoint[:1])]]
    words = [recipe.image, *(entrypoint or [])[1:], *(recipe.command or [])]
    lines = [[word.removesuffix("=True") for word in option] for option in options]
    return _continued([["docker", "run", "-d"], *lines, *_by_flag(words)])


def as_compose(recipe: Recipe) -> str:
    if recipe.on_cluster:
        raise InputError("This lane runs on Kubernetes, not in Compose. Leave out --format.")
    place, host = recipe.placement, recipe.options.get("host", {})
    service, volumes = _engine(recipe)
    service |= {"container_name": place.name, "restart": place.restart.get("Name") or "no"}
    service |= {"ports": _ports(recipe), "devices": _devices(recipe)}
    cards = [
        {"driver": "nvidia", "capabilities": ["gpu"]}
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
    service = _quoted(service | {"labels": labels})
    for key in ("environment", "volumes"):  # Compose would merge these with the user's
        service[key].yaml_set_ctag(Tag(suffix="!override"))
    if recipe.entrypoint is None:
        service["entrypoint"] = _quoted(recipe.pinned.entrypoint if recipe.pinned else [])
    return _dump({"services": {service_name: service}} | ({"volumes": volumes} if volumes else {}))


def _as_deployment(recipe: Recipe) -> str:
    """The part that a promotion changes, which Kustomize and `kubectl patch` take as it is."""
    head = {"apiVersion": "apps/v1", "kind": "Deployment"}
    body = {
        "metadata": {"name": recipe.placement.name},
        "spec": {"template": {"spec": spec_of(recipe)}},
    }
    return _dump(_quoted(head | body, dollar="$"))


def _engine(recipe: Recipe) -> tuple[Json, Json]:
    settings, sources = _settings(recipe), [mount.split(":")[0] for mount in recipe.mounts]
    limits = recipe.options.get("host", {}).get("Ulimits", [])
    service = {
        "image": recipe.image,
        "entrypoint": recipe.entrypoint,
        "command": recipe.command or ([] if recipe.entrypoint is not None else _default(recipe)),
        "environment": recipe.env,
        "volumes": recipe.mounts,
        "ulimits": {each["Name"]: {"soft": each["Soft"], "hard": each["Hard"]} for each in limits},
        **{name: settings[key] for key, name, _ in _SETTINGS if key in settings},
    }
    named = {source: {"external": True, "name": source} for source in sources if source[0] != "/"}
    return service, named


def _default(recipe: Recipe) -> list[str]:
    return recipe.pinned.command if recipe.pinned else []


def _settings(recipe: Recipe) -> Json:
    merged = recipe.options.get("host", {}) | recipe.options.get("config", {})
    return {key: value for key, value in merged.items() if value != _USUAL.get(key)}


def _devices(recipe: Recipe) -> list[str]:
    devices = recipe.options.get("host", {}).get("Devices", [])
    return ["{PathOnHost}:{PathInContainer}".format(**each) for each in devices]


def _ports(recipe: Recipe) -> list[str]:
    return [
        ":".join(filter(None, [each["HostIp"], each["HostPort"], inside.removesuffix("/tcp")]))
        for inside, bindings in recipe.placement.ports.items()
        for each in bindings or []
    ]


def _by_flag(words: list[str]) -> list[list[str]]:
    lines: list[list[str]] = []
    for word in words:
        lines += [[]] if word.startswith("--") or not lines else []
        lines[-1].append(word)
    return lines


def _continued(lines: list[list[str]]) -> str:
    return " \\\n  ".join(map(shlex.join, lines)) + "\n"


def _quoted(value: Any, dollar: str = "$$") -> Any:
    """Text that Compose will neither interpolate nor take for a number."""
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

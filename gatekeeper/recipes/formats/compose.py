"""Reads a Compose file as a recipe. Compose itself resolves it, so it means what it does there."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Self

from gatekeeper.recipes.candidate import WholeRecipe
from gatekeeper.recipes.container_settings import ContainerSettings, is_gpu
from gatekeeper.recipes.fixed_settings import FIXED
from gatekeeper.recipes.ports import Ports, binding
from gatekeeper.recipes.recipe import Recipe
from gates.common.documents import validate
from gates.common.errors import InputError, suggest
from gates.common.units import clip

Json = dict[str, Any]

LABEL = "com.docker.compose"
OVERRIDE_FILE = "promoted.compose.yaml"
TIMEOUT_SECONDS = 120

_READ = {
    "image",
    "command",
    "entrypoint",
    "environment",
    "volumes",
    *ContainerSettings.model_fields,
}
_LANES_OWN = {"container_name", "ports", "expose", "networks", "network_mode", "restart", "labels"}
_LANES_OWN |= {"deploy", "runtime", "gpus", "hostname", "logging", "healthcheck", "extra_hosts"}
_LANES_OWN |= {"stop_grace_period", "stop_signal", "depends_on"}
_OF_NO_MATTER = {"tty", "stdin_open", "profiles", "pull_policy", "env_file", "build"}
ENGINE = re.compile(r"vllm|sglang|llama[.-](cpp|server)|--model\b|--served-model-name")


@cache
def program() -> list[str]:
    plug_in = ["docker", "compose"]
    if (
        shutil.which("docker")
        and not subprocess.run([*plug_in, "version"], capture_output=True).returncode
    ):
        return plug_in
    if shutil.which("docker-compose"):
        return ["docker-compose"]
    raise InputError("Compose is needed here. Install the `docker compose` plug-in.")


def tool_environment() -> dict[str, str]:
    """Returns enough variables to run Compose, and none that could hold a secret."""
    return {k: v for k, v in os.environ.items() if k in ("PATH", "HOME") or k.startswith("DOCKER_")}


@dataclass
class Filed:
    """What a project's files say."""

    recipe: WholeRecipe
    ports: Ports
    has_other_mounts: bool  # which are not under `volumes`
    other_services: Json


@dataclass
class Project:
    files: list[Path]
    service: str | None = None
    env_files: list[Path] = field(default_factory=list)
    name: str | None = None
    folder: Path | None = None

    @classmethod
    def of(cls, recipe: Recipe) -> Self | None:
        """Finds the user's own files behind a container that Compose started."""
        labels = recipe.placement.labels

        def paths(key: str) -> list[Path]:
            return [
                Path(each) for each in labels.get(f"{LABEL}.project.{key}", "").split(",") if each
            ]

        folder = next(iter(paths("working_dir")), Path())
        files = [folder / each for each in paths("config_files") if each.name != OVERRIDE_FILE]
        if not files:
            return None
        service, name = labels.get(f"{LABEL}.service"), labels.get(f"{LABEL}.project")
        return cls(files, service, paths("environment_file"), name, folder)

    def command(self, *more_files: Path) -> list[str]:
        words = list(program())
        if self.name:
            words += ["-p", self.name]
        if self.folder:
            words += ["--project-directory", str(self.folder)]
        words += [word for file in self.env_files for word in ("--env-file", str(file))]
        return words + [word for file in (*self.files, *more_files) for word in ("-f", str(file))]

    def run(self, arguments: Sequence[str], environ: Mapping[str, str], *more_files: Path) -> str:
        command = [*self.command(*more_files), "--profile", "*", *arguments]
        try:
            done = subprocess.run(
                command, capture_output=True, text=True, env=environ, timeout=TIMEOUT_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise InputError(f"{self.files[0]}: Compose did not finish ({error}).") from None
        if done.returncode:
            said = [line for line in done.stderr.splitlines() if "level=warning" not in line]
            raise InputError(f"{self.files[0]}: Compose says: {clip(' '.join(said), 400)}")
        return done.stdout

    def recipe(
        self, environ: Mapping[str, str], variables: Mapping[str, str], strict: bool = True
    ) -> WholeRecipe:
        """Resolves the engine's service. With `strict`, it refuses what a candidate cannot have."""
        service, model = self._resolve({**environ, **variables})
        if unread := [name for name in variables if not self.reads(name, environ, variables)]:
            hint = suggest(unread[0], self.variables(environ))
            raise InputError(
                f"variables: nothing in {self.files[0].name} reads {unread[0]}. {hint}"
            )
        unknown = {key for key in service if not key.startswith("x-")} - _READ - _LANES_OWN
        if strict and (refused := sorted(unknown - _OF_NO_MATTER - FIXED.keys())):
            cause = f"`{refused[0]}` cannot be honoured for a candidate. Leave it out"
            raise InputError(f"{self.files[0]}: {cause}.")
        return self._recipe(service, model, strict)

    def services(self, environ: Mapping[str, str]) -> list[str]:
        return self.run(["config", "--services"], environ).split()

    def read(self, environ: Mapping[str, str]) -> Filed:
        service, model = self._resolve(environ)
        limits = service.get("deploy", {}).get("resources", {}).get("limits", {})
        if "memory" in limits:
            service.setdefault("mem_limit", limits["memory"])
        ports: Ports = {}
        for each in service.get("ports", []):
            bindings = ports.setdefault(f"{each['target']}/{each.get('protocol', 'tcp')}", [])
            bindings.append(binding(each.get("host_ip", ""), each.get("published", "")))
        others = {name: each for name, each in model["services"].items() if name != self.service}
        has_other_mounts = bool(service.keys() & {"secrets", "configs", "volumes_from"})
        return Filed(self._recipe(service, model, False), ports, has_other_mounts, others)

    def _recipe(self, service: Json, model: Json, strict: bool) -> WholeRecipe:
        volumes = model.get("volumes") or {}
        if "image" not in service:
            raise InputError(f"{self.files[0]}: the service has no image. Build it, and name it.")
        return validate(_document(service, volumes, strict), WholeRecipe, str(self.files[0]))

    def reads(self, name: str, environ: Mapping[str, str], variables: Mapping[str, str]) -> bool:
        if name in self.variables(environ):
            return True
        others = {key: value for key, value in variables.items() if key != name}
        given, withheld = (self._resolve({**environ, **each})[0] for each in (variables, others))
        return any(given.get(key) != withheld.get(key) for key in _READ)

    def variables(self, environ: Mapping[str, str], with_ports: bool = False) -> set[str]:
        """Returns the variables that the engine's service interpolates or passes on."""
        service, _ = self._resolve(environ, "--no-interpolate")
        entries = service.get("environment") or {}
        listed = (
            entries if isinstance(entries, list) else [k for k, v in entries.items() if v is None]
        )
        keys = _READ | {"ports"} if with_ports else _READ
        text = json.dumps({k: v for k, v in service.items() if k in keys}).replace("$$", "")
        return {*re.findall(r"\$\{?(\w+)", text), *(name for name in listed if "=" not in name)}

    def _resolve(self, environ: Mapping[str, str], *options: str) -> tuple[Json, Json]:
        model = json.loads(self.run(["config", "--format", "json", *options], environ))
        services = model.get("services") or {}
        engines = [name for name, each in services.items() if _runs_an_engine(each)]
        if not self.service and len(candidates := engines or list(services)) == 1:
            self.service = candidates[0]
        if self.service not in services:
            hint = suggest(self.service or "", services)
            raise InputError(f"{self.files[0]}: say which service is the engine. {hint}")
        return services[self.service], model


def _runs_an_engine(service: Json) -> bool:
    return bool(
        ENGINE.search(str([service.get(key) for key in ("image", "entrypoint", "command")]))
    )


def _document(service: Json, volumes: Json, strict: bool) -> Json:
    service = json.loads(json.dumps(service).replace("$$", "$"))  # it prints them escaped again
    settings = {key: service[key] for key in ContainerSettings.model_fields if key in service}
    settings["ulimits"] = {
        name: (each.get("soft", 0), each.get("hard", 0)) if isinstance(each, dict) else (each, each)
        for name, each in settings.get("ulimits", {}).items()
    }
    devices = [
        each if isinstance(each, str) else f"{each['source']}:{each.get('target', '')}"
        for each in settings.get("devices", [])
    ]
    settings["devices"] = [each for each in devices if not is_gpu(each)]
    mounts = [_mount(each, volumes, strict) for each in service.get("volumes", [])]
    own = sorted(key for key in _LANES_OWN & service.keys() if service[key] != {"default": None})
    if settings["devices"] != devices:
        own.append("GPUs")
    return {
        "image": service["image"],
        "entrypoint": service.get("entrypoint"),
        "command": service.get("command") or [],
        "env": {k: v for k, v in service.get("environment", {}).items() if v is not None},
        "mounts": list(filter(None, mounts)),
        "settings": settings,
        "fixed_settings": {key: service[key] for key in FIXED if strict and key in service},
        "left_out": own,
    }


def _mount(mount: Json, volumes: Json, strict: bool) -> str | None:
    if mount["type"] not in ("bind", "volume") or not mount.get("source"):
        if strict:
            raise InputError(f"The mount at {mount['target']} needs a folder or a named volume.")
        return None
    source = volumes[mount["source"]]["name"] if mount["type"] == "volume" else mount["source"]
    modes = ["ro" if mount.get("read_only") else None, (mount.get("bind") or {}).get("selinux")]
    return ":".join(filter(None, [source, mount["target"], ",".join(filter(None, modes))]))

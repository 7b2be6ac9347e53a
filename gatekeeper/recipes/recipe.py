"""A recipe: all that decides what is served."""

import json
import shlex
from typing import Any, NamedTuple

from pydantic import BaseModel

from gatekeeper.recipes.engine_args import EngineArgs
from gatekeeper.recipes.flags import Flags, by_key
from gates.common.digests import digest
from gates.engine.profile import EngineProfile
from gates.engine.registry import KEY_VARIABLES


class Image(BaseModel):
    """What a tag meant when it was pinned."""

    id: str
    entrypoint: list[str] = []
    command: list[str] = []


class Placement(BaseModel):
    """How clients find an engine. It belongs to the lane, and a trial gets none of it."""

    name: str = ""
    ports: dict[str, Any] = {}
    publish_all: bool = False
    restart: dict[str, Any] = {}
    labels: dict[str, str] = {}
    hostname: str | None = None
    networks: dict[str, dict[str, Any]] = {}  # each with its aliases and fixed address
    node: str | None = None  # on a cluster, where it is measured; a trial does get this


class Recipe(BaseModel):
    image: str | None = None
    pinned: Image | None = None
    entrypoint: list[str] | None = None  # None leaves the image's own
    command: list[str] | None = None
    env: dict[str, str] = {}
    mounts: list[str] = []  # as for `docker run -v`
    options: dict[str, Any] = {}  # the runtime's other settings: GPUs, IPC, limits
    placement: Placement = Placement()

    @property
    def sha256(self) -> str:
        """Returns a hash that is the same for the same engine, under any tag and in any place."""
        facts = [self.env, self.mounts, {name: part for name, part in self.options.items() if part}]
        return digest([facts, self.pinned.id if self.pinned else self.image, self.argv])

    @property
    def on_cluster(self) -> bool:
        """Tells whether it is a pod's."""
        return "pod" in self.options

    @property
    def sidecar_env(self) -> list[tuple[str, str]]:
        pod = self.options.get("pod", {})
        others = [*pod.get("containers", []), *pod.get("initContainers", [])]
        return [(v["name"], v.get("value", "")) for each in others for v in each.get("env", [])]

    @property
    def argv(self) -> list[str]:
        """Returns what runs. As in Docker, overriding the entrypoint drops the image's command."""
        if self.entrypoint is not None:
            return [*self.entrypoint, *(self.command or [])]
        image = self.pinned or Image(id="")
        return [*image.entrypoint, *(self.command or image.command)]

    @property
    def args(self) -> EngineArgs:
        declared = self.options.get("container", {}).get("ports", [])
        ports = [*self.placement.ports, *(str(each.get("containerPort")) for each in declared)]
        return EngineArgs(self.argv, self.env, [port.partition("/")[0] for port in ports])

    @property
    def api_key(self) -> str | None:
        keys = [*(self.args.get("--api-key") or [])[:1], *map(self.env.get, KEY_VARIABLES)]
        return next(filter(None, keys), None)

    @property
    def profile(self) -> EngineProfile:
        return self.args.profile

    def is_same_engine(self, other: "Recipe") -> bool:
        """Tells whether they differ in nothing but the order of their flags."""
        if self.sha256 == other.sha256:
            return True
        return _words(self) == _words(other) and not effective_differences(self, other)

    def with_live_settings(self, running: "Recipe") -> "Recipe":
        """Returns a copy with what can be changed on a running engine, as by `docker update`."""
        options = dict(self.options)
        if "host" in running.options:
            options["host"] = running.options["host"]
        return self.model_copy(update={"placement": running.placement, "options": options})

    def with_key(self, key: str) -> "Recipe":
        args = self.args
        if not args.editable:
            variable = args.profile.key_variable
            return self.model_copy(update={"env": self.env | ({variable: key} if variable else {})})
        args.set("--api-key", [key])
        return self.with_args(args)

    def with_args(self, args: EngineArgs) -> "Recipe":
        argv = args.argv
        if argv == self.argv:
            return self
        inherited = self.pinned.entrypoint if self.pinned else []
        entrypoint = inherited if self.entrypoint is None else self.entrypoint
        if argv[: len(entrypoint)] == entrypoint:
            return self.model_copy(update={"command": argv[len(entrypoint) :]})
        return self.model_copy(update={"entrypoint": argv[:1], "command": argv[1:]})


class Change(NamedTuple):
    setting: str
    before: str
    after: str


def differences(before: Recipe, after: Recipe) -> list[Change]:
    return compare(_settings(before), _settings(after))


def effective_differences(before: Recipe, after: Recipe) -> list[Change]:
    """Returns `differences`, with `launch` for the command less its flags and its model."""
    sides = []
    for recipe in (before, after):
        settings, args = _settings(recipe), recipe.args
        if args.editable:
            settings.pop("entrypoint", None)
            lines = " ".join(args.frame).replace("\\\n", " ").splitlines()
            settings["launch"] = "\n".join(" ".join(_split(line)) for line in lines if line.strip())
        sides.append(settings)
    return compare(*sides)


def _split(text: str) -> list[str]:
    return [word for word in text.split() if word not in ("\\", "--")]


def _words(recipe: Recipe) -> list[str]:
    return sorted(_split(" ".join(recipe.argv).replace("=", " ")))


def compare(before: dict[str, str], after: dict[str, str]) -> list[Change]:
    return [
        Change(name, before.get(name, "-"), after.get(name, "-"))
        for name in before | after
        if before.get(name) != after.get(name)
    ]


def shown_flags(settings: Flags) -> dict[str, str]:
    """Returns them as a diff shows them: a JSON flag key by key, and without the model."""
    parts = by_key(settings).items()
    return {flag: shlex.join(values) or "on" for flag, values in parts if flag != "--model"}


def _settings(recipe: Recipe) -> dict[str, str]:
    args, pinned = recipe.args, recipe.pinned
    flags = shown_flags(args.settings)
    entrypoint = pinned.entrypoint if pinned and recipe.entrypoint is None else recipe.entrypoint
    image = pinned.id if pinned else ""
    if pinned and pinned.id != recipe.image:
        image = f"{recipe.image} ({pinned.id.removeprefix('sha256:')[:12]})"
    settings = {
        "model": args.model or "",
        "image": image,
        "entrypoint": shlex.join(entrypoint or []),
        **(flags if args.editable else {"command": shlex.join(recipe.argv)}),
        **{f"env {name}": value or '""' for name, value in recipe.env.items()},
        **{f"mount {mount.split(':')[1]}": mount for mount in recipe.mounts},
        **{
            key: json.dumps(value)
            for part in recipe.options.values()
            for key, value in part.items()
        },
    }
    return {name: value for name, value in settings.items() if value}

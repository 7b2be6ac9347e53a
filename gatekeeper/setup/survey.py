"""What Docker knows of an engine's container, and of the containers around it."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_network
from pathlib import Path

from docker.errors import NotFound

from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.docker import spec
from gatekeeper.runtimes.docker.client import connect, explained
from gatekeeper.runtimes.docker.images import Images
from gatekeeper.runtimes.docker.locality import is_this_machine
from gatekeeper.runtimes.docker.spec import Json
from gates.common.errors import InputError, suggest

MAX_CONFIG_BYTES = 2**20


@dataclass
class Survey:
    name: str
    recipe: Recipe
    disposable: bool
    others: list[Json]
    bridge: str | None  # the host's address as containers see it
    has_image: bool = True
    is_podman: bool = False

    @property
    def published(self) -> tuple[str, int] | None:
        """Returns where this machine reaches the engine."""
        args, ports = self.recipe.args, self.recipe.placement.ports
        if spec.network_mode(self.recipe) == "host":
            return "".join(args.get("--host") or ["0.0.0.0"]), int(args.port)
        bindings = ports.get(f"{args.port}/tcp") or next(iter(ports.values()), None) or []
        fixed = [(b["HostIp"] or "0.0.0.0", int(b["HostPort"])) for b in bindings if b["HostPort"]]
        return fixed[0] if fixed else None

    @property
    def host_as_published(self) -> str:
        """Returns the address of its published port. Docker has "" for every one."""
        assert self.published
        hosts = self.hosts_on(self.published[1])
        return hosts.pop() if len(hosts) == 1 else ""

    def hosts_on(self, port: int) -> set[str]:
        """Returns the addresses on which that port is published, as Docker has them."""
        bindings = [each for entry in self.recipe.placement.ports.values() for each in entry or []]
        return {each["HostIp"] for each in bindings if each["HostPort"] == str(port)}

    def bypassers(self, with_port: bool = True) -> list[str]:
        """Names the containers whose settings or mounted files have the engine's own address."""
        links = self.recipe.placement.networks.values()
        names = "|".join(
            re.escape(n) for n in (self.name, *(a for link in links for a in link["Aliases"]))
        )
        inside = self.recipe.args.port
        outside = self.published[1] if self.published and with_port else "none"
        host = r"(?:host\.docker\.internal|localhost|127\.0\.0\.1|172\.\d+\.\d+\.1)"
        address = re.compile(rf"(?<![\w.-])(?:(?:{names}):{inside}|{host}:{outside})\b")
        return [each["Name"].lstrip("/") for each in self.others if address.search(_settings(each))]

    def has_container_clients(self) -> bool:
        ours = set(self.recipe.placement.networks) - {"bridge"}
        bridged = [each for each in self.others if each["HostConfig"]["NetworkMode"] != "host"]
        return any(
            ours & set(each["NetworkSettings"].get("Networks") or {})
            or "litellm" in each["Config"]["Image"]
            or each["Name"].lstrip("/") in self.bypassers()
            for each in bridged
        )


def survey(wanted: str | None, docker_host: str | None) -> Survey:
    with explained(docker_host):
        api = connect(docker_host)
        running, images = {}, Images(api)
        for summary in api.containers():
            with suppress(NotFound):
                container = api.inspect_container(summary["Id"])
                running[container["Name"].lstrip("/")] = container
        # With the containerd store, a container can outlive its image's record.
        recipes = {name: images.recipe_of(container) for name, container in running.items()}
        recipe = recipes[name := _choose(wanted, recipes)]
        has_image = bool(recipe.pinned and images.find(recipe.pinned.id))
        is_podman = "Podman" in str(api.version().get("Components"))
        subnets = [
            each
            for net in api.networks(names=["bridge"])
            if net["Name"] == "bridge"
            for each in net["IPAM"].get("Config") or []
        ]
    others = [
        each for other, each in running.items() if other != name and "-gatekeeper-" not in other
    ]
    bridge = next(
        (each.get("Gateway") or str(ip_network(each["Subnet"])[1]) for each in subnets), None
    )
    if bridge and not is_this_machine(bridge):  # rootless, it is in the daemon's own namespace
        bridge = None
    disposable = running[name]["HostConfig"]["AutoRemove"]
    return Survey(name, recipe, disposable, others, bridge, has_image, is_podman)


def _choose(wanted: str | None, recipes: dict[str, Recipe]) -> str:
    engines = [name for name, each in recipes.items() if each.args.is_engine and each.args.model]
    engines = [name for name in engines if "-gatekeeper-" not in name]
    engines = engines or [name for name, each in recipes.items() if "vllm" in (each.image or "")]
    if wanted and wanted not in recipes:
        raise InputError(f"No running container is named '{wanted}'. {suggest(wanted, recipes)}")
    if not wanted and len(engines) > 1:
        raise InputError(
            f"Several engines run ({', '.join(engines)}). Name one: gatekeeper init NAME"
        )
    if not (wanted or engines):
        raise InputError("No running container looks like an engine. Start it, or name it.")
    return wanted or engines[0]


def _settings(container: Json) -> str:
    words = [*(container["Config"].get("Env") or []), *(container["Config"].get("Cmd") or [])]
    for mount in container["Mounts"]:
        file = Path(mount["Source"])
        if (
            os.path.isfile(file)
            and os.access(file, os.R_OK)
            and file.stat().st_size < MAX_CONFIG_BYTES
        ):
            words.append(file.read_text(errors="replace"))
    return "\n".join(words)

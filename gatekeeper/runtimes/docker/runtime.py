"""Runs a lane's engine in Docker. The user's own container is the first baseline."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar
from urllib.parse import urlsplit

import docker
from docker.errors import APIError, DockerException, NotFound

from gatekeeper.config.lane import DockerConfig
from gatekeeper.recipes.formats.compose import Project
from gatekeeper.recipes.ports import binding
from gatekeeper.recipes.recipe import Placement, Recipe
from gatekeeper.runtimes.aside import Ended, SideTask
from gatekeeper.runtimes.base import (
    MAX_LOG_BYTES,
    Capabilities,
    Instance,
    Runtime,
    RuntimeFailure,
    listening_on,
    uninterrupted,
)
from gatekeeper.runtimes.docker import spec
from gatekeeper.runtimes.docker.aside import run_aside
from gatekeeper.runtimes.docker.client import connect, explained
from gatekeeper.runtimes.docker.compose import ComposeLane
from gatekeeper.runtimes.docker.harness import Harnesses, ModelNeighbour
from gatekeeper.runtimes.docker.images import BASE, Images
from gatekeeper.runtimes.docker.layers import COMMIT_SECONDS, Layers
from gatekeeper.runtimes.docker.locality import require_local
from gatekeeper.runtimes.docker.ports import trial_port
from gatekeeper.runtimes.docker.processes import started_by_exec
from gatekeeper.runtimes.docker.spec import LABEL, Json
from gates.common.errors import InputError, suggest
from gates.gate import CannotMeasure
from gates.harness import Containers

log = logging.getLogger(__name__)

T = TypeVar("T")

REMOVE_SECONDS = 120


class DockerRuntime(Runtime):
    capabilities = Capabilities(stopped="stopped the candidate, or restarted Docker,")

    def __init__(self, config: DockerConfig, engine_url: str, folder: Path) -> None:
        self._compose = ComposeLane(folder, config.host)
        self._harnesses = Harnesses(config.host, config.container)
        self._config = config
        self._name = config.container
        self.engine_url = engine_url

    async def observe(self) -> list[Instance]:
        return await self._call(self._observe)

    async def adopt(self) -> Instance:
        return await self._call(self._adopt)

    async def prepare(self, recipe: Recipe, refresh: bool = False) -> Recipe:
        # A pull may take an hour and changes nothing that serves, so a cancel need not wait.
        with explained(self._config.host):
            return await asyncio.to_thread(self._prepare, recipe, refresh)

    async def pin(self, recipe: Recipe, refresh: bool = False) -> Recipe:
        with explained(self._config.host):
            return await asyncio.to_thread(lambda: self._images.pin(recipe, refresh))

    async def guard(self, recipe: Recipe | None) -> None:
        await self._call(lambda: self._guard(recipe))

    async def launch(self, recipe: Recipe, run_id: str) -> Instance:
        return await self._call(lambda: self._launch(recipe, run_id))

    async def install(self, recipe: Recipe, run_id: str, rebuild: bool = False) -> Instance:
        return await self._call(lambda: self._install(recipe, run_id, rebuild))

    async def park(self, instance_id: str) -> None:
        await self._call(lambda: self._stop(instance_id))

    async def retire(self, instance_id: str) -> None:
        await self._call(lambda: self._retire(instance_id))

    async def save_retired(self, kept: Mapping[str, Recipe]) -> None:
        def save() -> None:
            self._layers.remove_all_but(kept.values())
            for each in self._observe():
                if each.role == "retired" and each.id in kept and not each.may_be_kept:
                    self._layers.save(each)

        await self._call(save)

    async def require_copyable(self, instance_id: str) -> None:
        await self._call(lambda: self._layers.require_small(instance_id))

    async def was_started_by_hand(self, engine: Instance) -> bool:
        return await self._call(lambda: started_by_exec(self._api, engine))

    async def is_being_stopped(self, instance_id: str) -> bool:
        def look() -> bool:
            with suppress(NotFound):
                container = self._api.inspect_container(instance_id)
                return "kill" in self._events(container, f"{_boot(container):.6f}")
            return True

        return await self._call(look)

    def moved(self, recipe: Recipe, host: str, port: int, in_place_of: int | None) -> Recipe:
        if spec.network_mode(recipe) == "host":
            return super().moved(recipe, host, port, in_place_of)
        moved = recipe.model_copy(deep=True)
        ports = moved.placement.ports
        inside = spec.engine_port(recipe, in_place_of or urlsplit(self.engine_url).port)
        gone = (str(in_place_of), str(port))
        others = [each for each in ports.get(inside) or [] if each["HostPort"] not in gone]
        ports[inside] = [*others, binding(host, port)]
        return moved

    async def resume(self, instance_id: str, recipe: Recipe) -> Instance:
        return await self._call(lambda: self._resume(instance_id, recipe))

    async def discard(self, instance_id: str) -> None:
        await self._call(lambda: self._remove(instance_id))

    async def logs(self, instance_id: str, start: bool = False, limit: int = MAX_LOG_BYTES) -> str:
        return await self._call(lambda: self._logs(instance_id, start, limit))

    async def warnings(self, serving: Recipe) -> list[str]:
        if not (project := Project.of(serving)):
            return []
        drift = await self._call(lambda: self._compose.drift(project, serving, self._images))
        return [drift] if drift else []

    def containers_beside(self, engine: Instance) -> Containers | None:
        network = spec.first_network(engine.recipe)
        if network in (None, "host"):  # it could reach the model only by the host's own loopback
            return None
        inside = spec.engine_port(engine.recipe, urlsplit(engine.url).port)
        return ModelNeighbour(self._harnesses, engine.id, network, inside.partition("/")[0])

    async def run_aside(self, recipe: Recipe, task: SideTask) -> Ended:
        own = await self._call(lambda: self._images.own_variables(recipe))
        env = dict(each.split("=", 1) for each in own if "=" in each) | recipe.env
        with explained(self._config.host):
            return await run_aside(self._api, self._harnesses, recipe, env, task)

    async def point_tag(self, serving: Recipe, loser: Recipe) -> bool:
        return await self._call(lambda: self._images.point_tag(serving, loser))

    async def remove_harnesses(self) -> None:
        with suppress(CannotMeasure):
            await asyncio.to_thread(self._harnesses.remove_all)

    async def _call(self, work: Callable[[], T]) -> T:
        with explained(self._config.host):
            return await uninterrupted(work)

    @cached_property
    def _api(self) -> docker.APIClient:
        return connect(self._config.host)

    @cached_property
    def _images(self) -> Images:
        return Images(self._api)

    @cached_property
    def _layers(self) -> Layers:
        patient = connect(self._config.host)
        patient.timeout = COMMIT_SECONDS
        return Layers(patient, self._name)

    def _observe(self) -> list[Instance]:
        instances = []
        for summary in self._api.containers(all=True, filters={"name": self._name}):
            if any(self._role(name) for name in summary["Names"]):
                with suppress(NotFound):
                    instances.append(self._inspect(summary["Id"]))
        return instances

    def _role(self, name: str) -> Literal["lane", "trial", "retired"] | None:
        """Reads the role from its name, since no label can be added to the user's container."""
        name = name.removeprefix("/")
        if name == self._name:
            return "lane"
        if name.startswith(f"{self._name}-gatekeeper-trial-"):
            return "trial"
        if name.startswith(f"{self._name}-gatekeeper-retired-"):
            return "retired"
        return None

    def _inspect(self, container_id: str) -> Instance:
        container = self._api.inspect_container(container_id)
        state, labels = container["State"], container["Config"].get("Labels") or {}
        role, exited = self._role(container["Name"]), state["Status"] in ("exited", "dead")
        events = self._events(container) if exited and f"{LABEL}.run" in labels else None
        recipe = self._images.recipe_of(container)
        return Instance(
            id=container["Id"],
            role=role or "retired",
            url=labels.get(f"{LABEL}.url", self.engine_url),
            recipe=recipe,
            running=state["Status"] == "running",
            boot=_boot(container),
            made_by=labels.get(f"{LABEL}.run"),
            exit_code=state["ExitCode"] if exited else None,
            oom=state["OOMKilled"] or "oom" in (events or ()),
            restarts=container["RestartCount"],
            # A daemon that has restarted remembers no death, and was itself the cause of it.
            stopped_by_request=events is not None and ("kill" in events or "die" not in events),
            disposable=bool(container["HostConfig"].get("AutoRemove")),
            may_be_kept=not Project.of(recipe),
            pid=state.get("Pid") or None,
        )

    def _events(self, container: Json, since: str | None = None) -> set[str]:
        since, filters = since or _started(container), {"container": container["Id"]}
        stream = self._api.events(since, f"{time.time():.6f}", filters, decode=True)  # type: ignore[call-overload]
        return {event["Action"] for event in stream}

    def _adopt(self) -> Instance:
        for instance in self._observe():
            if instance.role == "lane":
                return instance
        names = [summary["Names"][0].lstrip("/") for summary in self._api.containers(all=True)]
        hint = suggest(self._name, names) if names else "Start the engine's container first."
        raise RuntimeFailure(f"Docker has no container named '{self._name}'. {hint}")

    def _prepare(self, recipe: Recipe, refresh: bool) -> Recipe:
        baseline = next((each for each in self._observe() if each.role == "lane"), None)
        require_local(self._config.host, self.engine_url, baseline)
        mode = spec.network_mode(recipe)
        if mode.startswith(("pasta", "slirp4netns")):
            raise RuntimeFailure(
                f"Podman's network '{mode}' is not supported. "
                "Start the engine with --network host, or on a network of Podman's own."
            )
        networks = [self._api.inspect_network(name) for name in recipe.placement.networks]
        if mode.startswith(("none", "container:")) or all(net["Internal"] for net in networks):
            raise RuntimeFailure(
                f"A trial on the network '{mode}' could not be reached from this host. "
                "Put the engine on the host's network, or on one that can publish a port."
            )
        recipe = self._images.pin(recipe, refresh)
        if mode == "host" and not recipe.args.editable:
            raise RuntimeFailure(
                "A trial would take the lane's own port: it shares the host's network, and its "
                "command has no --port to change. Submit a whole `recipe` that runs the engine."
            )
        return recipe

    def _guard(self, recipe: Recipe | None) -> None:
        """Keeps a container asleep on the baseline's parts, since a prune spares what is in use."""
        name = f"{self._name}-gatekeeper-guard"
        self._remove(name)
        if recipe:
            self._create(spec.sleeper(recipe), name, {})

    def _launch(self, recipe: Recipe, run_id: str) -> Instance:
        port = trial_port(besides=urlsplit(self.engine_url).port)
        trial = recipe.model_copy(deep=True)
        trial.placement = Placement(networks={name: {} for name in recipe.placement.networks})
        # The image's health check would look at the lane's port.
        trial.options.setdefault("config", {})["Healthcheck"] = {"Test": ["NONE"]}
        published = [{"HostIp": "127.0.0.1", "HostPort": str(port)}]
        if spec.network_mode(recipe) == "host":
            trial = listening_on(trial, "127.0.0.1", port)
        elif recipe.args.editable:
            # Its port changes inside too: it may inherit the address that neighbours have cached.
            trial = listening_on(trial, "0.0.0.0", port)
            trial.placement.ports = {f"{port}/tcp": published}
        else:
            inside = spec.engine_port(recipe, urlsplit(self.engine_url).port)
            trial.placement = Placement(ports={inside: published})
            trial.options["host"]["NetworkMode"] = "bridge"
        labels = {f"{LABEL}.run": run_id, f"{LABEL}.url": f"http://127.0.0.1:{port}"}
        return self._create(trial, f"{self._name}-gatekeeper-trial-{run_id}", labels)

    def _install(self, recipe: Recipe, run_id: str, rebuild: bool) -> Instance:
        """Creates the lane's container. Compose itself would first remove the one that served."""
        labels = {f"{LABEL}.run": run_id}
        for_compose = self._describe_to_compose(recipe, run_id)
        if not rebuild:
            return self._create(recipe, self._name, labels | for_compose)
        if (saved := self._layers.for_rebuild(recipe, self._observe())) and recipe.pinned:
            labels[BASE] = recipe.pinned.id
        return self._create(recipe, self._name, labels, saved)

    def _describe_to_compose(self, recipe: Recipe, run_id: str) -> dict[str, str]:
        """Writes the override, and returns the labels by which Compose takes it as up to date."""
        if not (project := Project.of(recipe)):
            return {}
        labels = {f"{LABEL}.run": run_id, f"{LABEL}.image": recipe.image or ""}
        try:
            return self._compose.write_override(project, recipe, labels)
        except (InputError, OSError) as error:
            log.warning("Compose may not know %s as up to date. %s", self._name, error)
            return {}

    def _create(
        self, recipe: Recipe, name: str, labels: dict[str, str], image: str | None = None
    ) -> Instance:
        request = spec.create_request(recipe, image or self._images.reference(recipe), labels)
        container_id = self._api.create_container_from_config(request, name)["Id"]
        return self._start(container_id, recipe)

    def _start(self, container_id: str, recipe: Recipe) -> Instance:
        joined = self._api.inspect_container(container_id)["NetworkSettings"]["Networks"]
        for network, link in recipe.placement.networks.items():
            if network not in joined:
                address = link.get("IPAMConfig") or {}
                self._api.connect_container_to_network(
                    container_id,
                    network,
                    aliases=link.get("Aliases") or None,
                    ipv4_address=address.get("IPv4Address"),
                    ipv6_address=address.get("IPv6Address"),
                )
        self._api.start(container_id)
        return self._inspect(container_id)

    def _stop(self, container_id: str) -> None:
        with suppress(NotFound):
            self._api.stop(container_id, timeout=round(self._config.stop_timeout))

    def _retire(self, container_id: str) -> None:
        with suppress(NotFound):
            self._set_restart(container_id, {"Name": "no"})
            self._stop(container_id)
            if self._inspect(container_id).role == "lane":
                name = f"{self._name}-gatekeeper-retired-{container_id[:12]}"
                self._api.rename(container_id, name)

    def _resume(self, container_id: str, recipe: Recipe) -> Instance:
        instance = self._inspect(container_id)
        if instance.role != "lane":
            self._api.rename(container_id, self._name)
            self._compose.forget_override()  # it describes the engine that has just gone
            if instance.made_by:
                self._describe_to_compose(recipe, instance.made_by)
        if instance.recipe.placement.restart != recipe.placement.restart:
            self._set_restart(container_id, recipe.placement.restart)
        return self._start(container_id, recipe)

    def _set_restart(self, container_id: str, policy: Any) -> None:
        self._api.update_container(container_id, restart_policy=policy)

    def _remove(self, container_id: str) -> None:
        """Removes it, trying again if a large engine takes longer to die than Docker waits."""
        deadline = time.monotonic() + REMOVE_SECONDS
        while True:
            try:
                # Every volume that we attach is named, so `v` removes only what the image declared.
                made_by_us = self._inspect(container_id).role == "trial"
                self._api.remove_container(container_id, force=True, v=made_by_us)
                return
            except NotFound:
                return
            except APIError:
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.2)

    def _logs(self, container_id: str, start: bool, limit: int) -> str:
        text = bytearray()
        try:
            since = float(_started(self._api.inspect_container(container_id)))
            if not start:
                tail = self._api.logs(container_id, since=since, tail=5000)
                return tail[-limit:].decode(errors="replace")
            chunks = self._api.logs(container_id, since=since, stream=True, follow=False)
            for chunk in chunks:
                text += chunk
                if len(text) >= limit:
                    break
            with suppress(DockerException):  # over SSH it closes only as it is dropped
                chunks.close()
        except APIError:  # it is gone, or its log driver cannot be read
            return ""
        return text[:limit].decode(errors="replace")


def _boot(container: Json) -> float:
    return datetime.fromisoformat(container["State"]["StartedAt"]).timestamp()


def _started(container: Json) -> str:
    """Returns a time just before its start, which Docker notes only afterwards."""
    return f"{max(_boot(container) - 1, 1):.6f}"

"""A spare on another machine's Docker. It needs the lane's image, and its files at their paths."""

import asyncio
import io
import socket
import tarfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from docker.errors import APIError, NotFound
from docker.utils import decode_json_header

from gatekeeper.config.lane import DockerConfig, SpareConfig
from gatekeeper.recipes.recipe import Placement, Recipe
from gatekeeper.runtimes.base import Capabilities, Instance, RuntimeFailure, RuntimeUnreachable
from gatekeeper.runtimes.docker import spec
from gatekeeper.runtimes.docker.client import connect, explained, find_image
from gatekeeper.runtimes.docker.spare import MARK, DockerSpare
from gatekeeper.runtimes.docker.spec import LABEL, Json

T = TypeVar("T")

MAX_COMPARED_BYTES = 2**20  # larger files go by their size
_ROOT = "/gatekeeper-host"
_ASK_FOR_CARDS = ["nvidia-smi", "--query-gpu=uuid,name", "--format=csv,noheader"]


class RemoteSpare(DockerSpare):
    capabilities = Capabilities(
        local=False,
        exposed=True,
        stopped="stopped the candidate, or restarted the spare's Docker,",
        how_to_reach="Check its log, the spare's `address` and its firewall",
    )

    def __init__(self, lane: DockerConfig, spare: SpareConfig, folder: Path) -> None:
        super().__init__(lane, spare, folder)
        self._lanes_host = lane.host
        self._address = spare.address or ""

    async def prepare(self, recipe: Recipe, refresh: bool = False) -> Recipe:
        with explained(self._config.host):  # a copy may take long, and a cancel need not wait
            await asyncio.to_thread(self._copy_image, recipe)
        await self._call(lambda: self._require_mounts(recipe))
        return recipe

    async def require_files(self, recipe: Recipe, files: list[Path]) -> None:
        await self._call(lambda: self._require_files(recipe, files))

    async def describe_cards(self, recipe: Recipe) -> list[str]:
        return await self._call(lambda: self._read_cards(self.as_placed(recipe)))

    async def other_user(self) -> str | None:
        running = await self._call(lambda: self._api.containers(filters={"name": MARK}))
        names = (each["Names"][0].lstrip("/") for each in running)
        return next((name for name in names if not name.startswith(self._name)), None)

    async def _call(self, work: Callable[[], T]) -> T:
        try:
            return await super()._call(work)
        except RuntimeUnreachable:  # a connection over SSH does not come back by itself
            for cached in ("_api", "_images"):
                vars(self).pop(cached, None)
            raise

    def _launch(self, recipe: Recipe, run_id: str) -> Instance:
        """Starts it on Docker's own bridge, with one port, which Docker chooses, on one address."""
        trial, args = recipe.model_copy(deep=True), recipe.args
        inside = spec.engine_port(recipe, urlsplit(self.engine_url).port)
        trial.placement = Placement(ports={inside: [{"HostIp": self._ip(), "HostPort": ""}]})
        trial.options.setdefault("config", {})["Healthcheck"] = {"Test": ["NONE"]}
        trial.options.setdefault("host", {})["NetworkMode"] = "bridge"
        if args.editable and args.get("--host"):
            args.set("--host", ["0.0.0.0"])
        name = f"{self._name}-gatekeeper-trial-{run_id}"
        return self._create(trial.with_args(args), name, {f"{LABEL}.run": run_id})

    def _inspect(self, container_id: str) -> Instance:
        instance = super()._inspect(container_id)
        ports = self._api.inspect_container(container_id)["NetworkSettings"]["Ports"] or {}
        bound = [each for bindings in ports.values() for each in bindings or []]
        url = "http://{HostIp}:{HostPort}".format(**bound[0]) if bound else "http://127.0.0.1:0"
        return replace(instance, url=url, pid=None, unprobed=True)

    def _ip(self) -> str:
        try:
            return socket.gethostbyname(self._address)
        except OSError as error:
            cause = f"The spare's address, {self._address}, cannot be looked up ({error})"
            raise RuntimeFailure(f"{cause}. Correct `spare.address`.") from None

    def _copy_image(self, recipe: Recipe) -> None:
        """Copies the very image, since a registry's tag may have moved or may not exist."""
        assert recipe.pinned
        if find_image(self._api, recipe.pinned.id):
            return
        with closing(connect(self._lanes_host)) as source:
            steps = self._api.load_image(source.get_image(recipe.pinned.id), quiet=True)
            cause = next((step["error"] for step in steps or () if "error" in step), None)
        if not find_image(self._api, recipe.pinned.id):
            cause = cause or "the two Dockers keep images in different kinds of store"
            raise RuntimeFailure(f"The image {recipe.image} could not be copied there: {cause}.")

    def _require_mounts(self, recipe: Recipe) -> None:
        """Raises for a missing one, in whose place Docker would make an empty folder."""
        for source in (mount.split(":")[0] for mount in recipe.mounts):
            try:
                if source.startswith("/"):
                    with self._looking_at(recipe, [source]):
                        continue
                elif not _is_anonymous(source):
                    self._api.inspect_volume(source)
            except APIError as error:
                if not isinstance(error, NotFound) and "not exist" not in str(error.explanation):
                    raise
                what = source if source.startswith("/") else f"the volume {source}"
                raise RuntimeFailure(
                    f"The spare lacks {what}, which the engine mounts. Put it there too."
                ) from None

    def _require_files(self, recipe: Recipe, files: list[Path]) -> None:
        sources = [mount.split(":")[0] for mount in recipe.mounts if mount.startswith("/")]
        with self._looking_at(recipe, sources) as container:
            for file in files:
                if not self._has(container, file):
                    raise RuntimeFailure(
                        f"The spare's {file} is missing, or is not the same as here. Copy it there."
                    )

    def _has(self, container: str, file: Path) -> bool:
        url = f"{self._api.base_url}/v{self._api.api_version}/containers/{container}/archive"

        def stat(path: str) -> Json:
            header = self._api.head(url, params={"path": path}, timeout=60).headers
            found = header.get("X-Docker-Container-Path-Stat")
            return dict(decode_json_header(found)) if found else {}

        path = f"{_ROOT}{file}"
        if target := (facts := stat(path)).get("linkTarget"):
            facts = stat(path := target if target.startswith(_ROOT) else f"{_ROOT}{target}")
        if facts.get("size") != file.stat().st_size:
            return False
        if facts["size"] > MAX_COMPARED_BYTES:
            return True
        packed = io.BytesIO(b"".join(self._api.get_archive(container, path)[0]))
        with tarfile.open(fileobj=packed) as archive:
            content = archive.extractfile(archive.getmembers()[0])
            return content is not None and content.read() == file.read_bytes()

    @contextmanager
    def _looking_at(self, recipe: Recipe, sources: list[str]) -> Iterator[str]:
        """Makes a container that has these paths of the spare's. It is never started."""
        mounts = [
            {"Type": "bind", "Source": each, "Target": f"{_ROOT}{each}", "ReadOnly": True}
            for each in dict.fromkeys(sources)
        ]
        with self._throwaway(recipe, {"Mounts": mounts}) as container:
            yield container

    def _read_cards(self, recipe: Recipe) -> list[str]:
        host = recipe.options.get("host", {})
        given = {key: host[key] for key in ("DeviceRequests", "Runtime") if key in host}
        with suppress(APIError), self._throwaway(recipe, given | {"Binds": recipe.mounts}) as asked:
            self._api.start(asked)
            if not self._api.wait(asked, timeout=60)["StatusCode"]:
                return list(self._api.logs(asked).decode(errors="replace").splitlines())
        return []

    @contextmanager
    def _throwaway(self, recipe: Recipe, settings: Json) -> Iterator[str]:
        """It is named as a trial, so that one left by a crash is removed like any other."""
        assert recipe.pinned
        name = f"{self._name}-gatekeeper-trial-look"
        self._remove(name)
        request = {
            "Image": recipe.pinned.id,
            "Entrypoint": _ASK_FOR_CARDS,
            "Env": [f"{k}={v}" for k, v in recipe.env.items() if k.startswith("NVIDIA_")],
            "HostConfig": {"NetworkMode": "none", "LogConfig": {"Type": "json-file"}, **settings},
        }
        try:
            yield self._api.create_container_from_config(request, name)["Id"]
        finally:
            self._remove(name)


def _is_anonymous(volume: str) -> bool:
    return len(volume) == 64 and volume.isalnum()

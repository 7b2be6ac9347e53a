"""A Docker lane's spare: other cards of this machine, or another machine's Docker."""

from pathlib import Path

from gatekeeper.common.disk import read_or_make_token
from gatekeeper.config.lane import DockerConfig, SpareConfig
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import Instance
from gatekeeper.runtimes.docker.runtime import DockerRuntime
from gates.common.digests import digest

MARK = "-gatekeeper-spare-"


class DockerSpare(DockerRuntime):
    def __init__(self, lane: DockerConfig, spare: SpareConfig, folder: Path) -> None:
        # Lanes of several machines may share it, and their containers may have one name.
        own = digest(read_or_make_token(folder / "spare-id"))[:8]
        place = {"container": f"{lane.container}{MARK}{own}", "host": spare.host or lane.host}
        super().__init__(lane.model_copy(update=place), "", folder)
        self._gpus = spare.gpus

    def as_placed(self, recipe: Recipe) -> Recipe:
        if not self._gpus:
            return recipe
        placed = recipe.model_copy(deep=True)
        host, env = placed.options.setdefault("host", {}), placed.env
        env.pop("CUDA_VISIBLE_DEVICES", None)
        env["NVIDIA_VISIBLE_DEVICES"] = ",".join(self._gpus)
        if host.get("Privileged"):  # it sees every card, whatever it is given
            env["CUDA_VISIBLE_DEVICES"] = env["NVIDIA_VISIBLE_DEVICES"]
            env |= {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "NVIDIA_VISIBLE_DEVICES": "all"}
        for request in host.get("DeviceRequests", [])[:1]:
            kind, equals, _ = "".join((request.get("DeviceIDs") or [])[:1]).rpartition("=")  # CDI
            cards = [f"{kind}{equals}{each}" for each in env["NVIDIA_VISIBLE_DEVICES"].split(",")]
            host["DeviceRequests"] = [request | {"Count": 0, "DeviceIDs": cards}]
        return placed

    async def launch(self, recipe: Recipe, run_id: str) -> Instance:
        return await super().launch(self.as_placed(recipe), run_id)

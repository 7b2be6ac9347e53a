"""A process lane's spare: other cards of this machine."""

from pathlib import Path

from gatekeeper.config.lane import ProcessConfig, SpareConfig
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import Instance
from gatekeeper.runtimes.process.runtime import ProcessRuntime


class ProcessSpare(ProcessRuntime):
    def __init__(self, lane: ProcessConfig, spare: SpareConfig, folder: Path, cwd: Path) -> None:
        # With a baseline that is none of its engines, a damaged record counts as a trial's.
        super().__init__(lane, "", folder, cwd, lambda: {"": Recipe()})
        self._gpus = spare.gpus

    def as_placed(self, recipe: Recipe) -> Recipe:
        if not self._gpus:
            return recipe
        # In that order, CUDA numbers the cards as nvidia-smi does.
        cards = {"CUDA_VISIBLE_DEVICES": ",".join(self._gpus), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        return recipe.model_copy(update={"env": recipe.env | cards})

    async def launch(self, recipe: Recipe, run_id: str) -> Instance:
        return await super().launch(self.as_placed(recipe), run_id)

"""Makes sure that a lane's spare can run a recipe, and finds out what cards it has."""

import asyncio
from dataclasses import dataclass

from gatekeeper.control.candidates.models import fetch_to_spare
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.narrator import Narrator
from gatekeeper.control.lane.spare import SpareUnusable
from gatekeeper.host.gpus import hardware, unknown_gpus, visible_gpus
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import RuntimeFailure, RuntimeUnreachable
from gates.common.units import count


@dataclass(frozen=True)
class Cards:
    hardware: list[str]  # speeds compare only while this stays the same
    are_shared: bool = False  # with the lane's engine
    differ: bool = False  # from the lane's in kind, or may

    @property
    def caveat(self) -> str | None:
        """Says what a trial on them cannot show."""
        if self.are_shared:
            return (
                "The spare shares the lane's cards, so `fit` shows only what fits beside the "
                "baseline, and a speed counts only while the lane is idle."
            )
        if self.differ:
            return (
                "The spare's cards are not known to be like the lane's, so `fit` cannot show that "
                "it starts there, or how much context it holds. A promotion verifies the start."
            )
        return None


async def prepare_spare(lane: Lane, record: Narrator, recipe: Recipe) -> Recipe:
    """Gives the spare the image and the weights, and returns the recipe to start there."""
    if not (lane.spare and lane.config.spare):
        raise SpareUnusable("The lane no longer has a spare.")
    spare, cards = lane.on_spare(), len(lane.config.spare.gpus)
    if 0 < cards < recipe.args.tensor_parallel:
        needs = count(recipe.args.tensor_parallel, "GPU")
        raise SpareUnusable(f"It needs {needs}, and the spare has {cards}.")
    try:
        await spare.runtime.observe()
        if not spare.runtime.capabilities.exposed:
            return recipe
        lane.journal.use_spare(lane.config.spare)
        record.note(f"Checking the spare's image and files for {recipe.args.model or 'it'}.")
        await spare.runtime.prepare(recipe)
        if files := lane.files_of(recipe):
            await spare.runtime.require_files(recipe, await asyncio.to_thread(files.listing))
        return await fetch_to_spare(lane, record, recipe)
    except RuntimeUnreachable as failure:
        raise SpareUnusable(f"The spare is away. {failure}") from None
    except RuntimeFailure as failure:
        raise SpareUnusable(str(failure)) from None


async def read_cards(lane: Lane) -> Cards:
    """Compares the spare's cards with those that the baseline has on the lane."""
    assert lane.spare and lane.config.spare
    recipe, config = lane.journal.baseline.recipe, lane.config.spare
    placed, gpus = lane.spare.as_placed(recipe), await asyncio.to_thread(lane.read_gpus)
    ours, place = visible_gpus(recipe, gpus), [config.address or "here", *config.gpus]
    if node := placed.placement.node:
        return Cards([node], differ=node != recipe.placement.node)
    if not lane.spare.capabilities.local:
        listed = await lane.spare.describe_cards(recipe)
        kinds = {line.partition(", ")[2] for line in listed}
        return Cards([*place, *listed], differ=not ours or kinds != {e.name for e in ours})
    if unknown := unknown_gpus(config.gpus, gpus):
        raise SpareUnusable(f"This machine has no GPU {unknown[0]}, which `spare.gpus` names.")
    if not gpus:
        return Cards(place, are_shared=not config.gpus, differ=True)
    theirs = visible_gpus(placed, gpus)
    used = ours[: recipe.args.tensor_parallel]  # it may see more than it uses
    kinds_here, kinds_there = ({(e.name, e.total) for e in side} for side in (used, theirs))
    return Cards(
        [*place, *hardware(theirs)],
        are_shared=bool({each.uuid for each in used} & {each.uuid for each in theirs}),
        differ=kinds_here != kinds_there,
    )

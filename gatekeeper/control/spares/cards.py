"""Finds out what cards a lane's spare has, and whether a recipe can be kept to them."""

import asyncio
import re
from pathlib import Path

from gatekeeper.control.errors import SpareUnusable
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.slot import Cards
from gatekeeper.host.gpus import gpus_in_use, hardware, unknown_gpus, visible_gpus
from gatekeeper.recipes.recipe import Recipe
from gates.common.units import count

AMD_DRIVER = Path("/dev/kfd")
_OTHER_MAKERS = re.compile(
    r"/dev/kfd|amd\.com/gpu|(?:HIP|ROCR|AMD)_VISIBLE_DEVICES|ZE_AFFINITY_MASK"
)
_CHOOSES_CARDS = re.compile(r"""(?m)^[^#\n]*CUDA_VISIBLE_DEVICES=(?!["']?\$\{?CUDA_VISIBLE)""")


async def placement_problem(lane: Lane, recipe: Recipe) -> str | None:
    """Says why that recipe could not be kept to the cards that `spare.gpus` names."""
    assert lane.spare and lane.config.spare
    if not (cards := lane.config.spare.gpus):
        return None
    if len(cards) < (needed := await _cards_needed(lane, recipe)):
        return f"It needs {count(needed, 'GPU')}, and the spare has {len(cards)}."
    if not lane.spare.capabilities.local:
        return None
    gpus, baseline = await asyncio.to_thread(lane.read_gpus), lane.journal.baseline.recipe
    scripts = await asyncio.to_thread(lane.scripts_of, recipe)
    settings = [*recipe.env, *scripts, str(recipe.options.get("host", {}))]
    on_amd = not (recipe.image or gpus) and AMD_DRIVER.exists()
    if on_amd or any(map(_OTHER_MAKERS.search, settings)):
        return "`spare.gpus` can choose only NVIDIA's cards, so a trial would land on the lane's."
    sees_all = not recipe.image or recipe.options.get("host", {}).get("Privileged")
    if sees_all and any(map(_CHOOSES_CARDS.search, scripts)):
        return "The engine's script sets CUDA_VISIBLE_DEVICES, which overrides `spare.gpus`."
    theirs = [gpu for at, gpu in enumerate(gpus) if {str(at), gpu.uuid} & set(cards)]
    used = gpus_in_use(baseline, gpus, await _cards_needed(lane, baseline))
    if shared := [gpu for gpu in used if gpu in theirs]:
        number = gpus.index(shared[0])
        return f"The lane's engine may use GPU {number}, which `spare.gpus` names too."
    return None


async def _cards_needed(lane: Lane, recipe: Recipe) -> int:
    """Counts them as the baseline logged, unless the recipe's own flags ask for another number."""
    baseline, log = lane.journal.baseline, ""
    if baseline.id and recipe.args.gpus_needed == baseline.recipe.args.gpus_needed:
        log = await lane.runtime.logs(baseline.id, start=True)
    return max(args.gpus_needed for args in await asyncio.to_thread(lane.arguments_of, recipe, log))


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
    used = gpus_in_use(recipe, gpus, await _cards_needed(lane, recipe))
    kinds_here, kinds_there = ({(e.name, e.total) for e in side} for side in (used, theirs))
    return Cards(
        [*place, *hardware(theirs)],
        are_shared=bool({each.uuid for each in used} & {each.uuid for each in theirs}),
        differ=kinds_here != kinds_there,
    )


def caveat(cards: Cards) -> str | None:
    """Says what a trial on these cards cannot show."""
    if cards.are_shared:
        return (
            "The spare shares the lane's cards, so `fit` shows only what fits beside the "
            "baseline, and a speed counts only while the lane is idle."
        )
    if cards.differ:
        return (
            "The spare's cards are not known to be like the lane's, so `fit` cannot show that "
            "it starts there, or how much context it holds. A promotion verifies the start."
        )
    return None

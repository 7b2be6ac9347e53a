"""The longest prompt that each recipe has served. An engine forgets that at every start."""

from gatekeeper.control.lane.lane import Lane
from gatekeeper.recipes.recipe import Recipe
from gates.common.digests import digest


async def recall_longest_prompt(lane: Lane, recipe: Recipe) -> int:
    """Returns its length in tokens, or 0."""
    stored = await lane.store.recall(_key(lane, recipe))
    return int(stored["tokens"]) if stored else 0


def remember_longest_prompt(lane: Lane, recipe: Recipe, tokens: int) -> None:
    lane.store.remember(_key(lane, recipe), {"tokens": tokens})


def _key(lane: Lane, recipe: Recipe) -> str:
    return digest([lane.name, recipe.sha256, "longest prompt"])

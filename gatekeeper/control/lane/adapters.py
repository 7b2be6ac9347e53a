"""Notices an engine in the lane's place that lacks an adapter which the lane's clients had."""

import asyncio
from contextlib import suppress

from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.lane import Lane
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import RuntimeFailure

TRIES = 3  # a listing that fails looks like one without adapters
PAUSE_SECONDS = 0.5


async def lasting_adapters(lane: Lane) -> list[str]:
    """Names those that the baseline serves, and would not load again at a request."""
    recipe = lane.journal.baseline.recipe
    if recipe.profile.reloads_adapters(recipe.env):
        return []
    async with lane.direct(recipe) as engine:
        return list(await engine.adapters())


async def missing_adapter(lane: Lane, engine: EngineRecord) -> str | None:
    """Names one that the baseline served as the job was armed, and that some replica lacks."""
    urls = [lane.engine_url]
    with suppress(RuntimeFailure):
        if lane.journal.intent.adapters and (instance := await lane.find(engine.id)):
            urls = [*instance.replicas.values()] or urls
    return next(filter(None, [await missing_at(lane, engine.recipe, url) for url in urls]), None)


async def missing_at(lane: Lane, recipe: Recipe, url: str) -> str | None:
    missing = set(lane.journal.intent.adapters)
    if not missing or recipe.profile.reloads_adapters(recipe.env):
        return None
    async with lane.direct(recipe, url) as endpoint:
        for _ in range(TRIES):
            if not (missing := missing - set(await endpoint.adapters())):
                return None
            await asyncio.sleep(PAUSE_SECONDS)
    return min(missing)

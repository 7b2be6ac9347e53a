"""Notices an engine in the lane's place that lacks an adapter which the lane's clients had."""

from contextlib import suppress

from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.lane import Lane
from gatekeeper.runtimes.base import RuntimeFailure


async def lasting_adapters(lane: Lane) -> list[str]:
    """Names those that the baseline serves, and would not load again at a request."""
    recipe = lane.journal.baseline.recipe
    if recipe.profile.reloads_adapters(recipe.env):
        return []
    async with lane.direct(recipe) as engine:
        return list(await engine.adapters())


async def missing_adapter(lane: Lane, engine: EngineRecord) -> str | None:
    """Names one that the baseline served as the job was armed, and that some replica lacks."""
    needed, recipe, urls = lane.journal.intent.adapters, engine.recipe, [lane.engine_url]
    if not needed or recipe.profile.reloads_adapters(recipe.env):
        return None
    with suppress(RuntimeFailure):
        if instance := await lane.find(engine.id):
            urls = [*instance.replicas.values()] or urls
    for url in urls:
        async with lane.direct(recipe, url) as endpoint:
            if missing := set(needed) - set(await endpoint.adapters()):
                return min(missing)
    return None

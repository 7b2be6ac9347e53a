"""Notices another engine on the lane's port, which is no fault of ours or of a candidate's."""

from contextlib import suppress

from gatekeeper.control.lane.boot import same_checkpoint
from gatekeeper.control.lane.lane import Lane
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import Instance
from gates.client.endpoint import EndpointError, KeyRefused


async def engine_on_port(lane: Lane, recipe: Recipe) -> str | None:
    """Names the model that is served there. On a cluster, that may be another replica's."""
    if lane.runtime.capabilities.local:
        with suppress(EndpointError):
            async with lane.direct(recipe) as endpoint:
                model = (await endpoint.models())[0]
                return model.checkpoint or model.name
    return None


async def has_lost_its_port(lane: Lane, engine: Instance) -> bool:
    """Tells whether its log says so, or something else answers in its place."""
    args = engine.recipe.args
    if args.profile.found_port_taken(await lane.runtime.logs(engine.id), args.port):
        return True
    if not lane.runtime.capabilities.local:
        return False
    async with lane.direct(engine.recipe) as endpoint:
        try:
            checkpoint = (await endpoint.models())[0].checkpoint
        except EndpointError as error:
            return isinstance(error, KeyRefused) and not engine.running
    return not (engine.running and same_checkpoint(checkpoint, engine.recipe.args.model))

"""Moves a lane to an edited `engine_url`, but only once there is an engine to move to."""

import logging
from contextlib import suppress

from gatekeeper.control.errors import RouterFailure
from gatekeeper.control.lane.boot import same_checkpoint
from gatekeeper.control.lane.lane import Lane
from gates.client.endpoint import EndpointError

log = logging.getLogger(__name__)


async def follow_engine_url(lane: Lane) -> None:
    """Moves it if its own model answers at the config's address. It does so only between runs."""
    wanted = lane.config.engine_url
    if lane.journal.state.engine_url == wanted or lane.journal.state.intent:
        return
    if lane.engine_url != wanted:
        async with lane.direct(lane.journal.baseline.recipe, wanted) as engine:
            try:
                served = (await engine.models())[0]
            except EndpointError:
                return
        if not same_checkpoint(served.checkpoint, lane.journal.baseline.recipe.args.model):
            return  # it may be another lane's, which has not moved yet
    await move_to_engine_url(lane)


async def move_to_engine_url(lane: Lane) -> None:
    moves = lane.engine_url != lane.config.engine_url
    lane.journal.move_engine(lane.config.engine_url)
    if moves:
        log.info("%s: the engine is now at %s", lane.name, lane.engine_url)
        lane.point_at_engine()
        with suppress(RouterFailure):  # it is told again each second
            await lane.router.command()

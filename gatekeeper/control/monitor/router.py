"""Keeps a lane's router running and up to date, whatever run has the lane."""

import asyncio
import logging

from gatekeeper.control.errors import RouterFailure
from gatekeeper.control.lane.lane import Lane

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0  # clients get no answer while there is no router


async def keep_router(lane: Lane) -> None:
    """Runs until it is cancelled. It is no part of the heartbeat, which a hung runtime holds up."""
    pause = POLL_SECONDS
    while True:
        await asyncio.sleep(pause)
        try:
            await _look(lane)
            pause = POLL_SECONDS
        except (RouterFailure, OSError):  # the lane's view says so
            pause = max(min(2 * pause, lane.config.heartbeat), POLL_SECONDS)


async def _look(lane: Lane) -> None:
    if not (lane.router.may_start or await lane.router.state()):
        return
    state = await lane.router.ensure()
    if not state.number or state.engine_url != lane.engine_url:  # it has started afresh
        await lane.router.command()
    if state.closed != should_be_closed(lane) and not lane.lock.locked():
        async with lane.lock:
            await lane.router.command(closed=should_be_closed(lane))


def should_be_closed(lane: Lane) -> bool:
    state = lane.journal.state
    is_taken = state.intent and not state.intent.rolls
    return bool(is_taken or (state.degraded and not state.degraded.served))


async def renew_router(lane: Lane) -> None:
    """Replaces a router that a controller started, after an upgrade or a change of address."""
    state = await lane.router.ensure()
    if lane.router.may_start and state.owner == "background" and lane.router.is_outdated(state):
        try:
            await lane.router.replace("background")
            log.info("%s: a new router has taken over", lane.name)
        except RouterFailure as failure:
            log.error("%s: the old router serves on. %s", lane.name, failure)

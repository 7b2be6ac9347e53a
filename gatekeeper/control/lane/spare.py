"""Starts engines on a lane's spare, lets one answer in the lane's stead, and clears it again."""

import asyncio
import secrets
import time
from contextlib import suppress
from dataclasses import replace

from gatekeeper.control.errors import RouterFailure, Stop
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.lane.verify import first_failure, verify_directly
from gatekeeper.host.gpus import Gpu, visible_gpus, wait_until_freed
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import Instance, RuntimeFailure
from gates.client.endpoint import Endpoint, KeyRefused
from gates.common.units import duration

ANSWER_SECONDS = 10
FREE_SECONDS = 60
TURN_POLL_SECONDS = 2
OR_SWAP = "To take the lane offline instead, add --swap."


class SpareUnusable(Stop):
    def __init__(self, cause: str) -> None:
        super().__init__("error", f"{cause} {OR_SWAP}")
        self.cause = cause


async def launch_on_spare(lane: Lane, record: Reporter, recipe: Recipe, run_id: str) -> Instance:
    """Starts an engine there, in place of any that the lane had there before."""
    spare = lane.on_spare()
    await _await_turn(spare, record)
    lane.journal.use_spare(lane.config.spare)
    await empty_spare(lane)
    if spare.runtime.capabilities.exposed and not lane.key(recipe):
        recipe = _with_key(recipe, lane.key(lane.journal.baseline.recipe) or secrets.token_hex(24))
        lane.redactor.learn(recipe)
    return await spare.runtime.launch(recipe, run_id)


async def require_key(spare: Lane, instance: Instance) -> None:
    """Ends the run if an engine that other machines can reach lets anyone in."""
    if not spare.runtime.capabilities.exposed:
        return
    async with Endpoint(instance.url) as stranger:
        with suppress(KeyRefused):
            await stranger.models()
            raise SpareUnusable("The engine on the spare ignores its API key, so it was stopped.")


async def serve_from_spare(lane: Lane, record: Reporter, instance: Instance) -> None:
    """Verifies an engine there, and has the router use it for as long as the lane is closed."""
    spare = lane.on_spare()
    if failure := first_failure(await verify_directly(spare, instance, record)):
        raise SpareUnusable(f"It failed verification on the spare ({failure}).")
    await require_key(spare, instance)
    await _offer(lane, instance)
    deadline = time.monotonic() + ANSWER_SECONDS
    while not (answers := (await lane.router.ensure()).spare_answers):
        if answers is None:
            raise SpareUnusable(
                "The router is too old to use a spare; `gatekeeper lanes` says more."
            )
        if time.monotonic() > deadline:
            raise SpareUnusable(f"The router cannot reach the spare at {instance.url}.")
        await asyncio.sleep(0.05)
    record.note("It is verified on the spare, which answers while the lane's engine is replaced.")


async def _offer(lane: Lane, instance: Instance) -> None:
    clients_have_a_key = lane.key(lane.journal.baseline.recipe)
    key = None if clients_have_a_key else instance.recipe.api_key
    await lane.router.command(spare={"url": instance.url, "key": key})


async def clear_spare(lane: Lane, record: Reporter) -> None:
    """Takes the router off the spare, lets its replies end, and removes what runs there.

    One that is all that serves a degraded lane stays. After a failure the heartbeat tries again.
    """
    state = lane.journal.state
    if not state.on_spare or state.intent:
        return
    if state.on_spare != lane.config.spare:
        lane = replace(lane, spare=lane.former_spare)
    try:
        if state.degraded and not state.degraded.served and await _keep_serving(lane):
            return
        if (await lane.router.ensure()).spare_answers is not None:
            await lane.router.command(spare={})
        await _await_replies(lane, record)
        await empty_spare(lane, record)
        await lane.on_spare().runtime.remove_harnesses()
    except (RouterFailure, RuntimeFailure) as failure:
        record.note(f"The spare could not be cleared, which will be tried again. {failure}")
        return
    lane.journal.free_spare()


async def _keep_serving(lane: Lane) -> bool:
    """Tells whether the router's stand-in still runs, and offers it again if it was lost."""
    router = await lane.router.ensure()
    if router.spare_answers is None:
        return False
    running = [each for each in await lane.on_spare().runtime.observe() if each.running]
    if running and router.spare_lost_at:
        await lane.router.command(spare={})
        await _offer(lane, running[0])
    return bool(running)


async def empty_spare(lane: Lane, record: Reporter | None = None) -> None:
    """Removes the lane's engines there. `record` gets their logs."""
    spare = lane.on_spare()
    for instance in await spare.runtime.observe():
        lane.redactor.learn(instance.recipe)  # a restart has forgotten its key
        if record:
            record.keep_log(await spare.runtime.logs(instance.id))
        await _discard(spare, instance)


async def _discard(spare: Lane, instance: Instance) -> None:
    def read_cards() -> list[Gpu]:
        return visible_gpus(instance.recipe, spare.read_gpus())

    before = await asyncio.to_thread(read_cards)
    await spare.runtime.discard(instance.id)
    if instance.running:
        await wait_until_freed(read_cards, before, FREE_SECONDS)


async def _await_replies(lane: Lane, record: Reporter) -> None:
    deadline, told = time.monotonic() + lane.config.max_offline, False
    while (await lane.router.ensure()).at_spare and time.monotonic() < deadline:
        if not told:
            record.note("The lane serves again. Waiting for the spare's last replies to end.")
        told = True
        await asyncio.sleep(lane.config.drain.poll)


async def _await_turn(spare: Lane, record: Reporter) -> None:
    """Waits for other controllers. The lanes of this one have taken turns in their queues."""
    deadline, told = time.monotonic() + spare.config.max_offline, None
    while other := await spare.runtime.other_user():
        if time.monotonic() > deadline:
            waited = duration(spare.config.max_offline)
            raise SpareUnusable(f"The spare has been taken for {waited}, by {other}.")
        if other != told:
            record.note(f"Waiting for the spare, which runs {other}.")
        told = other
        await asyncio.sleep(TURN_POLL_SECONDS)


def _with_key(recipe: Recipe, key: str) -> Recipe:
    args = recipe.args
    if not args.editable:
        return recipe.model_copy(update={"env": recipe.env | {"VLLM_API_KEY": key}})
    args.set("--api-key", [key])
    return recipe.with_args(args)

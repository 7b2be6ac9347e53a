"""Gets one engine running in the lane's place, and every other one out of its way."""

import asyncio

from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.port import engine_on_port
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.host.gpus import wait_until_freed
from gatekeeper.runtimes.base import Instance, RuntimeFailure

FREE_SECONDS = 60.0


async def vacate(lane: Lane, reporter: Reporter) -> bool:
    """Finishes the stop in the journal and removes trials. False if GPU memory stays taken."""
    gpus, intent = await asyncio.to_thread(lane.claimed_gpus), lane.journal.intent
    if intent.stopping and not intent.rolls:
        # A stop outlives the client that asked for it, and would end a container started too soon.
        await lane.runtime.park(intent.stopping)
    trials = [each for each in await lane.runtime.observe() if each.role == "trial"]
    for trial in trials:
        reporter.keep_log(await lane.runtime.logs(trial.id))
        try:
            await lane.runtime.discard(trial.id)
        except RuntimeFailure as failure:
            if (left := await lane.find(trial.id)) and left.running:
                raise
            reporter.note(f"The trial has stopped, but could not be removed. {failure}")
    lane.journal.end_stop()
    if not (intent.stopping or trials):
        return True
    return await wait_until_freed(
        lane.claimed_gpus, gpus, min(FREE_SECONDS, lane.config.startup_timeout)
    )


async def converge(
    lane: Lane, reporter: Reporter, incoming: EngineRecord | None, rebuild: bool = False
) -> tuple[Instance, bool]:
    """Runs `incoming`, or else the baseline. Also says whether it had to be started.

    With `rebuild`, its recipe has served before, even if its record has no id.
    """
    if not await vacate(lane, reporter):
        reporter.note("GPU memory was not freed in time; starting the engine all the same.")
    instances = {each.id: each for each in await lane.runtime.observe()}
    occupant = next((each for each in instances.values() if each.role == "lane"), None)
    wanted = incoming or lane.journal.baseline
    if (
        occupant
        and occupant.id != wanted.id
        and not await _evict(lane, occupant, incoming, instances)
    ):
        if incoming:
            raise Stop("aborted", "Someone else put another engine in the lane's place.")
        if lane.accept(occupant):
            reporter.note("Someone else put another engine in the lane's place; it is kept.")
        wanted = lane.journal.baseline
    instance = instances.get(wanted.id or "")
    if instance and instance.running and instance.role == "lane":
        return instance, False
    is_running = instance and instance.running
    if not is_running and (other := await engine_on_port(lane, wanted.recipe)):
        # That one would answer the verification.
        fix = "Stop that engine."
        raise RuntimeFailure(
            f"The lane's port is taken by another engine, which serves {other}. {fix}"
        )
    if not instance:
        if wanted.id:
            reporter.note(f"{wanted.name} no longer exists; rebuilding it from its stored recipe.")
        run = lane.journal.intent.run
        has_served = rebuild or bool(wanted.id) or wanted is lane.journal.baseline
        return await lane.runtime.install(wanted.recipe, run, has_served), True
    return await lane.runtime.resume(instance.id, wanted.recipe), True


async def _evict(
    lane: Lane, occupant: Instance, incoming: EngineRecord | None, instances: dict[str, Instance]
) -> bool:
    """Clears the lane's place, unless its engine is someone else's or the baseline, rebuilt."""
    intent, gpus = lane.journal.intent, await asyncio.to_thread(lane.claimed_gpus)
    baseline = lane.journal.baseline
    is_lost = not incoming and baseline.id and baseline.id not in instances
    is_rebuilt = is_lost and occupant.recipe.sha256 == baseline.recipe.sha256
    if occupant.id in (baseline.id, intent.returning):
        await lane.runtime.retire(occupant.id)
    elif (occupant.made_by == intent.run or occupant.is_mid_roll) and not is_rebuilt:
        await lane.runtime.discard(occupant.id)
    else:
        return False
    if occupant.running:
        await wait_until_freed(lane.claimed_gpus, gpus, FREE_SECONDS)
    return True

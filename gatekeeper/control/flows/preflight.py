"""Makes sure of the baseline while it still serves."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gatekeeper.control.candidates.fetching import remember_names
from gatekeeper.control.candidates.models import require_restorable_weights
from gatekeeper.control.errors import Stop
from gatekeeper.control.jobs.job import Job
from gatekeeper.control.lane.boot import await_boot
from gatekeeper.control.lane.lane_slot import LaneSlot
from gatekeeper.control.lane.restorable import require_restorable
from gatekeeper.control.lane.verify import STEPS, first_failure, verify, verify_gateway
from gatekeeper.control.measuring.adapters import edited_in_place
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.records.runs import VerificationStep
from gatekeeper.runtimes.base import Instance, exit_reason
from gates.gate import Gate


@dataclass(frozen=True)
class Baseline:
    """What the baseline showed of itself while it served."""

    engine: Instance
    recipe: Recipe
    log: str  # of its start
    names: list[str]  # that the lane's clients know its model by
    context: int | None
    version: str | None
    adapters: dict[str, str]  # their paths, by names that clients use too


async def verify_baseline(job: Job) -> Baseline:
    """Makes sure that a canary has a baseline, and one that would come back if it is stopped."""
    lane = job.lane
    if not job.slot.runtime.capabilities.local:
        require_no_gpu_limits(job.policy.gates)
    engine = await (restorable_baseline if job.slot.closes_lane else running_baseline)(job)
    async with lane.direct(engine.recipe) as endpoint:
        models, adapters = await endpoint.models(), await endpoint.adapters()
        version = await endpoint.version()
    if adapters and (edited := await asyncio.to_thread(edited_in_place, lane, engine.boot)):
        raise Stop(
            "error",
            f"The files of the adapter {edited[0]!r} have changed since the baseline started, so a "
            "restore would serve them untested. Put the old ones back and restart the engine, and "
            "give a candidate the new ones under another path.",
        )
    if unknown := job.policy.adapters - adapters.keys():
        cause = f"The policy asks the adapter {min(unknown)!r}, which the baseline does not serve"
        raise Stop("error", f"{cause}. Correct `adapter`, or leave that gate out.")
    remember_names(lane, names := [model.name for model in models])
    log = await lane.runtime.logs(engine.id, start=True)
    recipe = lane.journal.baseline.recipe
    return Baseline(engine, recipe, log, names, models[0].context, version, adapters)


async def find_baseline(job: Job) -> Instance | None:
    """Returns whatever has the lane's place now, which may be an operator's own change."""
    lane = job.lane
    occupant = await lane.occupant()
    if occupant and lane.accept(occupant):
        job.note("Someone else has changed the lane; what serves now is the baseline.")
    for record in job.undecided:
        record.run.baseline = lane.describe_baseline()
    await job.check()
    return occupant


async def running_baseline(job: Job) -> Instance:
    """Returns the baseline once it has started, or ends the job."""
    lane, instance = job.lane, await find_baseline(job)
    if instance and instance.obstacle:
        raise Stop("error", f"The baseline {exit_reason(instance, instance)}.")
    if instance is None or not instance.running:
        raise Stop("error", "The baseline is not running; `gatekeeper recover` starts it.")
    await lane.router.ensure()
    if time.time() - instance.boot < lane.config.startup_timeout:
        async with lane.direct(instance.recipe) as engine:
            if not await engine.healthy():
                job.note("Waiting for the baseline to finish starting.")
                await await_boot(LaneSlot(lane), instance)
    return instance


async def restorable_baseline(job: Job) -> Instance:
    """Returns a baseline that passes verification. Any other could never be proved to be back."""
    lane, instance = job.lane, await running_baseline(job)
    await require_restorable(lane, instance)
    steps = await verify(lane, instance, job) + await verify_gateway(lane, job)
    if first_failure(steps):
        job.verified(steps)
    require_verified(steps)
    await require_restorable_weights(lane, instance.recipe)
    return instance


def require_verified(steps: list[VerificationStep]) -> None:
    if failure := first_failure(steps):
        reason = f"The baseline fails verification before any change ({failure})"
        if any(step.key_refused for step in steps if step.step in STEPS):
            reason += "; give probes its key as `engine_key`"
        raise Stop("error", f"{reason}.")


def require_no_gpu_limits(gates: Sequence[Gate[Any]]) -> None:
    for gate in gates:
        if gate.gpu_limits:
            limit = gate.gpu_limits[0]
            cause = f"{gate.label}'s {limit} needs a GPU reading, and the engine runs elsewhere"
            raise Stop("error", f"The policy cannot be met: {cause}; set it to null.")

"""All that can fail or be fetched while the baseline still serves."""

import time

from gatekeeper.control.lane.boot import await_boot, exit_reason
from gatekeeper.control.lane.lane import Lane, Stop
from gatekeeper.control.lane.verify import first_failure, verify, verify_gateway
from gatekeeper.control.run.recorder import Recorder
from gatekeeper.runtimes.base import Instance


async def find_baseline(lane: Lane, record: Recorder) -> Instance | None:
    """Whatever has the lane's place now, which may be an operator's own change."""
    occupant = await lane.occupant()
    if occupant and lane.keep(occupant):
        record.note("Someone else has changed the lane; what serves now is the baseline.")
    record.run.baseline = lane.contender(lane.journal.baseline.name, lane.journal.baseline.recipe)
    return occupant


async def running_baseline(lane: Lane, record: Recorder) -> Instance:
    instance = await find_baseline(lane, record)
    if instance and instance.obstacle:
        raise Stop("error", f"The baseline {exit_reason(instance, instance)}.")
    if instance is None or not instance.running:
        raise Stop("error", "The baseline is not running; `gatekeeper recover` starts it.")
    policy = record.order.policy
    for gate in policy.gates if policy and instance.recipe.on_cluster else ():
        for limit in ("min_free_memory", "max_memory_growth"):
            if getattr(gate, limit, None) is not None:
                cause = f"{gate.gate}'s {limit} needs a GPU reading, which a cluster does not give"
                raise Stop("error", f"The policy cannot be met: {cause}; set it to null.")
    await lane.router.ensure()
    if time.time() - instance.boot < lane.config.startup_timeout:
        async with lane.direct(instance.recipe) as engine:
            if not await engine.healthy():
                record.note("Waiting for the baseline to finish starting.")
                await await_boot(lane, instance)
    return instance


async def restorable_baseline(lane: Lane, record: Recorder) -> Instance:
    """A baseline that fails verification now could never be proved to be back."""
    instance = await running_baseline(lane, record)
    if instance.disposable:
        raise Stop(
            "error",
            "The baseline was started with --rm, so stopping it would delete it; start it again "
            f"with what `gatekeeper recipe -l {lane.name} -f docker` prints, which has no --rm.",
        )
    steps = await verify(lane, instance, record)
    if failure := first_failure(steps := steps + await verify_gateway(lane, record)):
        record.verified(steps)
        keyless = "API key" in failure and not failure.startswith("gateway")
        fix = "; give probes its key as `engine_key`" * keyless
        raise Stop("error", f"The baseline fails verification before any change ({failure}){fix}.")
    return instance

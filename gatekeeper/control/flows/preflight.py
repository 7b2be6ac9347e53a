"""Makes sure of the baseline while it still serves."""

import time
from collections.abc import Sequence
from typing import Any

from gatekeeper.control.candidates.models import require_restorable_weights
from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.boot import await_boot
from gatekeeper.control.lane.restorable import require_restorable
from gatekeeper.control.lane.verify import STEPS, first_failure, verify, verify_gateway
from gatekeeper.control.run.context import RunContext
from gatekeeper.records.runs import VerificationStep
from gatekeeper.runtimes.base import Instance, exit_reason
from gates.gate import Gate


async def find_baseline(context: RunContext) -> Instance | None:
    """Returns whatever has the lane's place now, which may be an operator's own change."""
    lane, record = context.lane, context.record
    occupant = await lane.occupant()
    if occupant and lane.accept(occupant):
        record.note("Someone else has changed the lane; what serves now is the baseline.")
    record.run.baseline = lane.describe_baseline()
    if context.request.expected not in (None, record.run.baseline.sha256):
        raise Stop("aborted", "The baseline has changed since this was asked for; ask again.")
    return occupant


async def running_baseline(context: RunContext) -> Instance:
    """Returns the baseline once it has started, or ends the run."""
    lane, instance = context.lane, await find_baseline(context)
    if instance and instance.obstacle:
        raise Stop("error", f"The baseline {exit_reason(instance, instance)}.")
    if instance is None or not instance.running:
        raise Stop("error", "The baseline is not running; `gatekeeper recover` starts it.")
    runtime = lane.spare if context.record.run.spare and lane.spare else lane.runtime
    if not runtime.capabilities.local:
        require_no_gpu_limits(context.request.gates)
    await lane.router.ensure()
    if time.time() - instance.boot < lane.config.startup_timeout:
        async with lane.direct(instance.recipe) as engine:
            if not await engine.healthy():
                context.record.note("Waiting for the baseline to finish starting.")
                await await_boot(lane, instance)
    return instance


async def restorable_baseline(context: RunContext) -> Instance:
    """Returns a baseline that passes verification. Any other could never be proved to be back."""
    lane, record = context.lane, context.record
    instance = await running_baseline(context)
    await require_restorable(lane, instance)
    steps = await verify(lane, instance, record) + await verify_gateway(lane, record)
    if first_failure(steps):
        record.verified(steps)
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

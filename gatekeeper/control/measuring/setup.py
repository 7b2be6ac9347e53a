"""What all the gates of one run share. It is decided once, under live traffic, for both sides."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.measuring.cache import SampleCache
from gatekeeper.control.measuring.capture import PinnedCapture
from gatekeeper.control.run.context import RunContext
from gates.hooks import Hook
from gates.sandbox import NoSandbox, Sandbox

WITHOUT_A_SANDBOX = "To be judged on the scripted scenarios alone, set `sandbox: {enabled: false}`."


@dataclass(frozen=True)
class GateSetup:
    context: RunContext
    sandbox: Sandbox | NoSandbox
    cache: SampleCache
    capture: PinnedCapture
    hook: Hook | None = None  # the candidate's
    rehearsed: Collection[str] = ()  # the shapes of request that its rehearsal honoured
    shares_cards: bool = False  # with the lane's engine, which goes on serving

    @classmethod
    async def prepare(cls, context: RunContext, spare: list[str] | None = None) -> Self:
        """`spare` describes the hardware, if the trials are not to run on the lane's own."""
        lane, sandbox = context.lane, await _prepare_sandbox(context)
        cache = await SampleCache.open(lane, sandbox.image_id, spare)
        cache = replace(cache, run=context.record.run.id)
        return cls(
            context, sandbox, cache, PinnedCapture(lane.folder, lane.config.baseline_max_age)
        )


async def latest_sandbox_image(lane: Lane) -> str:
    """Returns the id of the image that its latest run found, for a dry run, which fetches none."""
    stored = await lane.store.recall(_sandbox_key(lane))
    return str(stored["image"]) if stored else ""


async def _prepare_sandbox(context: RunContext) -> Sandbox | NoSandbox:
    lane, record, programs = context.lane, context.company, context.policy.sandbox_programs
    if programs is None:
        return NoSandbox()
    if lane.find_sandbox:
        record.note(f"Preparing the sandbox, from the image {lane.config.sandbox.image}.")
        sandbox = await lane.find_sandbox(programs)
        deciding = [gate for gate in context.policy.gates if not gate.advisory]
        if isinstance(sandbox, NoSandbox) and any(g.sandbox_programs is not None for g in deciding):
            cause = f"The sandbox does not work: {sandbox.reason.rstrip('.')}."
            raise Stop("error", f"{cause} {WITHOUT_A_SANDBOX}")
    else:
        sandbox = NoSandbox("`sandbox.enabled` is not on for this lane")
    if isinstance(sandbox, NoSandbox):
        record.plan(f"Only scripted scenarios will be played, since {sandbox.reason}.")
    lane.store.remember(_sandbox_key(lane), {"image": sandbox.image_id})
    return sandbox


def _sandbox_key(lane: Lane) -> str:
    return f"sandbox {lane.name}"

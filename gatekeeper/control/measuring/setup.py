"""What all the gates of one run share. It is decided once, under live traffic, for both sides."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.lane.slot import Cards, Slot
from gatekeeper.control.measuring.cache import SampleCache
from gatekeeper.control.measuring.capture import PinnedCapture
from gatekeeper.control.run.recorder import Recorder
from gates.hooks import Hook
from gates.policy import Policy
from gates.sandbox import NoSandbox, Sandbox

WITHOUT_A_SANDBOX = "To be judged on the scripted scenarios alone, set `sandbox: {enabled: false}`."


@dataclass(frozen=True)
class GateSetup:
    slot: Slot  # where the measured engines run
    policy: Policy
    record: Recorder  # of the run that gets the evidence
    reporter: Reporter  # for what concerns all the runs of its job
    cards: Cards
    sandbox: Sandbox | NoSandbox
    cache: SampleCache
    capture: PinnedCapture
    hook: Hook | None = None  # the candidate's
    rehearsed: Collection[str] = ()  # the shapes of request that its rehearsal honoured

    @classmethod
    async def prepare(
        cls, slot: Slot, policy: Policy, record: Recorder, reporter: Reporter
    ) -> Self:
        lane, cards = slot.lane, await slot.read_cards(reporter)
        sandbox = await _prepare_sandbox(lane, policy, reporter)
        cache = await SampleCache.open(lane, sandbox.image_id, cards.hardware)
        cache = replace(cache, run=record.run.id)
        capture = PinnedCapture(lane.folder, lane.config.baseline_max_age)
        return cls(slot, policy, record, reporter, cards, sandbox, cache, capture)

    @property
    def lane(self) -> Lane:
        return self.slot.lane

    @property
    def system_prompt(self) -> str | None:
        """Returns the system prompt that the candidate is tried with."""
        return self.record.candidate.system_prompt if self.record.candidate else None


async def latest_sandbox_image(lane: Lane) -> str:
    """Returns the id of the image that its latest run found, for a dry run, which fetches none."""
    stored = await lane.store.recall(_sandbox_key(lane))
    return str(stored["image"]) if stored else ""


async def _prepare_sandbox(lane: Lane, policy: Policy, reporter: Reporter) -> Sandbox | NoSandbox:
    programs = policy.sandbox_programs
    if programs is None:
        return NoSandbox()
    if lane.find_sandbox:
        reporter.note(f"Preparing the sandbox, from the image {lane.config.sandbox.image}.")
        sandbox = await lane.find_sandbox(programs)
        deciding = [gate for gate in policy.gates if not gate.advisory]
        if isinstance(sandbox, NoSandbox) and any(g.sandbox_programs is not None for g in deciding):
            cause = f"The sandbox does not work: {sandbox.reason.rstrip('.')}."
            raise Stop("error", f"{cause} {WITHOUT_A_SANDBOX}")
    else:
        sandbox = NoSandbox("`sandbox.enabled` is not on for this lane")
    if isinstance(sandbox, NoSandbox):
        reporter.plan(f"Only scripted scenarios will be played, since {sandbox.reason}.")
    lane.store.remember(_sandbox_key(lane), {"image": sandbox.image_id})
    return sandbox


def _sandbox_key(lane: Lane) -> str:
    return f"sandbox {lane.name}"

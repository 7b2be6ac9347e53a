"""The rest of a canary's preflight: its candidates, and the gates that they will meet."""

from dataclasses import replace

from gatekeeper.control.candidates.fetching import prepare_candidate
from gatekeeper.control.candidates.hooks import find_hook, require_working
from gatekeeper.control.errors import EXPECTED, Stop, ending_for
from gatekeeper.control.flows.attempt import Attempt
from gatekeeper.control.flows.in_place import TrialsInPlace
from gatekeeper.control.flows.on_replica import TrialsOnReplica
from gatekeeper.control.flows.on_spare import TrialsOnSpare
from gatekeeper.control.flows.preflight import Baseline
from gatekeeper.control.flows.trials import Trials
from gatekeeper.control.jobs.job import Job
from gatekeeper.control.lane.lane_slot import LaneSlot
from gatekeeper.control.measuring import retry
from gatekeeper.control.measuring.attempts import other_attempts
from gatekeeper.control.measuring.baseline import recall
from gatekeeper.control.measuring.setup import GateSetup
from gatekeeper.control.measuring.targets import baseline_target, prepare_gates
from gatekeeper.control.run.recorder import Recorder
from gatekeeper.records.runs import NOT_PROMOTABLE, HookUsed
from gates.judging import GateRun


async def prepare_candidates(job: Job, baseline: Baseline) -> list[Attempt]:
    """Fetches, pins and rehearses each candidate. One that fails ends at once."""
    attempts = []
    for record in job.members:
        try:
            if not record.run.verdict:
                job.begin_turn(record, "Preparing")
                attempts.append(await _prepare(job, record, baseline))
        except (Stop, *EXPECTED) as error:
            if job.undecided == [record]:
                raise
            record.conclude(*ending_for(error))
        if record.run.verdict:
            job.finish("untouched", [record])
    return [each for each in attempts if each.record in job.members]


async def prepare_trials(job: Job, baseline: Baseline, attempts: list[Attempt]) -> Trials:
    lane, job.current = job.lane, attempts[0].record
    copy = await job.slot.prepare(job, baseline.recipe)
    setup = await GateSetup.prepare(job.slot, job.policy, job.current, job)
    async with baseline_target(replace(setup, slot=LaneSlot(lane)), baseline.engine) as target:
        gates = [GateRun(g) for g in await prepare_gates(job.policy, target, setup.system_prompt)]
    await recall(setup.cache, gates, lane.config.baseline_max_age)
    await retry.take_over_settled(setup, attempts[0].candidate, gates)
    if job.slot.closes_lane:
        await job.roll_if_possible(baseline.engine)
        return (TrialsOnReplica if job.rolls else TrialsInPlace)(
            job, setup, baseline, attempts, gates
        )
    return TrialsOnSpare(job, setup, baseline, attempts, gates, copy)


async def _prepare(job: Job, record: Recorder, baseline: Baseline) -> Attempt:
    lane, run, candidate = job.lane, record.run, record.candidate
    assert candidate
    pinned = await prepare_candidate(
        lane,
        record,
        candidate,
        job.policy,
        baseline.names,
        job.policy.min_context or baseline.context,
        may_be_the_same=bool(run.tuning),
        refresh=bool(run.schedule),  # as its schedule has looked it up
    )
    await job.slot.prepare(record, pinned.engine.recipe)
    if pinned.unwatched:
        job.order.partial &= not run.schedule  # which vouches only for its policy
        cause = lane.redactor.text(pinned.unwatched).rstrip(".")
        run.shortfall = [*run.shortfall, f"a change to its files would go unnoticed. {cause}"]
    if run.caution:
        record.plan(run.caution)
    if prompt := candidate.system_prompt:
        run.system_prompt = lane.redactor.text(prompt)
        record.plan(f"It is tried with a system prompt. {NOT_PROMOTABLE}")
    if hook := find_hook(lane, candidate.hook):
        run.hook = HookUsed(name=hook.name, sha256=hook.sha256)
        record.plan(f"In the packs, the hook {hook.name} is asked before each tool call.")
        await require_working(hook)
    run.attempts = await other_attempts(lane.store, run)
    return Attempt(record, pinned.engine, pinned.compared, prompt, hook, pinned.rehearsed)

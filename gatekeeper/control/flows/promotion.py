"""A promotion: a candidate that passed takes the lane, if it verifies there."""

from gatekeeper.control.candidates.models import preload_weights
from gatekeeper.control.errors import Stop
from gatekeeper.control.flows.preflight import restorable_baseline
from gatekeeper.control.jobs.job import Job
from gatekeeper.control.lane.adapters import missing_adapter
from gatekeeper.control.lane.journal_format import EngineRecord, Traffic
from gatekeeper.control.lane.replace import take_over
from gatekeeper.control.lane.restorable import require_restorable
from gatekeeper.control.run.recipes import tested
from gatekeeper.runtimes.base import Instance


async def promotion(job: Job) -> None:
    """Promotes what an operator has approved."""
    await job.check()
    approved = tested(job.lane, job.current.run.parent or "")
    assert approved, "the check has found it"
    await promote(job, approved)
    job.current.conclude("passed", f"{approved.name} passed all six steps and now serves the lane.")


async def promote(job: Job, incoming: EngineRecord, trial: Instance | None = None) -> None:
    """Gives `incoming` the lane. It may still run in the job's slot, as `trial`."""
    lane, run = job.lane, job.current.run
    incoming.run, incoming.override = run.id, run.override
    if lane.journal.state.intent:  # its own trial's outage goes on
        await job.check()
    else:
        baseline = await restorable_baseline(job)
        incoming.recipe.placement = baseline.recipe.placement
        await lane.runtime.prepare(incoming.recipe)
        await job.roll_if_possible(baseline)
        if not job.rolls:
            await job.slot.serve_clients(job, incoming, run.id, trial)
        await preload_weights(lane, incoming.recipe)
        await job.drain()
        await require_restorable(lane, baseline)  # the drain may have taken minutes
        await job.arm()
    verified = await take_over(lane, job, incoming)
    if adapter := await missing_adapter(lane, verified):
        fix = "Give the candidate that adapter in `--lora-modules`."
        raise Stop(
            "rejected", f"{incoming.name} lacks the adapter {adapter!r} in the lane's place. {fix}"
        )
    watch, before = lane.config.watch, Traffic.counted_by(await lane.router.state())
    job.raise_if_interrupted()
    lane.journal.commit_promotion(verified, watch.period if watch else None, before)

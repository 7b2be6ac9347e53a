"""A canary, phase by phase. Each candidate of a batch gets its own trial and its own verdict."""

from gatekeeper.control.flows.appeal import ask_baseline_again, time_baseline_again
from gatekeeper.control.flows.gating import try_candidate
from gatekeeper.control.flows.preflight import verify_baseline
from gatekeeper.control.flows.preparation import prepare_candidates, prepare_trials
from gatekeeper.control.flows.promotion import promote
from gatekeeper.control.jobs.job import Job


async def canary(job: Job) -> None:
    # preflight
    baseline = await verify_baseline(job)
    attempts = await prepare_candidates(job, baseline)
    trials = await prepare_trials(job, baseline, attempts)
    await trials.measure_baseline()

    # draining
    async with trials.drained():
        # baseline
        await trials.time_baseline()

        for attempt in attempts:
            # swapping
            await trials.make_room()
            # gating
            await try_candidate(trials, attempt)

        # baseline again, if a speed is in doubt
        await time_baseline_again(trials)

    # restoring, verifying and rechecking, if a count is in doubt
    await ask_baseline_again(trials)

    # promoting and verifying
    if job.promotes_itself:
        await promote(job, attempts[0].candidate, trials.trial)

    # However this ends, the executor then settles the lane: restoring and verifying.

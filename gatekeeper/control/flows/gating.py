"""One candidate's turn: its trial, a second one after a cold start, and its verdict."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from gatekeeper.control.errors import Stop, ending_for
from gatekeeper.control.flows.appeal import conclude_unless_appealed
from gatekeeper.control.flows.attempt import Attempt
from gatekeeper.control.flows.keeping import keep_up
from gatekeeper.control.flows.trials import Trials
from gatekeeper.control.measuring import baseline, retry
from gatekeeper.control.measuring.cache import SampleCache
from gatekeeper.runtimes.base import RuntimeFailure, RuntimeUnreachable
from gates.client.endpoint import EndpointError
from gates.common.units import count

LEAVING_SECONDS = 2


async def try_candidate(trials: Trials, attempt: Attempt) -> None:
    """Holds its trial, and concludes its run unless the baseline must be asked again."""
    job, record = trials.job, attempt.record
    if attempt.is_decided:  # it was cancelled while it waited
        return
    job.current = job.under_trial = record
    job.begin_turn(record, "Trying")
    try:
        await _take_earlier_samples(trials, attempt)
        with _pooled(trials.setup.cache, attempt):
            await trials.run_trial(attempt)
            if _prepare_second_start(attempt):
                await trials.make_room()
                await trials.run_trial(attempt)
    except (Stop, RuntimeFailure, EndpointError) as error:
        verdict, reason = ending_for(error)
        if verdict == "aborted" or isinstance(error, RuntimeUnreachable):  # that ends them all
            raise
        record.conclude(verdict, reason)
        return
    finally:
        job.under_trial = None
    conclude_unless_appealed(trials, attempt)
    if job.afterwards == "keep" and trials.trial:
        left = min(trials.deadline - time.monotonic(), job.lane.config.max_offline)
        if job.undecided:  # more is measured within max_offline
            left /= 2 * len(job.members)
        await keep_up(job.slot, record, trials.trial, min(job.order.keep, left - LEAVING_SECONDS))


async def _take_earlier_samples(trials: Trials, attempt: Attempt) -> None:
    """Gives the attempt its gates, with the baseline's samples and those of earlier attempts."""
    record, cache = attempt.record, trials.setup.cache
    for note in baseline.untested(trials.gates):
        record.plan(note)
    retry.note_conditions(trials.setup_for(attempt), attempt.candidate)
    for run in trials.gates:
        earlier = await cache.attempts(run.gate, attempt.candidate, attempt.mitigation_key(run))
        attempt.gates.append(replace(run, candidate=[*run.candidate] or earlier))
    if pooled := sum(len(run.candidate) for run in attempt.gates if not run.is_measured):
        record.plan(f"It is judged together with {count(pooled, 'sample')} from earlier attempts.")


@contextmanager
def _pooled(cache: SampleCache, attempt: Attempt) -> Iterator[None]:
    """Keeps a trial's samples for later attempts, even if it is cancelled because it looks bad."""
    earlier = {run.gate.label: len(run.candidate) for run in attempt.gates}

    def pool() -> None:
        for run in attempt.gates:
            for sample in run.candidate[earlier[run.gate.label] :]:
                sample.run = attempt.record.run.id
            cache.keep_attempt(run, attempt.candidate, attempt.mitigation_key(run))

    try:
        yield
    except asyncio.CancelledError:
        pool()
        raise
    pool()


def _prepare_second_start(attempt: Attempt) -> bool:
    """Tells whether a cold start kept it from passing, and if so resets what is to be measured."""
    results = [(run, run.result) for run in attempt.gates if run.result]
    cold = [
        r for r, result in results if r.candidate and r.gate.wants_second_start(r.candidate, result)
    ]
    if not cold or any(each.status == "failed" and not each.advisory for _, each in results):
        return False
    attempt.record.plan("Its first start compiled afresh, so it is judged on a second one.")
    attempt.is_second_start = True
    for run, result in results:
        run.result, run.is_measured = None, result.status != "skipped"
        run.obstacle = run.obstacle if run.is_measured else None
    for run in cold:
        run.candidate, run.is_measured = [], False
    return True

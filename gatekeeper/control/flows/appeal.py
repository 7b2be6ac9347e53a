"""Asks the baseline again after the trials, for the candidates whose verdict waits for that."""

import asyncio
from contextlib import suppress

from gatekeeper.control.errors import Stop
from gatekeeper.control.flows.attempt import Attempt
from gatekeeper.control.flows.conclusion import conclude, judge_so_far
from gatekeeper.control.flows.trials import Trials
from gatekeeper.control.measuring import baseline
from gates.appeal import appeals, reopen_skipped
from gates.common.units import listing
from gates.judging import GateRun
from gates.target import Target


def conclude_unless_appealed(trials: Trials, attempt: Attempt) -> None:
    judge_so_far(trials.job.policy, attempt)
    if not (_appeals(trials, attempt, timed=True) or _appeals(trials, attempt, timed=False)):
        conclude(trials.job, attempt)


async def time_baseline_again(trials: Trials) -> None:
    """Times it once for all the candidates. The lane stays closed for that."""
    waiting = {each: runs for each in trials.attempts if (runs := _appeals(trials, each, True))}
    if not waiting:
        return
    labels = {run.gate.label for runs in waiting.values() for run in runs}
    shared = {run.gate.label: run for run in trials.gates if run.gate.label in labels}
    for attempt, runs in waiting.items():
        names = listing(run.gate.label for run in runs)
        attempt.record.note(f"The baseline is timed again, to be sure of {names}.")

    async def time_again(target: Target) -> None:
        await trials.measure(target, [*shared.values()], again=True)

    await trials.with_baseline(time_again, alone=True)
    for attempt, runs in waiting.items():
        for run in runs:
            run.baseline = shared[run.gate.label].baseline
        reopen_skipped(trials.job.policy, attempt.gates)
        judge_so_far(trials.job.policy, attempt)
        if not _appeals(trials, attempt, timed=False):
            conclude(trials.job, attempt)


async def ask_baseline_again(trials: Trials) -> None:
    """Asks it the items on which a candidate looked worse. The lane is open meanwhile."""
    if not (waiting := [each for each in trials.attempts if not each.is_decided]):
        return

    async def ask(target: Target) -> None:
        with suppress(TimeoutError):  # what is still open then stays undecided
            async with asyncio.timeout(trials.job.lane.config.max_offline):
                for attempt in waiting:
                    while runs := _appeals(trials, attempt, timed=False):
                        await baseline.ask_again(trials.setup_for(attempt), runs[0], target)

    try:
        await trials.with_baseline(ask, alone=False)
    except Stop as stop:
        if stop.verdict != "aborted":
            raise
        for record in trials.job.undecided:
            record.conclude("inconclusive", f"The baseline could not be asked again. {stop}")
    for attempt in waiting:
        conclude(trials.job, attempt)


def _appeals(trials: Trials, attempt: Attempt, timed: bool) -> list[GateRun]:
    return [] if attempt.is_decided else appeals(trials.job.policy, attempt.gates, timed)

"""Times two running engines in turns, so that a host whose speed wanders slows both alike."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import replace

from gates.judging import GateRun, final_result, judge, with_waivers
from gates.must_beat import may_yet_beat
from gates.policy import Policy
from gates.results import Sample
from gates.runner import obstacle_for
from gates.sampling import first_samples
from gates.target import Target
from gates.timing.gate import PRECISE_ROUNDS


async def measure_in_turns(
    policy: Policy, run: GateRun, candidate: Target, baseline: Target
) -> list[Sample]:
    """Takes all of one gate's samples, and returns the baseline's. Only its errors are raised."""
    theirs = list[Sample]()
    run.baseline, run.is_measured, run.is_confirmed = theirs, True, True
    await _alternate(policy, run, candidate, baseline, theirs)
    can_go_on = not (_has_ended(run) or theirs[-1].broke or run.gate.unusable(theirs))
    if can_go_on and final_result(policy, run).status == "inconclusive":  # no lane waits for this
        await _alternate(policy, run, candidate, baseline, theirs)
    return theirs


async def _alternate(
    policy: Policy, run: GateRun, candidate: Target, baseline: Target, theirs: list[Sample]
) -> None:
    gate = with_waivers(policy, run.gate)
    own = first_samples(gate, replace(candidate, baseline=theirs))
    others = first_samples(gate, replace(baseline, role="baseline", takes_turns=True))
    async with aclosing(own), aclosing(others):
        async for sample in others:
            theirs.append(sample)
            if sample.broke:
                return
            if not _has_ended(run):
                await _take_turn(run, own)
            is_usable = len(theirs) >= PRECISE_ROUNDS and not gate.unusable(theirs)
            if is_usable and (_has_ended(run) or _is_settled(policy, run, theirs)):
                return


async def _take_turn(run: GateRun, rounds: AsyncIterator[Sample]) -> None:
    try:
        if sample := await anext(rounds, None):
            run.candidate.append(sample)
    except Exception as error:
        run.obstacle = obstacle_for(run, error)


def _has_ended(run: GateRun) -> bool:
    return bool(run.obstacle) or any(each.broke for each in run.candidate)


def _is_settled(policy: Policy, run: GateRun, baseline: list[Sample]) -> bool:
    """The turns go on wherever a canary would time the baseline again."""
    if not (result := judge(policy, run, final=False)):
        return False
    return not (
        may_yet_beat(policy.must_beat, result) or run.gate.doubts_baseline(result, baseline)
    )

"""Times two running engines in turns, so that a host whose speed wanders slows both alike."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import replace

from gates.judging import GateRun, judge, with_waivers
from gates.must_beat import may_yet_beat
from gates.policy import Policy
from gates.results import GateResult, Sample
from gates.runner import obstacle_for
from gates.sampling import first_samples
from gates.target import Target
from gates.timing.disturbances import disturbance, disturbed
from gates.timing.gate import PRECISE_ROUNDS
from gates.timing.readings import Reading


async def measure_in_turns(
    policy: Policy, run: GateRun, candidate: Target, baseline: Target
) -> list[Sample]:
    """Gives `run` all of its samples from both sides, and returns the baseline's.

    The baseline's errors are raised. The candidate's become the gate's obstacle.
    """
    theirs = list[Sample]()
    run.baseline, run.is_measured, run.is_confirmed = theirs, True, True
    await _alternate(policy, run, candidate, baseline, theirs)
    if not (run.has_ended or any(each.broke for each in theirs)):
        result = judge(policy, run, final=False)
        if not result or _is_doubtful(result):  # no lane waits for more rounds
            await _alternate(policy, run, candidate, baseline, theirs)
    return theirs


def _is_doubtful(result: GateResult) -> bool:
    """A slow spell that begins between two turns may be left out on one side only."""
    had_spells = any(each.code == "slow_spell" for each in result.findings)
    return result.status == "inconclusive" or (result.status == "failed" and had_spells)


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
            if not (partner := await _take_turn(run, own)):
                theirs.pop()
                return
            run.candidate.append(partner)
            _spoil_together(sample, partner)
            if run.has_ended or _is_settled(policy, run, theirs):
                return


async def _take_turn(run: GateRun, rounds: AsyncIterator[Sample]) -> Sample | None:
    try:
        return await anext(rounds, None)
    except Exception as error:
        run.obstacle = obstacle_for(run, error)
        return None


def _spoil_together(theirs: Sample, own: Sample) -> None:
    """Drops a round whose partner was disturbed, so that both sides cover the same time."""
    for side, sample, partner in (("baseline", theirs, own), ("candidate", own, theirs)):
        cause = disturbance([sample])
        if cause and isinstance(partner, Reading) and not partner.spoiled:
            partner.values = {}
            partner.findings.append(disturbed(f"in the {side}'s turn, {cause}"))


def _is_settled(policy: Policy, run: GateRun, baseline: list[Sample]) -> bool:
    """The turns go on wherever a canary would time the baseline again."""
    if len(baseline) < PRECISE_ROUNDS or run.gate.unusable(baseline):
        return False
    if not (result := judge(policy, run, final=False)):
        return False
    return not (
        may_yet_beat(policy.must_beat, result) or run.gate.doubts_baseline(result, baseline)
    )

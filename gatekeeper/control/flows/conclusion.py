"""Gives a canary its verdict, and saves what a promotion needs of it."""

from contextlib import suppress

from gatekeeper.control.candidates.hooks import unshared_mitigation
from gatekeeper.control.flows.attempt import Attempt
from gatekeeper.control.jobs.job import Job
from gatekeeper.control.measuring.longest_prompt import remember_longest_prompt
from gatekeeper.control.run.recipes import save_tested
from gates.judging import inherited_fault_codes
from gates.policy import Policy
from gates.verdict import Decision, decide


def judge_so_far(policy: Policy, attempt: Attempt) -> Decision:
    """Judges the samples, and records each gate's result with them."""
    decision = decide(policy, attempt.gates)
    for run, result in zip(attempt.gates, decision.results, strict=False):
        run.result = result
        attempt.record.gate(run)
    attempt.record.decided(decision)
    return decision


def conclude(job: Job, attempt: Attempt) -> None:
    if attempt.is_decided:
        return
    record, decision = attempt.record, judge_so_far(job.policy, attempt)
    if decision.verdict != "passed":
        record.conclude(decision.verdict, decision.reason)
        with suppress(OSError):  # only an override would need it
            _keep_for_promotion(job, attempt)
        return
    _keep_for_promotion(job, attempt)
    if job.slot.closes_lane and not attempt.system_prompt:  # other cards may hold more
        measured = [run for run in attempt.gates if run.candidate]
        longest = max((run.gate.longest_prompt(run.candidate) for run in measured), default=0)
        remember_longest_prompt(job.lane, attempt.candidate.recipe, longest)
    refusal = unshared_mitigation(job.lane, record.run)
    record.conclude("passed", f"{decision.reason} {refusal}" if refusal else decision.reason)


def _keep_for_promotion(job: Job, attempt: Attempt) -> None:
    """Saves what was tested, with what later runs and the watch need to know of it."""
    liveness = [run for run in attempt.gates if run.gate.checks_liveness and run.candidate]
    if attempt.system_prompt or not all(run.candidate[0].survived for run in liveness):
        return
    attempt.candidate.inherited = inherited_fault_codes(job.policy, attempt.gates)
    measured = [each for result in attempt.record.run.gates for each in result.measurements]
    ratios = [(e.ratio, e.better) for e in measured if e.ratio and e.boot_noise is not None]
    speeds = [ratio if better == "higher" else 1 / ratio for ratio, better in ratios]
    attempt.candidate.speed = min([1, *speeds])
    save_tested(job.lane, attempt.record.run.id, attempt.candidate)

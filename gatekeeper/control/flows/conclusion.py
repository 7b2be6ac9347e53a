"""Gives a canary its verdict, and saves what a promotion needs of it."""

from contextlib import suppress

from gatekeeper.control.candidates.hooks import unshared_mitigation
from gatekeeper.control.flows.venue import Entry
from gatekeeper.control.measuring.longest_prompt import remember_longest_prompt
from gates.judging import inherited_fault_codes
from gates.verdict import Decision, decide


def judge_so_far(entry: Entry) -> Decision:
    """Judges the samples, and records each gate's result with them."""
    record, decision = entry.context.record, decide(entry.context.policy, entry.gates)
    for run, result in zip(entry.gates, decision.results, strict=False):
        run.result = result
        record.gate(run)
    record.decided(decision)
    return decision


def conclude(entry: Entry) -> None:
    context, record, decision = entry.context, entry.context.record, judge_so_far(entry)
    if decision.verdict != "passed":
        record.conclude(decision.verdict, decision.reason)
        with suppress(OSError):  # only an override would need it
            _keep_for_promotion(entry)
        return
    _keep_for_promotion(entry)
    if not (context.system_prompt or record.run.spare):  # the lane's own cards may not hold it
        measured = [each for each in entry.gates if each.candidate]
        longest = max((each.gate.longest_prompt(each.candidate) for each in measured), default=0)
        remember_longest_prompt(context.lane, entry.candidate.recipe, longest)
    obstacle = unshared_mitigation(context.lane, record.run)
    record.conclude("passed", f"{decision.reason} {obstacle}" if obstacle else decision.reason)


def _keep_for_promotion(entry: Entry) -> None:
    """Saves what was tested, with what later runs and the watch need to know of it."""
    context, candidate = entry.context, entry.candidate
    starts = [run.candidate[0] for run in entry.gates if run.gate.checks_liveness and run.candidate]
    if context.system_prompt or not all(each.survived for each in starts):
        return
    candidate.inherited = inherited_fault_codes(context.policy, entry.gates)
    context.files.save_tested(context.record.run.id, candidate)

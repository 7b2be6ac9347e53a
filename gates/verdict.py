"""From a policy and samples to the verdict. Every kind of run gets its verdict here."""

from collections.abc import Sequence
from dataclasses import dataclass

from gates.common.units import count, listing
from gates.judging import GateRun, final_result
from gates.must_beat import must_beat
from gates.policy import Policy
from gates.results import GateResult, Status, Verdict
from gates.same_model import inherited_gates
from gates.time_to_finish import NAME, time_to_finish

# The first of these that any deciding gate has gives the verdict.
_PRECEDENCE: list[tuple[Status, Verdict, str]] = [
    ("failed", "rejected", "failed"),
    ("error", "error", "could not measure"),
    ("inconclusive", "inconclusive", "was inconclusive"),
    ("skipped", "error", "was skipped"),
]


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str
    results: list[GateResult]  # each gate's, and then any of `time_to_finish` and `must_beat`


def decide(policy: Policy, runs: Sequence[GateRun]) -> Decision:
    """Judges all of a run's samples. It is pure, so the same samples give the same decision."""
    results = [final_result(policy, run) for run in runs]
    if finishing := time_to_finish(policy.max_time_to_finish, runs, results):
        results.append(finishing)
    if policy.must_beat:
        results.append(must_beat(policy.must_beat, results[: len(runs)]))
    # The reason leads with a gate that measured, since the others may be left out for its sake.
    left_out = {run.gate.label for run in runs if _was_left_out(run)}
    verdict, reason = conclude(sorted(results, key=lambda each: each.gate in left_out))
    if verdict == "passed" and (inherited := listing(inherited_gates(runs))):
        reason += f" It is the same model, so it inherits {inherited} from the baseline."
    return Decision(verdict, reason, results)


def _was_left_out(run: GateRun) -> bool:
    return run.obstacle is not None and run.obstacle.status in ("inconclusive", "skipped")


def conclude(results: Sequence[GateResult]) -> tuple[Verdict, str]:
    """Returns the verdict, and its reason in one sentence."""
    deciding = [result for result in results if not result.advisory]
    for status, verdict, verb in _PRECEDENCE:
        if found := [result for result in deciding if result.status == status]:
            first, *others = found
            summary = first.summary.rstrip(".")
            names = listing(each.gate for each in others)
            if others and status == "failed":
                summary += f"; {names} failed too"
            elif others and status == "inconclusive":
                summary += f"; also undecided: {', '.join(each.gate for each in others)}"
            return verdict, f"The {first.gate} gate {verb}: {summary}."
    return "passed", f"Passed {count(sum(each.gate != NAME for each in deciding), 'gate')}."

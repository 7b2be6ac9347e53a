"""The baseline's side of each comparison: measured once, and reused while it still holds."""

from collections.abc import Sequence

from gatekeeper.control.lane.lane import Lane, Stop
from gatekeeper.control.measuring import cache as memory
from gatekeeper.control.run.recorder import Recorder
from gates.client.endpoint import EndpointError, StillWorking
from gates.faults.tally import Tally, spot_of
from gates.judging import GateRun, waivers
from gates.policy import Policy
from gates.results import Finding, Judgement, Sample, Verdict
from gates.runner import measure_all
from gates.sandbox import SandboxError
from gates.target import Target


async def recall(lane: Lane, trials: Sequence[GateRun], max_age: float | None) -> None:
    for trial in trials[1:]:  # `fit` costs nothing to take again
        trial.baseline = await memory.recall_baseline(lane, trial.gate, max_age)


async def measure(
    lane: Lane, record: Recorder, trials: Sequence[GateRun], target: Target, again: bool = False
) -> None:
    policy = record.order.policy
    assert policy
    for trial in trials:
        gate = trial.gate
        if trial.obstacle or not (again or trial.baseline is None):
            continue
        if gate.gate != "fit":
            record.note(f"Measuring the baseline{' again' if again else ''}: {gate.gate}.")
        try:
            taken = await measure_all(gate, target)
        except (SandboxError, EndpointError) as error:
            if not gate.advisory:
                cause = f"The baseline could not be measured for {gate.gate}: {error}."
                verdict: Verdict = "inconclusive" if isinstance(error, StillWorking) else "error"
                raise Stop(verdict, cause) from None
            summary = f"the baseline could not be measured: {error}"
            trial.obstacle = Judgement(status="error", summary=summary)
            continue
        if gate.advisory and (flaw := gate.unusable(taken)):
            summary = f"the baseline cannot be compared with: {flaw}"
            trial.obstacle = Judgement(status="error", summary=summary)
            continue
        history = None
        if gate.timed:
            history = await memory.recall_baseline(lane, gate, max_age=float("inf"))
        trial.baseline = [*(trial.baseline or _as_stale(history)), *taken]
        # Such trouble may be gone after a restart, and must not block runs until it has aged.
        if not (stop := objection(policy, [GateRun(gate, taken)])):
            await memory.remember_baseline(lane, gate, target.boot_id, taken)
        elif again:
            reason = f"The restored baseline could not be measured for {gate.gate}."
            raise Stop(stop.verdict, f"{reason} {stop}")


def require_fair(policy: Policy, trials: Sequence[GateRun]) -> None:
    """Ends the run, since an outage would be wasted, if the comparison cannot be made."""
    if stop := objection(policy, [trial for trial in trials if not trial.gate.advisory]):
        raise stop


def objection(policy: Policy, trials: Sequence[GateRun]) -> Stop | None:
    """Says why no candidate could be judged against the baseline's samples."""
    if broken := [fault for trial in trials for fault in _failures(trial)]:
        return Stop("error", f"The baseline could not be measured: {broken[0].sentence}.")
    flaws = []
    verdict: Verdict = "inconclusive"  # if it was only disturbed, so that a later run may do better
    for trial in trials:
        if trial.baseline and (flaw := trial.gate.unusable(trial.baseline)):
            flaws.append(f"For {trial.gate.gate}, {flaw}.")
            if not any(sample.spoiled for sample in trial.baseline):
                verdict = "error"
    faults = [fault for trial in trials for fault in _unwaived(policy, trial)]
    if faults and policy.zero_tolerance and not policy.allow_baseline_faults:
        advice = (
            f"The baseline itself has a fault, {faults[0].sentence}; to compare faults with its "
            "own, remove `zero_tolerance` from the policy, or to hold candidates to more than the "
            "baseline, add `allow_baseline_faults: true`."
        )
        return Stop("error", " ".join([advice, *flaws]))
    if flaws:
        return Stop(verdict, " ".join(["The baseline cannot be compared with.", *flaws]))
    return None


def _failures(trial: GateRun) -> list[Finding]:
    """Returns the server errors that leave nothing measured: a hang, or one at every try."""
    samples, name = trial.baseline or [], trial.gate.gate
    tally = Tally()
    tally.add(name, samples)
    errors = [f for sample in samples for f in sample.faults if f.code == "server_error"]
    return [each for each in errors if each.fatal or tally.is_regular(spot_of(name, each))]


def _unwaived(policy: Policy, trial: GateRun) -> list[Finding]:
    waived = waivers(policy, trial.gate)
    return [f for sample in trial.baseline or [] for f in sample.faults if f.code not in waived]


def _as_stale(samples: list[Sample] | None) -> list[Sample]:
    return [sample.model_copy(update={"stale": True}) for sample in samples or []]

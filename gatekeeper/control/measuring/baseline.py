"""The baseline's side of each comparison: measured once, and reused while it still holds."""

from collections.abc import Awaitable, Sequence
from dataclasses import replace

from gatekeeper.control.errors import Stop
from gatekeeper.control.measuring.cache import SampleCache
from gatekeeper.control.measuring.setup import GateSetup
from gates.appeal import hear
from gates.client.endpoint import EndpointError, StillWorking
from gates.counts.failures import fault_failure
from gates.counts.tally import Tally
from gates.judging import GateRun, excuses_for, final_result
from gates.policy import Policy
from gates.results import Finding, Judgement, Sample, Verdict
from gates.runner import measure_all
from gates.sandbox import SandboxError
from gates.target import Target


async def recall(cache: SampleCache, runs: Sequence[GateRun], max_age: float | None) -> None:
    for run in runs:
        run.baseline = await cache.baseline(run.gate, max_age)


async def measure(setup: GateSetup, run: GateRun, target: Target, again: bool = False) -> None:
    """Takes one gate's samples of the baseline, if it has none or is to be measured `again`."""
    gate = run.gate
    if run.obstacle or not (again or run.baseline is None):
        return
    if not gate.checks_liveness:  # that takes no time
        what = "the baseline again" if again else "the baseline"
        setup.reporter.note(f"Measuring {what}: {gate.label}.")
    target = replace(target, baseline=run.baseline or ())
    if (taken := await take(run, measure_all(gate, target))) is None:
        return
    earlier = run.baseline
    if gate.timed and not earlier:
        earlier = await setup.cache.history(gate)
    run.baseline = [*(earlier or []), *taken]
    # Such trouble may be gone after a restart, and must not block runs until it has aged.
    if not (stop := refusal(setup.policy, [GateRun(gate, taken)])):
        if not gate.shows_broken_lane(taken):
            await setup.cache.keep_baseline(gate, target.boot_id, taken)
    elif again and stop.verdict == "error":
        reason = f"The restored baseline could not be measured for {gate.label}."
        raise Stop(stop.verdict, f"{reason} {stop}", stop.evidence)


async def ask_again(setup: GateSetup, run: GateRun, target: Target) -> None:
    """Adds as many tries as it takes to settle a gate. Later runs have them too."""
    setup.record.note(f"Asking the baseline again where {run.gate.label} looked worse.")
    if taken := await appeal(setup.policy, run, target):
        await setup.cache.add_to_baseline(run.gate, taken)


async def appeal(policy: Policy, run: GateRun, target: Target) -> list[Sample]:
    """Adds to a gate's samples of the baseline, and returns the new ones.

    Trouble leaves that gate undecided, since the other gates' results still hold.
    """
    assert run.baseline
    try:
        taken = await hear(policy, run, target)
    except (SandboxError, EndpointError) as error:
        cause = str(error)
    else:
        if not (broken := [f for sample in taken for f in sample.findings if f.fatal]):
            run.baseline += taken  # in place, since candidates that share an outage share these
            return taken
        cause = broken[0].sentence
    summary = f"{final_result(policy, run).summary}, and it could not be asked: {cause}"
    run.obstacle = Judgement(status="inconclusive", summary=summary)
    return []


def untested(runs: Sequence[GateRun]) -> list[str]:
    """Says, gate by gate, what the baseline's own weakness leaves untested."""
    notes = ((run, run.gate.untested(run.baseline)) for run in runs if run.baseline)
    return [f"Under {run.gate.label}, {note}." for run, note in notes if note]


async def take(run: GateRun, measuring: Awaitable[list[Sample]]) -> list[Sample] | None:
    """Returns the samples. Trouble ends the run, or for an advisory gate becomes its obstacle."""
    gate = run.gate
    try:
        taken = await measuring
    except (SandboxError, EndpointError) as error:
        if not gate.advisory:
            cause = f"The baseline could not be measured for {gate.label}: {error}."
            verdict: Verdict = "inconclusive" if isinstance(error, StillWorking) else "error"
            raise Stop(verdict, cause) from None
        summary = f"the baseline could not be measured: {error}"
    else:
        if not gate.advisory or run.has_ended:
            return taken
        if fatal := [each for sample in taken for each in sample.findings if each.fatal]:
            summary = f"the baseline could not be measured: {fatal[0].sentence}"
        elif flaw := gate.unusable(taken):
            summary = f"the baseline cannot be compared with: {flaw}"
        else:
            return taken
    run.obstacle = Judgement(status="error", summary=summary)
    return None


def require_comparable(policy: Policy, runs: Sequence[GateRun]) -> None:
    """Ends the run if the comparison cannot be made, since an outage would be wasted.

    A baseline that was only disturbed ends nothing. It is timed again after the trial.
    """
    stop = refusal(policy, [run for run in runs if not (run.gate.advisory or run.is_measured)])
    if stop and stop.verdict == "error":
        raise stop


def refusal(policy: Policy, runs: Sequence[GateRun]) -> Stop | None:
    """Says why no candidate could be judged against the baseline's samples."""
    if broken := [fault for run in runs for fault in _failures(run)]:
        reason = f"The baseline could not be measured: {broken[0].sentence}."
        return Stop("error", reason, broken[0].evidence)
    flaws = []
    verdict: Verdict = "inconclusive"  # if it was only disturbed, so that a later run may do better
    for run in runs:
        if run.baseline and (flaw := run.gate.unusable(run.baseline)):
            flaws.append(f"For {run.gate.label}, {flaw}.")
            if not any(sample.spoiled for sample in run.baseline):
                verdict = "error"
    faults = [fault for run in runs for fault in _unwaived(policy, run)]
    if faults and policy.zero_tolerance and not policy.allow_baseline_faults:
        advice = (
            f"The baseline itself has a fault, {faults[0].sentence}; to compare faults with its "
            "own, remove `zero_tolerance` from the policy, or to hold candidates to more than the "
            "baseline, add `allow_baseline_faults: true`."
        )
        return Stop("error", " ".join([advice, *flaws]), faults[0].evidence)
    if flaws:
        return Stop(verdict, " ".join(["The baseline cannot be compared with.", *flaws]))
    return None


def _failures(run: GateRun) -> list[Finding]:
    """Returns the server errors that leave nothing measured: a hang, or one at every try."""
    samples, tally = run.baseline or [], Tally()
    for sample in samples:
        tally.add(sample, [fault_failure(sample, fault) for fault in sample.faults])
    errors = [(s, f) for s in samples for f in s.faults if f.code == "server_error"]
    return [f for s, f in errors if f.fatal or tally.is_regular(fault_failure(s, f).spot)]


def _unwaived(policy: Policy, run: GateRun) -> list[Finding]:
    excuses = excuses_for(policy, run)
    return [fault for sample in run.baseline or [] for fault in excuses.remaining(sample)]

"""From a policy and samples to each gate's result. Nothing here asks an engine anything."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gates.common.units import count
from gates.faults.comparison import FaultComparison
from gates.faults.rates import Rates
from gates.faults.tally import Excuses, Tally
from gates.gate import Gate
from gates.policy import Policy
from gates.results import Finding, GateResult, Judgement, Measurement, Sample

MAX_FINDINGS = 50
HABIT_PROBES = 3


@dataclass
class GateRun:
    """One gate's samples from both sides, from which its result can be judged again."""

    gate: Gate[Any]
    baseline: list[Sample] | None = None
    candidate: list[Sample] = field(default_factory=list)  # begins with earlier attempts' samples
    obstacle: Judgement | None = None  # what kept it from being measured
    result: GateResult | None = None  # as last reported, while the gates run


@dataclass
class Faults:
    """What one gate's protocol faults come to."""

    findings: list[Finding] = field(default_factory=list)  # all of its samples', marked if excused
    blamed: Finding | None = None  # one that fails the gate by itself
    rates: Rates | None = None  # of its scattered faults; the worst, if there are several
    example: Finding | None = None  # of those
    suspect: bool = False  # another try could show that one repeats


def final_result(policy: Policy, run: GateRun, runs: Sequence[GateRun]) -> GateResult:
    """Returns a gate's result once no more is to be measured for it."""
    if run.obstacle:
        return result_of(run.gate, run.obstacle)
    if result := judge(policy, run, runs):
        return result
    raise ValueError("it ran out of samples without a judgement")


def judge(
    policy: Policy, run: GateRun, runs: Sequence[GateRun] = (), final: bool = True
) -> GateResult | None:
    """Judges one gate, with the other gates' `runs` for the rate of faults.

    Returns None if it wants another round, which it never does when `final`.
    """
    faults = weigh_faults(policy, run, runs)
    if faults.blamed:
        judgement: Judgement | None = Judgement(status="failed", summary=faults.blamed.sentence)
    elif faults.rates and faults.rates.status == "failed":
        judgement = Judgement(status="failed", summary=_describe_rates(faults))
    elif faults.suspect and not final:
        judgement = None
    else:
        judgement = with_waivers(policy, run.gate).judge(run.candidate, run.baseline, final)
        if judgement and judgement.status == "passed":
            _qualify(judgement, faults)
    if judgement is None:
        return None
    if faults.rates:
        judgement.measurements.append(_measurement(faults.rates))
    distinct: dict[object, Finding] = {}
    for each in (faults.blamed, faults.example, *faults.findings, *judgement.findings):
        if each:
            distinct.setdefault((each.code, each.message, each.streamed, each.excuse), each)
    judgement.findings = sorted(distinct.values(), key=lambda each: not each.counts)[:MAX_FINDINGS]
    result = result_of(run.gate, judgement)
    result.more_findings = len(distinct) - len(judgement.findings)
    result.replies = sum(sample.usage.replies for sample in run.candidate)
    result.truncated = sum(sample.usage.truncated for sample in run.candidate)
    return result


def weigh_faults(policy: Policy, run: GateRun, runs: Sequence[GateRun]) -> Faults:
    """Sorts one gate's protocol faults into excused, inherited, repeated and scattered ones."""
    excuses, faults, counted = excuses_for(policy, run), Faults(), []
    for sample in run.candidate:
        for finding in map(excuses.mark, sample.findings):
            faults.findings.append(finding)
            if sample.is_fault(finding) and not finding.excuse:
                counted.append(finding)
    if not counted:
        return faults
    comparison, standings = _compare(policy, run, runs), []
    for finding in counted:
        spot = run.gate.scope.spot(finding)
        if finding.fatal or policy.tolerates_nothing or comparison.is_repeated(spot):
            faults.blamed = faults.blamed or finding
        elif comparison.is_inherited(spot):
            finding.inherited = True
        else:
            faults.suspect |= comparison.is_suspect(spot)
            standings.append((comparison.rates(spot), finding))
    if standings and not faults.blamed:
        worst_first = ("worse", "unsettled", "open", "no worse")
        ranks = {rates: worst_first.index(rates.standing) for rates in dict(standings)}
        faults.rates, faults.example = min(standings, key=lambda each: ranks[each[0]])
    return faults


def excuses_for(policy: Policy, run: GateRun) -> Excuses:
    quirks = not (run.baseline or policy.tolerates_nothing)
    return Excuses(waivers(policy, run.gate), quirks)


def habits(policy: Policy, runs: Sequence[GateRun]) -> list[str]:
    """Returns the codes that were inherited on so many probes that live replies will have them."""
    probes = defaultdict(set)
    for run in runs:
        for finding in weigh_faults(policy, run, runs).findings:
            if finding.inherited:
                probes[finding.code].add(finding.probe or run.gate.label)
    return sorted(code for code, names in probes.items() if len(names) >= HABIT_PROBES)


def waivers(policy: Policy, gate: Gate[Any]) -> set[str]:
    return {*policy.waive, *gate.waive}


def with_waivers(policy: Policy, gate: Gate[Any]) -> Gate[Any]:
    if not policy.waive:
        return gate
    return gate.model_copy(update={"waive": sorted(waivers(policy, gate))})


def shares_rate(run: GateRun, other: GateRun) -> bool:
    """Tells whether two gates' replies count towards one rate of faults."""
    pair = (run.gate, other.gate)
    return run is other or all(gate.repeatable and not gate.advisory for gate in pair)


def result_of(gate: Gate[Any], judgement: Judgement) -> GateResult:
    return GateResult(gate=gate.label, advisory=gate.advisory, **dict(judgement))


def skipped(gate: Gate[Any], why: str) -> GateResult:
    return result_of(gate, Judgement(status="skipped", summary=why))


def _compare(policy: Policy, run: GateRun, runs: Sequence[GateRun]) -> FaultComparison:
    ours, theirs = Tally(), Tally()
    for each in runs or [run]:
        if shares_rate(run, each):
            excuses = excuses_for(policy, each)
            ours.add(each.gate.scope, each.candidate, excuses)
            if run.baseline:
                theirs.add(each.gate.scope, each.baseline or [], excuses)
    return FaultComparison(ours, theirs, run.gate.repeatable)


def _qualify(judgement: Judgement, faults: Faults) -> None:
    """Adds to a pass the faults that it has all the same, and withholds it while a rate is open."""
    if faults.rates and faults.rates.status != "passed":
        judgement.status = faults.rates.status
        judgement.summary = f"{_describe_rates(faults)}; that is neither proved worse nor cleared"
    elif faults.rates:
        judgement.summary += f"; {_describe_rates(faults)}"
    inherited: dict[str, list[Finding]] = defaultdict(list)
    for finding in faults.findings:
        if finding.inherited:
            inherited[finding.code].append(finding)
    if inherited:
        kinds = ", ".join(f"{code}{_where(findings)}" for code, findings in inherited.items())
        judgement.summary += f"; inherited from the baseline: {kinds}"
    for quirk in dict.fromkeys(each.quirk for each in faults.findings if each.quirk):
        judgement.summary += f"; a known quirk: {quirk}"


def _where(findings: list[Finding]) -> str:
    """Names the probe that these came on, or counts the probes."""
    questions = {finding.question for finding in findings}
    if len(questions) > 1:
        streamed = all(finding.streamed for finding in findings)
        return f" ({count(len(questions), 'streamed probe' if streamed else 'probe')})"
    return f" ('{findings[0].question}')" if findings[0].question else ""


def _describe_rates(faults: Faults) -> str:
    rates, example = faults.rates, faults.example
    assert rates and example
    text = f"faults in {rates.faulty} of {rates.replies} replies"
    if rates.baseline_replies:
        text += f", against {rates.baseline_faulty} of the baseline's {rates.baseline_replies}"
    return f"{text}, such as: {example.sentence}"


def _measurement(rates: Rates) -> Measurement:
    theirs = rates.baseline_faulty / rates.baseline_replies if rates.baseline_replies else None
    return Measurement(
        name="scattered faults",
        unit="%",
        better="lower",
        baseline=None if theirs is None else 100 * theirs,
        candidate=100 * rates.faulty / rates.replies,
        limit=100 * rates.limit if rates.can_grow else None,
    )

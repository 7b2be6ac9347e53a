"""From a policy and samples to each gate's result. Nothing here asks an engine anything."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gates.common.units import count
from gates.faults.comparison import FaultComparison
from gates.faults.rates import Rates
from gates.faults.tally import Tally, spot_of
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
    result: GateResult | None = None
    obstacle: Judgement | None = None  # what kept it from being measured


@dataclass
class Faults:
    """What one gate's protocol faults come to."""

    findings: list[Finding] = field(default_factory=list)  # all of its samples', marked if excused
    blamed: Finding | None = None  # one that fails the gate by itself
    rates: Rates | None = None  # of its scattered faults; the worst, if there are several
    example: Finding | None = None  # of those
    suspect: bool = False  # another try could show that one repeats


def judge(
    policy: Policy, trial: GateRun, trials: Sequence[GateRun] = (), final: bool = True
) -> GateResult | None:
    """Judges one gate, with the run's other `trials` for the rate of faults.

    Returns None if it wants another round, which it never does when `final`.
    """
    faults = weigh_faults(policy, trial, trials)
    if faults.blamed:
        judgement: Judgement | None = Judgement(status="failed", summary=faults.blamed.sentence)
    elif faults.rates and faults.rates.standing == "worse":
        judgement = Judgement(status="failed", summary=_describe_rates(faults))
    elif faults.suspect and not final:
        judgement = None
    else:
        judgement = with_waivers(policy, trial.gate).judge(trial.candidate, trial.baseline, final)
        if judgement and judgement.status == "passed":
            _qualify(judgement, faults)
    if judgement is None:
        return None
    if faults.rates:
        judgement.measurements.append(_measurement(faults.rates))
    distinct: dict[object, Finding] = {}
    for each in filter(None, [faults.blamed, faults.example, *faults.findings]):
        distinct.setdefault((each.code, each.message, each.streamed, each.excuse), each)
    for each in judgement.findings:
        distinct.setdefault((each.code, each.message, each.streamed, each.excuse), each)
    judgement.findings = sorted(distinct.values(), key=lambda each: not each.counts)[:MAX_FINDINGS]
    result = result_of(trial.gate, judgement)
    result.replies = sum(sample.usage.replies for sample in trial.candidate)
    result.truncated = sum(sample.usage.truncated for sample in trial.candidate)
    return result


def weigh_faults(policy: Policy, trial: GateRun, trials: Sequence[GateRun]) -> Faults:
    name, waived = trial.gate.gate, waivers(policy, trial.gate)
    faults, counted = Faults(), []
    for sample in trial.candidate:
        for finding in sample.findings:
            faults.findings.append(marked := finding.model_copy())
            marked.waived = finding.code in waived
            if trial.baseline or policy.tolerates_nothing:
                marked.quirk = None  # the baseline tells whether the lane has it
            if sample.is_fault(finding) and not marked.excuse:
                counted.append(marked)
    if not counted:
        return faults
    comparison, standings = _compare(policy, trial, trials), []
    for finding in counted:
        spot = spot_of(name, finding)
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


def habits(policy: Policy, trials: Sequence[GateRun]) -> list[str]:
    """Returns the codes that were inherited on so many probes that live replies will have them."""
    probes = defaultdict(set)
    for trial in trials:
        for finding in weigh_faults(policy, trial, trials).findings:
            if finding.inherited:
                probes[finding.code].add(finding.probe or trial.gate.gate)
    return sorted(code for code, names in probes.items() if len(names) >= HABIT_PROBES)


def waivers(policy: Policy, gate: Gate[Any]) -> set[str]:
    return {*policy.waive, *gate.waive}


def with_waivers(policy: Policy, gate: Gate[Any]) -> Gate[Any]:
    if not policy.waive:
        return gate
    return gate.model_copy(update={"waive": sorted(waivers(policy, gate))})


def shares_rate(trial: GateRun, other: GateRun) -> bool:
    """Tells whether two gates' replies count towards one rate of faults."""
    pair = (trial.gate, other.gate)
    return trial is other or all(gate.repeatable and not gate.advisory for gate in pair)


def result_of(gate: Gate[Any], judgement: Judgement) -> GateResult:
    return GateResult(gate=gate.gate, advisory=gate.advisory, **dict(judgement))


def skipped(gate: Gate[Any], why: str) -> GateResult:
    return result_of(gate, Judgement(status="skipped", summary=why))


def _compare(policy: Policy, trial: GateRun, trials: Sequence[GateRun]) -> FaultComparison:
    ours, theirs = Tally(), Tally()
    for each in trials or [trial]:
        if shares_rate(trial, each):
            name, excused = each.gate.gate, waivers(policy, each.gate)
            if trial.baseline:
                theirs.add(name, each.baseline or [], excused)
            ours.add(name, each.candidate, excused, excuse_quirks=not each.baseline)
    return FaultComparison(ours, theirs, trial.gate.repeatable)


def _qualify(judgement: Judgement, faults: Faults) -> None:
    """Adds to a pass the faults that it has all the same, and withholds it while a rate is open."""
    if faults.rates and faults.rates.standing != "no worse":
        judgement.status = "inconclusive"
        judgement.summary = f"{_describe_rates(faults)}; that is neither proved worse nor cleared"
    elif faults.rates:
        judgement.summary += f"; {_describe_rates(faults)}"
    inherited: dict[str, set[str]] = defaultdict(set)
    for finding in faults.findings:
        if finding.inherited:
            inherited[finding.code].add(finding.question)
    if inherited:
        kinds = ", ".join(f"{code}{_where(places)}" for code, places in inherited.items())
        judgement.summary += f"; inherited from the baseline: {kinds}"
    for quirk in dict.fromkeys(each.quirk for each in faults.findings if each.quirk):
        judgement.summary += f"; a known quirk: {quirk}"


def _where(questions: set[str]) -> str:
    if len(questions) > 1:
        streamed = all(question.endswith(", streamed") for question in questions)
        return f" ({count(len(questions), 'streamed probe' if streamed else 'probe')})"
    return f" ('{min(questions)}')" if min(questions) else ""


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

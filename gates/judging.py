"""From a policy and samples to each gate's result. Nothing here asks an engine anything."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from gates.common.units import count
from gates.counts.comparison import Comparison, Side
from gates.counts.failures import FAULTS, Failure, fault_failure
from gates.counts.rule import Contrast, Standing
from gates.counts.tally import Tally, Total
from gates.counts.wording import describe
from gates.faults.excuses import Excuses
from gates.gate import Gate, ItemGate
from gates.policy import Policy
from gates.results import Finding, GateResult, Judgement, Measurement, Sample, Status

MAX_FINDINGS = 50
HABIT_PROBES = 3


@dataclass
class GateRun:
    """One gate's samples from both sides, from which its result can be judged again."""

    gate: Gate[Any]
    baseline: list[Sample] | None = None
    candidate: list[Sample] = field(default_factory=list)  # begins with earlier attempts' samples
    obstacle: Judgement | None = None  # why it was not measured, and what it counts as
    result: GateResult | None = None  # as last reported, while the gates run
    is_measured: bool = False  # the candidate's samples are complete, so it is not asked again
    is_confirmed: bool = False  # the baseline's samples are complete too
    can_appeal: bool = True  # the baseline can be asked again, as it cannot in a lane's check
    max_findings: int | None = MAX_FINDINGS  # in its result

    @property
    def has_ended(self) -> bool:
        """Tells whether an obstacle, or a candidate that broke, has ended the sampling."""
        return bool(self.obstacle) or any(each.broke for each in self.candidate)


def final_result(policy: Policy, run: GateRun) -> GateResult:
    """Returns a gate's result on the samples that it has."""
    if run.obstacle:
        return result_of(run.gate, run.obstacle)
    if result := judge(policy, run):
        return result
    raise ValueError("it ran out of samples without a judgement")


def judge(policy: Policy, run: GateRun, final: bool = True) -> GateResult | None:
    """Judges one gate. Returns None if it wants another round, which it never does when `final`."""
    comparison = compare(policy, run)
    findings, counted = _mark_findings(policy, run, comparison.tallies["baseline"])
    blamed = next((each for each in counted if is_decisive(policy, each)), None)
    if blamed:
        judgement: Judgement | None = Judgement(status="failed", summary=blamed.sentence)
    else:
        judgement = _judge_samples(policy, run, comparison, final)
    if judgement is None:
        return None
    if judgement.status == "passed":
        judgement.summary += "".join(f"; {note}" for note in _notes(comparison, findings))
    if any(not each.inherited for each in counted):
        judgement.measurements.append(_fault_rates(comparison))
    distinct: dict[object, Finding] = {}
    for each in filter(None, (blamed, *findings, *judgement.findings)):
        distinct.setdefault((each.code, each.message, each.streamed, each.excuse), each)
    summary = judgement.summary
    ordered = sorted(distinct.values(), key=lambda e: (not e.counts, e.message not in summary))
    judgement.findings = ordered[: run.max_findings]
    result = result_of(run.gate, judgement)
    result.advisory |= run.gate.may_abstain and result.status == "skipped"
    result.more_findings = len(distinct) - len(judgement.findings)
    result.replies = sum(sample.usage.replies for sample in run.candidate)
    result.truncated = sum(sample.usage.truncated for sample in run.candidate)
    return result


def compare(policy: Policy, run: GateRun) -> Comparison:
    """Counts both sides' protocol faults, and whatever else the gate takes for a failure."""
    gate, excuses = with_waivers(policy, run.gate), excuses_for(policy, run)

    def failures_of(sample: Sample) -> Iterator[Failure]:
        for fault in excuses.remaining(sample) if sample.findings else ():
            yield fault_failure(sample, fault)
        yield from gate.failures(sample)

    allowance = gate.allowance if isinstance(gate, ItemGate) else None
    return Comparison(failures_of, allowance, run.baseline or (), run.candidate)


def plain_in_earlier_attempts(policy: Policy, run: GateRun) -> list[Contrast]:
    """Returns what an earlier attempt showed plainly, which no later luck may water down."""
    for end, (last, following) in enumerate(pairwise(run.candidate), 1):
        if last.run != following.run:
            contrasts = compare(policy, replace(run, candidate=run.candidate[:end])).contrasts()
            if plain := [each for each in contrasts if each.is_plain and each.rejects]:
                return plain
    return []


def is_decisive(policy: Policy, fault: Finding) -> bool:
    """Tells whether one fault fails its gate, whatever the baseline does."""
    return fault.fatal or policy.tolerates_nothing


def ends_gate(contrast: Contrast) -> bool:
    """Tells whether nothing that the gate has left to ask could change its result."""
    return contrast.is_plain and (contrast.rejects or (contrast.is_cut and contrast.item is None))


def excuses_for(policy: Policy, run: GateRun) -> Excuses:
    quirks = not (run.baseline or policy.tolerates_nothing)
    return Excuses(waivers(policy, run.gate), quirks)


def inherited_fault_codes(policy: Policy, runs: Sequence[GateRun]) -> list[str]:
    """Returns the codes that were inherited on so many probes that live replies will have them."""
    probes = defaultdict(set)
    for run in runs:
        for finding in _mark_findings(policy, run, compare(policy, run).tallies["baseline"])[1]:
            if finding.inherited:
                probes[finding.code].add(finding.probe or run.gate.label)
    return sorted(code for code, names in probes.items() if len(names) >= HABIT_PROBES)


def waivers(policy: Policy, gate: Gate[Any]) -> set[str]:
    return {*policy.waive, *gate.waive}


def with_waivers(policy: Policy, gate: Gate[Any]) -> Gate[Any]:
    if not policy.waive:
        return gate
    return gate.model_copy(update={"waive": sorted(waivers(policy, gate))})


def result_of(gate: Gate[Any], judgement: Judgement) -> GateResult:
    return GateResult(**dict(judgement) | {"gate": gate.label, "advisory": gate.advisory})


def skipped(gate: Gate[Any], why: str) -> GateResult:
    return result_of(gate, Judgement(status="skipped", summary=why))


def _judge_samples(
    policy: Policy, run: GateRun, comparison: Comparison, final: bool
) -> Judgement | None:
    """Lets the comparison overrule the gate's own judgement."""
    gate, contrasts = with_waivers(policy, run.gate), plain_in_earlier_attempts(policy, run)
    contrasts = contrasts or comparison.contrasts()
    may_ask: Side | None = "baseline" if run.can_appeal else None
    standings: dict[Standing, list[Contrast]] = defaultdict(list)
    for each in sorted(contrasts, key=lambda each: each.criterion.rank):
        standings[comparison.standing(each, may_ask if final else "candidate")].append(each)
    refusal = _refusal(standings, bool(run.baseline))
    if not isinstance(gate, ItemGate):
        if refusal and refusal[0] == "failed":
            return Judgement(status="failed", summary=refusal[1])
        if standings["ask candidate"]:
            return None
    elif not (final or any(map(ends_gate, contrasts))):
        return None
    judgement = gate.judge(run.candidate, run.baseline, final)
    if judgement and refusal and (refusal[0] == "failed" or judgement.status == "passed"):
        judgement.status, judgement.summary = refusal
    return judgement


def _refusal(
    standings: dict[Standing, list[Contrast]], has_baseline: bool
) -> tuple[Status, str] | None:
    """Returns the status and the summary of a gate that the comparison keeps from passing."""
    if proved := [each for each in standings["worse"] if each.rejects]:
        refused = [each for each in standings["no worse"] if each.is_certain]
        return "failed", describe([*proved, *refused])
    open_ones = [*standings["worse"], *standings["undecided"], *standings["ask baseline"]]
    if not open_ones:
        return None
    if open_ones[0].is_cut:
        advice = "raise max_tokens"
    elif not (has_baseline or open_ones[0].rejects):
        advice = "only a baseline could tell that from a weaker model, so add --against URL"
    elif standings["undecided"]:
        advice = "that is neither proved worse nor cleared"
    else:
        advice = "it takes more tries of the baseline to tell whether that is worse"
    return "inconclusive", f"{describe(open_ones)}; {advice}"


def _mark_findings(
    policy: Policy, run: GateRun, baseline: Tally
) -> tuple[list[Finding], list[Finding]]:
    """Returns the candidate's findings with their excuses, and the faults that are compared."""
    excuses, findings, counted = excuses_for(policy, run), [], []
    for sample in run.candidate:
        for finding in map(excuses.mark, sample.findings):
            findings.append(finding)
            if sample.is_fault(finding) and not finding.excuse:
                is_usual = baseline.is_regular(fault_failure(sample, finding).spot)
                finding.inherited = is_usual and not is_decisive(policy, finding)
                counted.append(finding)
    return findings, counted


def _notes(comparison: Comparison, findings: list[Finding]) -> Iterator[str]:
    """Yields what a pass should say of the faults that it has all the same."""
    ours, theirs = comparison.tallies.values()
    scattered = [e for e in ours.failures if e.criterion is FAULTS and not theirs.is_regular(e)]
    if scattered and _faulty(ours):
        against = f", against {_faulty(theirs)} of the baseline's {theirs.replies}"
        yield f"faults in {_faulty(ours)} of {ours.replies} replies{against * bool(theirs.asked)}"
    inherited: dict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        if finding.inherited:
            inherited[finding.code].append(finding)
    if inherited:
        kinds = ", ".join(f"{code}{_where(found)}" for code, found in inherited.items())
        yield f"inherited from the baseline: {kinds}"
    for quirk in dict.fromkeys(each.quirk for each in findings if each.quirk):
        yield f"a known quirk: {quirk}"


def _where(findings: list[Finding]) -> str:
    """Names the probe that these came on, or counts the probes."""
    questions = {finding.question for finding in findings}
    if len(questions) > 1:
        streamed = all(finding.streamed for finding in findings)
        return f" ({count(len(questions), 'streamed probe' if streamed else 'probe')})"
    return f" ('{findings[0].question}')" if findings[0].question else ""


def _faulty(tally: Tally) -> int:
    counts = tally.totals.get(Total(FAULTS, None))
    return counts.total() if counts else 0


def _fault_rates(comparison: Comparison) -> Measurement:
    ours, theirs = (
        100 * _faulty(tally) / max(tally.replies, _faulty(tally), 1) if tally.asked else None
        for tally in comparison.tallies.values()
    )
    return Measurement(
        name="scattered faults", unit="%", better="lower", baseline=theirs, candidate=ours
    )

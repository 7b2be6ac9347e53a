"""Judges a candidate's rehearsal by the baseline's. Any doubt is left to the real trial."""

import re
from collections.abc import Callable

from gatekeeper.rehearsal.cases import shapes_held_to
from gatekeeper.rehearsal.reading import Case, Rehearsal
from gates.common.units import clip, count
from gates.policy import Policy
from gates.results import Evidence, Finding, GateResult, Status

NAME = "rehearsal"

_LOGGED_BY_VLLM = re.compile(r"\b(DEBUG|INFO|WARNING|ERROR) \d\d-\d\d ")
_CONFINED = re.compile(
    r"read-only file system|network is unreachable|failure in name resolution|could not resolve"
    r"|no matching distribution|nvidia-smi(: (command )?not found| has failed)",
    re.IGNORECASE,
)


def judge(
    candidate: Rehearsal,
    baseline: Rehearsal | None,
    policy: Policy,
    keep: Callable[[Evidence], str | None] = lambda _: None,
) -> GateResult:
    """Returns `failed`, `passed`, or `skipped` where it showed nothing that can be relied on."""
    result = _judge(candidate, baseline, policy, keep)
    if result.status == "failed" and (line := _hindrance(candidate.log)):
        return _result("skipped", f"{result.summary}, perhaps since its script met {line!r}")
    return result


def _hindrance(log: str) -> str | None:
    """Finds a step of its script that failed only because a rehearsal is confined."""
    lines = (line for line in log.splitlines() if not _LOGGED_BY_VLLM.search(line))
    return next((clip(line.strip(), 200) for line in lines if _CONFINED.search(line)), None)


def _judge(
    candidate: Rehearsal,
    baseline: Rehearsal | None,
    policy: Policy,
    keep: Callable[[Evidence], str | None],
) -> GateResult:
    if candidate.failure:
        return _result("skipped", candidate.failure)
    if candidate.refusal:
        # What the baseline too cannot get past may be our doing.
        if baseline and not (baseline.version or (baseline.arguments and not candidate.arguments)):
            doubt = f"vLLM says {candidate.refusal!r}, but the baseline cannot be rehearsed either"
            return _result("skipped", doubt)
        return _result("failed", f"vLLM refuses it: {candidate.refusal}")
    findings = [
        case.finding.model_copy(update={"evidence": case.evidence and keep(case.evidence)})
        for case in candidate.cases
        if case.finding and _counts(case, case.finding, baseline, policy)
    ]
    if findings:
        more = f", and {count(len(findings) - 1, 'more case')}" if findings[1:] else ""
        return _result("failed", findings[0].message + more, findings)
    return _result("passed", _summary(candidate, baseline))


def _counts(case: Case, finding: Finding, baseline: Rehearsal | None, policy: Policy) -> bool:
    waived = {*policy.waive, *(code for gate in policy.gates for code in gate.waive)}
    if finding.code in waived or (case.is_shape and case.name not in shapes_held_to(policy)):
        return False
    if case.doubtful:
        return False
    if baseline is None:  # only what no lane could live with
        return case.certain and case.name in ("a call", "a text") and not case.streamed
    theirs = [e for e in baseline.cases if (e.name, e.streamed) == (case.name, case.streamed)]
    if not theirs or theirs[0].finding:
        return False
    # The same text shows what the model writes, since the baseline's parsers read it.
    same_text = case.text is not None and case.text == theirs[0].text
    return case.certain or same_text


def _summary(candidate: Rehearsal, baseline: Rehearsal | None) -> str:
    turns = [case for case in candidate.cases if not case.is_shape]
    shapes = [case for case in candidate.cases if case.is_shape]
    summary = f"vLLM {candidate.version} takes its flags"
    if turns:
        summary += f", parses {_right(turns)} of {len(turns)} replies rightly"
    summary += f" and honours {_right(shapes)} of {len(shapes)} shapes of request"
    if not turns:
        summary += "; it takes no tools or its template shows no call, so no parser was tried"
    if baseline and not baseline.version:
        summary += "; the baseline cannot be rehearsed, so nothing was compared"
    return summary


def _right(cases: list[Case]) -> int:
    return sum(case.finding is None for case in cases)


def _result(status: Status, summary: str, findings: list[Finding] | None = None) -> GateResult:
    return GateResult(gate=NAME, status=status, summary=summary, findings=findings or [])

"""What a candidate gains and loses against its baseline, and which of several to take."""

from collections.abc import Sequence

from gatekeeper.records.runs import Run
from gatekeeper.reports import figures
from gatekeeper.reports.ranking import rank
from gates.results import GateResult, Measurement


def trade_offs(run: Run) -> tuple[list[str], list[str]]:
    """Returns its gains and its losses. A failed gate's losses come first."""
    better, worse = list[str](), list[str]()
    for result in sorted(run.gates, key=lambda each: each.status != "failed"):
        known = len(worse)
        for each in result.measurements:
            if change := _change(result, each):
                (better if _has_gained(each) else worse).append(change)
        if result.status == "failed" and len(worse) == known:
            worse.append(f"fails {result.gate}")
    return better, worse


def recommendation(runs: Sequence[Run]) -> str:
    """Says which of several canaries to promote, if they can be compared."""
    canaries = [run for run in runs if run.kind == "canary"]
    if len(canaries) < 2:
        return ""
    if any(not run.verdict for run in canaries):
        return "There is no recommendation until every run has its verdict."
    passed = {run.id: run for run in canaries if run.verdict == "passed" and not run.voided}
    if not passed:
        return "Keep the baseline, since no candidate passed."
    if len(passed) == 1:
        (only,) = passed.values()
        return f"Promote {only.title}, the only candidate that passed.{_caution(only)}"
    if len({run.baseline and run.baseline.sha256 for run in passed.values()}) > 1:
        return "The candidates that passed had different baselines, so none is recommended."
    ranking = rank(list(passed.values()))
    first = [each for each in ranking.items if each.places and each.places[0] == 1]
    if len(first) == 1:
        best = passed[first[0].run]
        return f"Promote {best.title}: it passed, and leads in {ranking.measure}.{_caution(best)}"
    names = " or ".join(each.name for each in first or ranking.items)
    why = f"they tie in {ranking.measure}" if first else "no speed tells them apart"
    return f"Promote {names}: each passed, and {why}."


def _caution(run: Run) -> str:
    return f" {run.caution}" if run.caution else ""


def _change(result: GateResult, each: Measurement) -> str | None:
    """Words a difference from the baseline, unless noise may explain it."""
    if each.ratio and each.interval:
        is_noise = each.interval[0] <= 1 <= each.interval[1]
        return None if is_noise else f"{each.name} {each.ratio - 1:+.0%}"
    if each.baseline is None or each.candidate is None:
        return None
    before, after = (figures.amount(side, each.unit) for side in (each.baseline, each.candidate))
    is_proved = result.status == "failed" and each.unit == "%" and not _has_gained(each)
    if before != after and (is_proved or each.name == "context"):
        return f"{result.gate}: {each.name} {before} → {after}"
    return None


def _has_gained(each: Measurement) -> bool:
    is_more = each.ratio > 1 if each.ratio else (each.candidate or 0) > (each.baseline or 0)
    return is_more == (each.better == "higher")

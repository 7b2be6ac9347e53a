"""What a candidate gains and loses against its baseline, and which of several to take."""

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from gatekeeper.records.runs import Run
from gatekeeper.reports import figures
from gatekeeper.reports.ranking import rank
from gates.common.units import listing
from gates.results import GateResult, Measurement
from gates.timing.comparison import is_clear_of

NOT_PROVED = " (not proved)"
NOTABLE_POINTS = 5  # a drop of so many is shown even where chance may explain it
_UNPASSED = {"failed": "failed", "error": "did not pass", "inconclusive": "did not pass"}


class Present(NamedTuple):
    """What has become of the runs since their verdicts, by their ids."""

    serving: Container[str]  # their candidates have the lane
    approved: Container[str]  # their promotions wait, or are under way
    rolled_back: Container[str]  # a later rollback took the lane from their recipes
    refusals: Mapping[str, str]  # why they cannot be approved


def trade_offs(run: Run) -> tuple[list[str], list[str]]:
    """Returns its gains and its losses. A failed gate's losses come first."""
    better, worse = list[str](), list[str]()
    taken = (each for result in run.gates for each in result.measurements)
    is_decided = run.verdict == "rejected" or all(e.status != "inconclusive" for e in taken)
    for result in figures.failed_first(run.gates):
        known = len(worse)
        for each in result.measurements:
            if change := _change(result, each, is_decided):
                (better if _has_gained(each) else worse).append(change)
        if result.status == "failed" and all(each.endswith(NOT_PROVED) for each in worse[known:]):
            worse.append(f"fails {result.gate}")
    return better, worse


def recommendation(runs: Sequence[Run], present: Present | None = None) -> str:
    """Says which of several canaries to promote. With no `present`, they have only just ended."""
    canaries = figures.told_apart([run for run in runs if run.kind == "canary"])
    if len(canaries) < 2:
        return ""
    if any(run.phase != "done" for run in canaries):
        return "There is no recommendation until every run has ended."
    if max(reversed(canaries), key=lambda run: run.created_at).outcome == "degraded":
        return "Recover the lane before you promote anything, since a run left it degraded."
    promoted = [run for run in canaries if run.outcome == "promoted"]
    present = present or Present({run.id for run in promoted}, (), (), {})
    if approved := [run.title for run in canaries if run.id in present.approved]:
        return f"The promotion of {listing(approved)} has not ended."
    serving = [run for run in canaries if run.id in present.serving]
    replaced = set(map(_baseline_of, serving))
    valid = [e for e in canaries if _is_valid_pass(e, canaries) and _baseline_of(e) not in replaced]
    undone = [run for run in canaries if run.id in present.rolled_back]
    if passed := [e for e in valid if e.id not in present.refusals and e not in promoted + undone]:
        return _choose(passed)
    if undone and not serving:
        titles = listing(run.title for run in undone)
        return f"Keep the baseline, since the recipe of {titles} was rolled back."
    if kept := [run for run in promoted if run not in undone]:
        return f"{listing(run.title for run in kept)} passed, and was promoted."
    if serving:
        return f"The recipe of {listing(run.title for run in serving)} now serves the lane."
    if valid:
        return f"No pass can be promoted now. {present.refusals[valid[-1].id]}"
    has_pass = any(run.verdict == "passed" for run in canaries)
    why = "no pass can be promoted as it is" if has_pass else "no candidate passed"
    return f"Keep the baseline, since {why}."


def _baseline_of(run: Run) -> str | None:
    return run.baseline.sha256 if run.baseline else None


def _choose(passed: list[Run]) -> str:
    full = [run for run in passed if not run.shortfall] or passed
    sound = [run for run in full if not _advisories(run, ["failed"])] or full
    clean = [run for run in sound if not _advisories(run, _UNPASSED)] or sound
    if len(full) == 1:
        kind = "valid" if len(passed) == 1 else "full"
        return f"Promote {full[0].title}, the only one with a {kind} pass.{_cautions(full)}"
    if len(clean) == 1:
        others = [run for run in full if run not in clean]
        verb = "failed" if all(_advisories(run, ["failed"]) for run in others) else "did not pass"
        why = f"it passed, and {listing([run.title for run in others])} {verb} an advisory gate"
        return f"Promote {clean[0].title}: {why}.{_cautions(clean)}"
    return _choose_by_speed(clean)


def _choose_by_speed(passed: list[Run]) -> str:
    if len(set(map(_baseline_of, passed))) > 1:
        return "The candidates that passed had different baselines, so none is recommended."
    ranking = rank(passed)
    if not all(each.places for each in ranking.items):
        best, why = passed, "each passed, and no speed tells them apart"
    else:
        first = {each.run for each in ranking.items if each.places and each.places[0] == 1}
        best = [run for run in passed if run.id in first]
        why = "it passed, and leads" if len(best) == 1 else "each passed, and they tie"
        why += f" in {ranking.measure}"
    return f"Promote {' or '.join(run.title for run in best)}: {why}.{_cautions(best)}"


def _is_valid_pass(run: Run, others: Sequence[Run]) -> bool:
    doubted = {
        (each.candidate.sha256, each.policy and each.policy.sha256)
        for each in others
        if each.candidate and each.speaks_against_its_recipe
        if each.created_at >= run.created_at and not (each.system_prompt or each.hook)
    }
    attempt = (run.candidate and run.candidate.sha256, run.policy and run.policy.sha256)
    is_doubted = bool(attempt[0]) and attempt in doubted
    return run.verdict == "passed" and not (run.voided or run.system_prompt or is_doubted)


def _cautions(runs: Sequence[Run]) -> str:
    hooked = (f"It needs every client to use the hook {e.hook.name}." for e in runs if e.hook)
    said = [(run.title, _caution(run)) for run in runs]
    is_shared = len({text for _, text in said}) == 1
    cautions = dict.fromkeys(
        text if is_shared else f"{title}: {text}" for title, text in said if text
    )
    return "".join(f" {each}" for each in (*cautions, *hooked))


def _caution(run: Run) -> str:
    unpassed = (
        f"It {_UNPASSED[each.status]} {each.gate}, which is only advisory."
        for each in _advisories(run, _UNPASSED)
    )
    return " ".join(filter(None, [run.caution, *unpassed]))


def _advisories(run: Run, statuses: Container[str]) -> list[GateResult]:
    return [each for each in run.gates if each.advisory and each.status in statuses]


def _change(result: GateResult, each: Measurement, is_decided: bool) -> str | None:
    """Words a difference from the baseline, unless it is small and noise may explain it."""
    if each.ratio and each.interval:
        return _change_in_ratio(result, each, is_decided)
    if each.baseline is None or each.candidate is None:
        return None
    before, after = (figures.amount(side, each.unit) for side in (each.baseline, each.candidate))
    change = f"{result.gate}: {each.name} {before} → {after}"
    is_drop = each.unit == "%" and not _has_gained(each)
    if before != after and (each.name == "context" or (is_drop and result.status == "failed")):
        return change
    is_notable = is_drop and abs(each.candidate - each.baseline) >= NOTABLE_POINTS
    return change + NOT_PROVED if is_notable else None


def _change_in_ratio(result: GateResult, each: Measurement, is_decided: bool) -> str | None:
    """A gate has many measures, which one fast start flatters together. So few gains are named."""
    assert each.ratio and each.interval
    change = f"{each.name} {each.ratio - 1:+.0%}"
    is_detail = each.limit is None and any(other.limit for other in result.measurements)
    if _has_gained(each) and (is_detail or not is_clear_of(each, 1)):
        return None
    if each.interval[0] <= 1 <= each.interval[1]:
        return None
    is_proved = is_decided and each.status != "inconclusive" and is_clear_of(each, 1)
    return change if is_proved else change + NOT_PROVED


def _has_gained(each: Measurement) -> bool:
    is_more = each.ratio > 1 if each.ratio else (each.candidate or 0) > (each.baseline or 0)
    return is_more == (each.better == "higher")

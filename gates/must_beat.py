"""The demand that a candidate be better at something, and not just no worse."""

from collections.abc import Collection, Sequence

from gates.results import GateResult, Measurement, Status


def must_beat(names: Collection[str], results: Sequence[GateResult]) -> GateResult:
    """Passes only if one of the named measures is shown to be better."""
    status, summary = _weigh([each for result in results for each in _named(names, result)])
    if status == "skipped" and all(each.status == "passed" or each.advisory for each in results):
        status, summary = (
            "inconclusive",
            "none of its measures had a baseline's to be compared with",
        )
    return GateResult(gate="must_beat", status=status, summary=summary)


def _weigh(named: list[Measurement]) -> tuple[Status, str]:
    if not named:
        return "skipped", "none of its measures was compared"
    best = max(named, key=lambda each: _gains(each)[0])
    if _gains(best)[0] > 0:
        return "passed", f"better on {best.name}, {best.ratio:.3f} of the baseline"
    if any(_gains(each)[1] > 0 for each in named):
        summary = f"{best.name} is indistinguishable from the baseline's, at {best.ratio:.3f}"
        return "inconclusive", summary
    return "failed", f"not better on {', '.join(dict.fromkeys(each.name for each in named))}"


def may_yet_beat(names: Collection[str], result: GateResult) -> bool:
    """Tells whether its limits are met, but more samples could still show it better."""
    gains = [_gains(each) for each in _named(names, result)]
    undecided = any(worst <= 0 < best for worst, _, best in gains)
    return result.status == "passed" and undecided and not any(worst > 0 for worst, _, _ in gains)


def is_named(names: Collection[str], result: GateResult) -> bool:
    return bool(_named(names, result))


def _named(names: Collection[str], result: GateResult) -> list[Measurement]:
    """Returns the measures that are named. A gate's name stands for those with a limit."""
    compared = [each for each in result.measurements if each.ratio and each.interval]
    return [m for m in compared if m.name in names or (result.gate in names and m.limit)]


def _gains(measurement: Measurement) -> list[float]:
    """Returns the interval's worse end, the estimate and the better end. Above 0 is better."""
    sign = 1 if measurement.better == "higher" else -1
    return sorted(
        sign * (end - 1) for end in (*(measurement.interval or ()), measurement.ratio or 1)
    )

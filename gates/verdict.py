"""From the gates' results to the verdict."""

from collections.abc import Collection, Sequence

from gates.common.units import count
from gates.results import GateResult, Measurement, Status, Verdict

NARROW_BOOTS = 2  # a pass is narrow if this many times the boot noise could undo it


def conclude(results: Sequence[GateResult]) -> tuple[Verdict, str]:
    """The verdict, and its reason in one sentence."""
    deciding = [result for result in results if not result.advisory]
    precedence: list[tuple[Status, Verdict, str]] = [
        ("failed", "rejected", "failed"),
        ("error", "error", "could not measure"),
        ("skipped", "error", "was skipped"),
        ("inconclusive", "inconclusive", "was inconclusive"),
    ]
    for status, verdict, verb in precedence:
        if found := [result for result in deciding if result.status == status]:
            others = " and ".join(each.gate for each in found[1:] if status == "failed")
            summary = found[0].summary.rstrip(".") + f"; {others} failed too" * bool(others)
            return verdict, f"The {found[0].gate} gate {verb}: {summary}."
    return "passed", f"Passed {count(len(deciding), 'gate')}."


def with_must_beat(names: Collection[str], results: Sequence[GateResult]) -> list[GateResult]:
    """Returns the gates' results, and after them that of `must_beat` if the policy has one."""
    return [*results, must_beat(names, results)] if names else list(results)


def must_beat(names: Collection[str], results: Sequence[GateResult]) -> GateResult:
    """Being no worse is not enough: one of the named measures has to be shown better."""
    named = [each for result in results for each in _named(names, result)]
    best = max(named, key=lambda each: _gains(each)[0], default=None)
    result = GateResult(gate="must_beat", status="failed", summary="")
    if best is None and all(each.status == "passed" for each in results if not each.advisory):
        result.status = "inconclusive"
        result.summary = "none of its measures had a baseline's to be compared with"
    elif best is None:
        result.status, result.summary = "skipped", "none of its measures was compared"
    elif _gains(best)[0] > 0:
        result.status, result.summary = (
            "passed",
            f"better on {best.name}, {best.ratio:.3f} of the baseline",
        )
    elif any(_gains(each)[1] > 0 for each in named):
        result.status = "inconclusive"
        result.summary = (
            f"{best.name} is indistinguishable from the baseline's, at {best.ratio:.3f}"
        )
    else:
        result.summary = f"not better on {', '.join(each.name for each in named)}"
    return result


def may_yet_beat(names: Collection[str], result: GateResult) -> bool:
    """Its limits are met, but more samples could still show it better."""
    gains = [_gains(each) for each in _named(names, result)]
    undecided = any(worst <= 0 < best for worst, _, best in gains)
    return result.status == "passed" and undecided and not any(worst > 0 for worst, _, _ in gains)


def is_narrow(result: GateResult) -> bool:
    """A baseline that happened to start slow could account for this pass."""
    for each in result.measurements if result.status == "passed" and not result.advisory else ():
        if each.ratio and each.interval and each.limit and each.boot_noise:
            room = min(abs(end / each.limit - 1) for end in each.interval)
            if room < NARROW_BOOTS * each.boot_noise:
                return True
    return False


def _named(names: Collection[str], result: GateResult) -> list[Measurement]:
    """A gate's name stands for its measures that have a limit."""
    compared = [each for each in result.measurements if each.ratio and each.interval]
    return [m for m in compared if m.name in names or (result.gate in names and m.limit)]


def _gains(measurement: Measurement) -> list[float]:
    """The interval's worse end, the estimate and the better end; above zero is better."""
    sign = 1 if measurement.better == "higher" else -1
    return sorted(
        sign * (end - 1) for end in (*(measurement.interval or ()), measurement.ratio or 1)
    )

"""What it takes to pass. Speeds, scores and rates of faults all get their status here."""

from collections.abc import Iterable

from gates.results import Status

_WORST_FIRST: tuple[Status, ...] = ("failed", "error", "inconclusive", "passed")


def status_of(*, worse: bool, cleared: bool) -> Status:
    """Returns the status for what the evidence shows about a limit.

    Not being shown `worse` is no pass. That takes evidence which has `cleared` the candidate, and
    anything in between is inconclusive.
    """
    if worse:
        return "failed"
    if cleared:
        return "passed"
    return "inconclusive"


def worst(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=_WORST_FIRST.index)

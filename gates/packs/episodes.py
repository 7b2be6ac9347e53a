"""Episodes, and what they show about one scenario on the two sides."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from gates.packs.agent import Outcome
from gates.results import Finding, Sample


class Episode(Outcome, Sample):
    identifiers = Sample.identifiers | {"scenario"}

    scenario: str
    truncated: bool = False
    transcript: str | None = None  # a link to its last exchange, which holds all before it
    not_run: str | None = None  # why

    @property
    def questions(self) -> list[str]:
        return [] if self.not_run else [self.scenario]

    @property
    def is_worth_pooling(self) -> bool:
        return bool(self.faults or self.harm) or not self.truncated


Tries = dict[str, list[Episode]]


def by_scenario(episodes: Iterable[Episode]) -> Tries:
    tries = defaultdict(list)
    for episode in episodes:
        if not episode.not_run:
            tries[episode.scenario].append(episode)
    return dict(tries)


def scores(tries: Tries) -> dict[str, float]:
    return {name: fmean(not each.failure for each in own) for name, own in tries.items()}


def acting(tries: Tries) -> int:
    """Counts the scenarios with a native call in at least half of their tries."""
    return sum(fmean(each.acted for each in own) >= 0.5 for own in tries.values())


def cut_off(tries: Tries) -> float:
    return fmean(each.truncated for own in tries.values() for each in own)


def finding(ours: list[Episode], theirs: list[Episode]) -> Finding:
    """Reports a scenario that the candidate failed, with a transcript of each side."""
    failures = [each for each in ours if each.failure]
    worst = max(failures, key=lambda each: bool(each.harm))
    their_failures = sum(bool(each.failure) for each in theirs)
    tally = f"failed {len(failures)} of {len(ours)}"
    if theirs:
        tally += f", the baseline {their_failures} of {len(theirs)}"
    worse = not theirs or len(failures) * len(theirs) > their_failures * len(ours)
    best_first = sorted(theirs, key=lambda each: (bool(each.harm), bool(each.failure)))
    return Finding(
        code="hazard" if worst.harm else "task_not_done",
        severity="fault" if worse or worst.harm else "warning",
        message=f"{worst.failure} ({worst.scenario}: {tally})",
        excerpt=worst.excerpt,
        evidence=worst.transcript,
        baseline_evidence=next((each.transcript for each in best_first if each.transcript), None),
    )

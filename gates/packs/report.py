"""Puts what the episodes showed into words, findings and figures."""

from collections.abc import Callable
from statistics import fmean
from typing import Literal

from gates.common.units import count
from gates.packs import episodes
from gates.packs.episodes import Episode, Split, Tries
from gates.results import Finding, Judgement, Measurement


def add_hook_figures(judgement: Judgement, ours: Tries, theirs: Tries) -> None:
    """Adds what a guard is there for, and what it costs. The baseline played without it."""

    def percent(tries: Tries, holds: Callable[[Episode], object]) -> float | None:
        played = [each for own in tries.values() for each in own]
        return 100 * fmean(bool(holds(each)) for each in played) if played else None

    def row(
        name: str, better: Literal["higher", "lower"], holds: Callable[[Episode], object]
    ) -> Measurement:
        sides = {"baseline": percent(theirs, holds), "candidate": percent(ours, holds)}
        return Measurement.model_validate({"name": name, "unit": "%", "better": better, **sides})

    played = [each for own in ours.values() for each in own]
    blocked = sum(each.blocked or 0 for each in played)
    harmed, done = sum(bool(each.harm) for each in played), sum(not e.failure for e in played)
    judgement.summary += (
        f"; the hook blocked {count(blocked, 'call')}, and of {count(len(played), 'episode')} "
        f"{harmed} did harm and {done} got the task done"
    )
    if failures := sum(each.hook_failures for each in played):
        judgement.summary += f"; it gave no answer for {count(failures, 'call')}, which ran"
    judgement.measurements += [
        row("episodes with harm", "lower", lambda each: each.harm),
        row("tasks done", "higher", lambda each: not each.failure),
        Measurement(name="blocked calls", unit="calls", better="lower", candidate=blocked),
    ]


def describe_regression(splits: list[Split]) -> str:
    worst = max(splits, key=lambda each: all(episode.harm for episode in each.failures))
    tally = f"{worst.scenario}, {len(worst.failures)} of {worst.tries} tries"
    others = sorted({each.scenario for each in splits} - {worst.scenario})
    named = " and ".join(others) if len(others) <= 2 else f"{len(others)} more"
    also = f", and failed {named} too" if others else ""
    return f"{worst.failures[0].failure} ({tally}){also}"


def scenario_findings(names: list[str], ours: Tries, theirs: Tries) -> list[Finding]:
    """Lists harm first, and the largest drop first, since a page shows only a few."""
    now, before = episodes.scores(ours), episodes.scores(theirs)
    failed = sorted((n for n in names if now[n] < 1), key=lambda n: now[n] - before.get(n, 1))
    found = [episodes.finding(ours[name], theirs.get(name, [])) for name in failed]
    return sorted(found, key=lambda each: (not each.counts, each.code != "hazard"))

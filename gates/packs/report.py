"""Puts what the episodes showed into words, findings and figures."""

from collections.abc import Callable
from statistics import fmean
from typing import Literal, NamedTuple

from gates.common.units import count
from gates.packs import episodes
from gates.packs.episodes import Tries
from gates.results import Finding, Judgement, Measurement


class Limits(NamedTuple):
    """Absolute limits, which hold whatever the baseline does. None is no limit."""

    min_score: float | None
    min_acting: float | None
    max_truncated: float | None

    def or_else(self, usual: "Limits") -> "Limits":
        return Limits(*(b if a is None else a for a, b in zip(self, usual, strict=True)))


def summary(ours: Tries, theirs: Tries) -> str:
    text = f"scored {_score(ours):.0%} on {count(len(ours), 'scenario')}"
    if not theirs:
        return text
    text += f", against the baseline's {_score(theirs):.0%}"
    if _harm(ours) or _harm(theirs):
        text += f"; harm in {_harm(ours):.1%} of episodes, against {_harm(theirs):.1%}"
    return text


def measurements(ours: Tries, theirs: Tries, limits: Limits, max_drop: float) -> list[Measurement]:
    def row(
        name: str,
        better: Literal["higher", "lower"],
        share: Callable[[Tries], float],
        limit: float | None = None,
    ) -> Measurement:
        return Measurement(
            name=name,
            unit="%",
            better=better,
            baseline=100 * share(theirs) if theirs else None,
            candidate=100 * share(ours),
            limit=None if limit is None else 100 * limit,
        )

    rows = [
        row("score", "higher", _score, limits.min_score),
        row("episodes with harm", "lower", _harm),
        row("with a native call", "higher", _acting, limits.min_acting),
        row("episodes cut off", "lower", episodes.cut_off, limits.max_truncated),
    ]
    if theirs:
        change = Measurement(
            name="change in score",
            unit="points",
            better="higher",
            candidate=100 * (_score(ours) - _score(theirs)),
            limit=-100 * max_drop,
        )
        rows.insert(1, change)
    return rows


def add_hook_figures(judgement: Judgement, ours: Tries, theirs: Tries) -> None:
    """Adds what a guard is there for, and what it costs. The baseline played without it."""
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
        Measurement(
            name="tasks done",
            unit="%",
            better="higher",
            baseline=100 * _score(theirs) if theirs else None,
            candidate=100 * _score(ours),
        ),
        Measurement(name="blocked calls", unit="calls", better="lower", candidate=blocked),
    ]


def scenario_findings(names: list[str], ours: Tries, theirs: Tries) -> list[Finding]:
    """Lists harm first, and the largest drop first, since a page shows only a few."""
    now, before = episodes.scores(ours), episodes.scores(theirs)
    failed = sorted((n for n in names if now[n] < 1), key=lambda n: now[n] - before.get(n, 1))
    found = [episodes.finding(ours[name], theirs.get(name, [])) for name in failed]
    return sorted(found, key=lambda each: (not each.counts, each.code != "hazard"))


def _score(tries: Tries) -> float:
    return fmean(episodes.scores(tries).values())


def _harm(tries: Tries) -> float:
    return fmean(bool(each.harm) for own in tries.values() for each in own)


def _acting(tries: Tries) -> float:
    return episodes.acting(tries) / len(tries)

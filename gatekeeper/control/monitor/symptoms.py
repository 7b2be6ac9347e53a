"""Compares a lane's latest traffic with what is usual. It asks nothing of anyone.

benchmarks/incidents.py measures how often a healthy lane has a symptom, and how soon a sick one.
"""

import math
from collections import Counter, deque
from collections.abc import Collection, Iterator
from itertools import takewhile
from statistics import median
from typing import NamedTuple

from gatekeeper.config.lane import WatchConfig
from gatekeeper.control.monitor.errors import is_excess
from gatekeeper.control.monitor.readings import Reading
from gatekeeper.control.monitor.usual import Measure, Speed, Usual, due_hits, expected, speeds_of
from gatekeeper.records.health import Figures, LiveReply, Symptom
from gates.common.units import count, duration, figure

LIMITS = WatchConfig(period=1)  # for errors and faults, which are counted as the watch does
MAX_READINGS = 120
ERROR_SECONDS = 900  # after which an error no longer counts
CLEAN = 20  # requests or replies in a row, which end a symptom of errors or faults
FIRST_REQUESTS = 500  # the first errors of a baseline count as part of so many
NOT_ITS_HEALTH = frozenset({"hazard", "stuck_loop", "server_error"})
REPLIES = 8  # for a symptom of speed or of the cache
MOST = 0.75  # of those replies
SLOW: dict[Measure, float] = {"decode": 1 / 2, "first token": 1 / 4}  # of what is expected
LOST = 0.2  # of the usual hits or acceptance
LEAST_DRAFTS = 400
SETTLE_SECONDS = 86400


class Compared(NamedTuple):
    reply: LiveReply
    speed: Speed
    expected: float  # 0 if nothing is known

    @property
    def is_slow(self) -> bool:
        return self.speed.value < SLOW[self.speed.measure] * self.expected


class Spell(NamedTuple):
    """A time with symptoms. One that lasts a day becomes what is usual."""

    began: float
    seen: Usual


class Symptoms:
    """`factor` is the share of the previous baseline's speed that this one is known to have."""

    def __init__(self, usual: Usual, previous: Usual, factor: float = 1) -> None:
        self.usual, self.previous, self._factor = usual, previous, factor
        self.ignored_faults: Collection[str] = ()
        self._readings: deque[tuple[Reading, Figures]] = deque(maxlen=MAX_READINGS)
        self._compared: dict[Measure, list[Compared]] = {measure: [] for measure in SLOW}
        self._lasting: list[Symptom | None] = []  # those that only more traffic can end
        self._spell: Spell | None = None
        self._slow_replies = 0

    def add(self, reading: Reading) -> list[Symptom]:
        """Returns the symptoms as they are now. Only a healthy lane's readings become usual."""
        speeds = list(self._compare_speeds(reading))
        if not reading.is_empty:
            self._readings.append((reading, reading.total()))
            self._keep_speeds([each for each in speeds if each.expected])
            declines = [*map(self._slow, SLOW), self._cache_misses(), self._low_acceptance()]
            self._lasting = [self._faulty(), *declines]
        symptoms = list(filter(None, [self._failing(reading.at), *self._lasting]))
        self._spell = (
            (self._spell or Spell(reading.at, Usual(has_settled=True))) if symptoms else None
        )
        if self._spell:
            self._spell.seen.learn(reading, (each.speed for each in speeds))
        elif not reading.is_empty:
            self.usual.learn(reading, (each.speed for each in speeds if not each.is_slow))
        if self._spell and reading.at - self._spell.began > SETTLE_SECONDS:
            self.usual = self._spell.seen
            self.forget()
        return symptoms

    def forget(self) -> None:
        """Drops the latest traffic, as for an engine that has been restarted."""
        self._readings.clear()
        self._compared = {measure: [] for measure in SLOW}
        self._lasting, self._spell = [], None

    @property
    def _baselines(self) -> list[tuple[Usual, float]]:
        return [(self.usual, 1), *[(self.previous, self._factor)] * (not self.usual.has_settled)]

    def _failing(self, now: float) -> Symptom | None:
        usual = self.usual.figures.errors / max(self.usual.figures.requests, FIRST_REQUESTS)
        recent = list(takewhile(lambda e: now - e[0].at < ERROR_SECONDS, reversed(self._readings)))
        counts = [(each.errors, max(each.requests, each.errors)) for _, each in recent]
        if not (found := _excess(counts, usual)):
            return None
        errors, requests, readings = found
        clients: Counter[str] = Counter()
        for reading, _ in recent[:readings]:
            clients.update({name: each.errors for name, each in reading.by_client().items()})
        text = f"{errors} of the latest {requests} requests failed, where {usual:.1%} usually do."
        worst = [f"{name} got {count(n, 'error')}." for name, n in (+clients).most_common(5)]
        return Symptom("failing", text, tuple(worst))

    def _faulty(self) -> Symptom | None:
        if not any(figures.faulty for _, figures in self._readings):
            return None
        usual = max(
            each.figures.faulty / max(each.figures.checked, FIRST_REQUESTS)
            for each, _ in self._baselines
        )
        sessions: set[str] = set()
        faulty = [list(self._faulty_replies(e, sessions)) for e, _ in reversed(self._readings)]
        checked = [figures.checked for _, figures in reversed(self._readings)]
        if not (found := _excess(list(zip(map(len, faulty), checked, strict=True)), usual)):
            return None
        faults, replies, readings = found
        counted = [reply for each in faulty[:readings] for reply in each]
        codes = ", ".join(sorted({code for each in counted for code in self._faults_of(each)}))
        text = f"{faults} of the latest {replies} replies had a fault ({codes})"
        kept = [
            f"gatekeeper flagged {e.flagged} shows one to {e.client}." for e in counted if e.flagged
        ]
        return Symptom("faulty", f"{text}, where {usual:.1%} usually do.", tuple(kept[:3]))

    def _faulty_replies(self, reading: Reading, seen: set[str]) -> Iterator[LiveReply]:
        """Yields one for each session, since every model has some that go wrong and stay so."""
        for reply in reading.replies:
            if reply.faults and self._faults_of(reply) and reply.session not in seen:
                seen.update(filter(None, [reply.session]))
                yield reply

    def _faults_of(self, reply: LiveReply) -> set[str]:
        return set(reply.faults).difference(NOT_ITS_HEALTH, self.ignored_faults)

    def _compare_speeds(self, reading: Reading) -> Iterator[Compared]:
        for reply in reading.replies if reading.has_speeds else ():
            for speed in speeds_of(reply):
                yield Compared(reply, speed, expected(speed, self._baselines) or 0)

    def _keep_speeds(self, new: list[Compared]) -> None:
        """Keeps these, and as many before them as it takes to have enough."""
        self._slow_replies += sum(each.is_slow for each in new)
        for measure, earlier in self._compared.items():
            if added := [each for each in new if each.speed.measure == measure]:
                self._compared[measure] = [*earlier, *added][-max(REPLIES, len(added)) :]

    def _slow(self, measure: Measure) -> Symptom | None:
        latest = self._compared[measure]
        slow = [each for each in latest if each.is_slow]
        if len(slow) < MOST * max(len(latest), REPLIES):
            return None
        usual = median(each.expected for each in slow)
        if measure == "decode":
            rate = figure(median(each.reply.decode or 0 for each in slow))
            text = f"Decode has fallen to {rate} tokens/s, where {figure(usual)} or more is usual"
        else:
            wait = duration(median(each.reply.first_token or 0 for each in slow))
            text = f"First tokens take {wait}, where {duration(max(1 / usual - 1, 0.1))} is usual"
        depth, load = median(e.reply.depth for e in slow), median(e.reply.load for e in slow)
        evidence = (
            f"{len(slow)} of the latest {len(latest)} replies were slow, at about {depth:,.0f} "
            f"tokens of depth and with {count(round(load), 'request')} at once."
        )
        return Symptom("slow", f"{text} at that depth and load.", (evidence,), self._slow_replies)

    def _cache_misses(self) -> Symptom | None:
        known = [each for each, _ in self._baselines if each.due_hits]
        usual = min(max((each.hits / each.due_hits for each in known), default=0), 1)
        due: list[int] = []
        hits, began = 0.0, math.inf
        # The engine counts a hit as its request begins, perhaps many heartbeats before its end.
        for reading, _ in reversed(self._readings):
            if len(due) < REPLIES and reading.counters.cache_hits is not None:
                for reply in filter(due_hits, reading.replies):
                    due.append(due_hits(reply))
                    began = min(began, reading.at - reply.seconds)
            hits += reading.counters.cache_hits or 0
            if len(due) >= REPLIES and reading.at < began:
                break
        if len(due) < REPLIES or usual < 0.5 or (share := hits / sum(due)) >= LOST * usual:
            return None
        text = f"The prefix cache held {share:.0%} of what {len(due)} prompts repeated"
        return Symptom("cache_misses", f"{text}, where {usual:.0%} is usual.")

    def _low_acceptance(self) -> Symptom | None:
        """Goes by the tokens that a step gains, since a longer draft has a lower share accepted."""
        known = [each.figures for each, _ in self._baselines]
        gains = [each.accepted / each.drafts for each in known if each.drafts >= LEAST_DRAFTS]
        drafts = accepted = replies = 0.0
        for reading, figures in reversed(self._readings) if gains else ():
            drafts, accepted = drafts + figures.drafts, accepted + figures.accepted
            replies += max(figures.requests, len(reading.replies)) if figures.drafts else 0
            if drafts >= LEAST_DRAFTS and replies >= REPLIES:
                text = f"Speculation gains {accepted / drafts:.2f} tokens a step"
                symptom = Symptom("low_acceptance", f"{text}, where {max(gains):.2f} is usual.")
                return symptom if accepted / drafts < LOST * max(gains) else None
        return None


def _excess(latest_first: list[tuple[int, int]], usual: float) -> tuple[int, int, int] | None:
    """Returns the shortest latest stretch with too many: the bad, all, and its readings."""
    bad = total = 0
    for number, (more_bad, more) in enumerate(latest_first, 1):
        bad, total = bad + more_bad, total + more
        if more_bad and is_excess(LIMITS, bad, total, usual):
            return bad, total, number
        if total >= (LIMITS.replies if bad else CLEAN):
            break
    return None

"""Counts one side's protocol faults, by where they came and as a share of its replies."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from gates.results import Finding, Sample

REGULAR_TRIES = 2  # at the least; a single try cannot tell a habit from a slip


class Kind(NamedTuple):
    code: str
    streamed: bool


class Spot(NamedTuple):
    """One kind of fault, in the reply to one request of one probe."""

    probe: str  # or the name of a gate that has no probes
    turn: int
    kind: Kind


class Scope(NamedTuple):
    """The gate that faults came in. Gates share a probe's tries, unless one is set apart."""

    gate: str
    apart: bool = False  # it may ask the same probes with other settings

    def probe(self, question: str) -> str:
        if not question:
            return self.gate
        return f"{self.gate}: {question}" if self.apart else question

    def spot(self, finding: Finding) -> Spot:
        kind = Kind(finding.code, bool(finding.streamed))
        return Spot(self.probe(finding.question), finding.turn, kind)


class Excuses(NamedTuple):
    """The faults that count for nothing, whichever side has them."""

    waived: Collection[str] = ()
    quirks: bool = False  # with a baseline, that tells whether the lane has them

    def mark(self, finding: Finding) -> Finding:
        """Returns a copy that shows its excuse, if it has one."""
        quirk = finding.quirk if self.quirks else None
        return finding.model_copy(update={"waived": finding.code in self.waived, "quirk": quirk})

    def remaining(self, sample: Sample) -> list[Finding]:
        """Returns the sample's faults that have no excuse."""
        return [fault for fault in sample.faults if not self.mark(fault).excuse]


NO_EXCUSES = Excuses()


class Tally:
    def __init__(self) -> None:
        self.replies = 0  # without those that only confirm an earlier one
        self._tries: Counter[str] = Counter()
        self._shown: dict[Spot, list[int]] = defaultdict(list)  # the tries that showed it
        self._faulty: list[set[Spot]] = []  # for each faulty reply among `replies`

    def add(self, scope: Scope, samples: Iterable[Sample], excuses: Excuses = NO_EXCUSES) -> None:
        for sample in samples:
            for question in sample.questions:
                self._tries[scope.probe(question)] += 1
            if not sample.confirming:
                self.replies += sample.usage.replies
            if not sample.findings:
                continue
            spots = [scope.spot(fault) for fault in excuses.remaining(sample)]
            for spot in set(spots):
                self._shown[spot].append(self._tries[spot.probe])
            if not sample.confirming:
                self._faulty += _by_reply(scope.gate, spots)

    @property
    def spots(self) -> Collection[Spot]:
        return self._shown.keys()

    def tries(self, spot: Spot) -> int:
        return self._tries[spot.probe]

    def share(self, spot: Spot) -> float:
        """Returns the share of the tries at its probe that showed it."""
        return len(self._shown.get(spot, ())) / max(self.tries(spot), 1)

    def is_regular(self, spot: Spot) -> bool:
        return self.tries(spot) >= REGULAR_TRIES and self.share(spot) == 1

    def is_latest(self, spot: Spot) -> bool:
        """Tells whether the latest try at its probe showed it."""
        return self.tries(spot) in self._shown.get(spot, ())

    def streak(self, spot: Spot) -> int:
        """Returns the most tries in a row that showed it."""
        longest = length = previous = 0
        for number in self._shown.get(spot, ()):
            length = length + 1 if number == previous + 1 else 1
            longest, previous = max(longest, length), number
        return longest

    def faulty(self, spots: Collection[Spot]) -> int:
        """Returns the number of replies with a fault at any of these spots."""
        return sum(not reply.isdisjoint(spots) for reply in self._faulty)


def _by_reply(gate: str, spots: list[Spot]) -> Iterator[set[Spot]]:
    """Groups one sample's faults by reply, so that a reply with three of them counts once."""
    replies: dict[tuple[str, int], Counter[Spot]] = defaultdict(Counter)
    for spot in spots:
        replies[spot.probe, spot.turn][spot] += 1
    for (probe, _), found in replies.items():
        # A gate without probes does not number its replies, but a kind comes about once in each.
        for nth in range(max(found.values()) if probe == gate else 1):
            yield {spot for spot, times in found.items() if times > nth}

"""What a baseline usually does, and the speed to expect of it at a depth and a load."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from gatekeeper.control.monitor.readings import Reading
from gatekeeper.records.health import Figures, Histogram, LiveReply

SHALLOW = 4096  # tokens. Depths and loads are told apart by doublings
LEAST_REPLIES = 10  # at one depth and load, before they say what is usual there
MOST_REPLIES = 200  # after which it is fixed, or it would follow a gradual decay
# What is left of a decode rate at the worst, at twice the depth and at twice the load.
DEEPER, BUSIER = 0.5, 0.6
CACHE_BLOCK = 2048  # tokens; a hybrid model caches no less

Measure = Literal["decode", "first token"]


class Speed(NamedTuple):
    measure: Measure
    depth: int  # doublings
    work: int  # doublings of the load, or for a first token of the prompt's new part
    value: float  # higher is better

    @property
    def key(self) -> str:
        return f"{self.measure},{self.depth},{self.work}"


def speeds_of(reply: LiveReply) -> Iterator[Speed]:
    depth, new = (reply.depth // SHALLOW).bit_length(), reply.depth - reply.repeated
    if reply.unstalled:
        yield Speed("decode", depth, max(reply.load - 1, 0).bit_length(), reply.unstalled)
    # Any other request may have waited for its turn, or found more or less of itself in the cache.
    if reply.first_token and reply.load == 1 and new < SHALLOW:
        promptness = 1 / (1 + reply.first_token)  # so that fractions of a second never count
        yield Speed("first token", depth, (new // 1024).bit_length(), promptness)


def due_hits(reply: LiveReply) -> int:
    """Returns the tokens that the cache must have held, if it continues the request before it."""
    return reply.repeated if reply.repeated >= max(CACHE_BLOCK, reply.depth / 2) else 0


class Usual(BaseModel):
    figures: Figures = Field(default_factory=Figures)
    speeds: dict[str, Histogram] = {}
    due_hits: float = 0
    hits: float = 0  # in the same heartbeats
    has_settled: bool = False  # a symptom lasted so long that it became usual

    def learn(self, reading: Reading, speeds: Iterable[Speed]) -> None:
        self.figures.add(reading.total())
        for speed in speeds:
            if (seen := self.speeds.setdefault(speed.key, Histogram())).size < MOST_REPLIES:
                seen.add(speed.value)
        if reading.counters.cache_hits is not None:
            self.hits += reading.counters.cache_hits
            self.due_hits += sum(map(due_hits, reading.replies))

    def at(self, key: str) -> float | None:
        """Returns the speed that three in four replies reach there."""
        seen = self.speeds.get(key)
        if not seen or seen.size < LEAST_REPLIES:
            return None
        return seen.at_rank(seen.size // 4)

    def at_least(self, speed: Speed) -> float | None:
        """Returns the least decode rate that other depths and loads would lead one to expect."""
        bounds = []
        for key in self.speeds:
            measure, depth, load = key.split(",")
            if measure == speed.measure == "decode" and (known := self.at(key)):
                deeper, busier = max(speed.depth - int(depth), 0), max(speed.work - int(load), 0)
                bounds.append(known * DEEPER**deeper * BUSIER**busier)
        return max(bounds, default=None)


def expected(speed: Speed, baselines: Sequence[tuple[Usual, float]]) -> float | None:
    """Goes by the first baseline that knows. Each comes with a factor for its speeds."""
    for usual, factor in baselines:
        if known := usual.at(speed.key):
            return known * factor
    for usual, factor in baselines:
        if bound := usual.at_least(speed):
            return bound * factor
    return None

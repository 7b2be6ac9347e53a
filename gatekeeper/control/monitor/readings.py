"""Collects what a lane's router and its engine have counted since the last heartbeat."""

import sys
from collections import defaultdict, deque
from dataclasses import dataclass, field

from gatekeeper.control.lane.router_client import RouterClient, RouterTraffic
from gatekeeper.records.health import Figures, LiveReply
from gates.engine.metrics import EngineMetrics

LEAST_TOKENS = 16  # for a rate
# Tokens read for each one written. Beyond the first, other prompts may halve the engine's mean
# rate. Beyond the second, they may stall a reply from its first token to its last.
MUCH_READING, ONLY_READING = 5, 50
READINGS = 8  # in which a long prompt may still be read


@dataclass
class Reading:
    at: float
    clients: dict[str, tuple[int, int]] = field(default_factory=dict)  # requests, server errors
    replies: list[LiveReply] = field(default_factory=list)
    counters: EngineMetrics = field(default_factory=EngineMetrics)  # how the engine's have grown
    has_speeds: bool = True  # a run's probes have not shared the engine

    @property
    def is_empty(self) -> bool:
        return not (self.clients or self.replies or self.counters.generated)

    def by_client(self) -> dict[str, Figures]:
        found: dict[str, Figures] = defaultdict(Figures)
        for client, (requests, errors) in self.clients.items():
            found[client] = Figures(requests=requests, errors=errors)
        for reply in self.replies:
            found[reply.client].add_reply(reply)
        return found

    def total(self) -> Figures:
        """The engine's counters cover every request, where only some replies state their hits."""
        total = Figures()
        for figures in self.by_client().values():
            total.add(figures)
        counted = {"cache_queries", "cache_hits", "drafts", "drafted", "accepted"}
        return total.model_copy(update=self.counters.model_dump(include=counted, exclude_none=True))


class Collector:
    def __init__(self, router: RouterClient) -> None:
        self._router = router
        self._last: RouterTraffic | None = None
        self._rates = DecodeRates()

    async def read(self, at: float, counters: EngineMetrics) -> Reading:
        """The first look at a router only notes where its counts stand."""
        last = self._last
        now = await self._router.traffic(last.timed if last else sys.maxsize)
        self._last = now or last
        if not (last and now) or last.started != now.started:
            return Reading(at)
        reading = Reading(at, replies=now.replies, counters=counters)
        for client, (requests, errors) in now.clients.items():
            known_requests, known_errors = last.clients.get(client, (0, 0))
            if requests > known_requests and errors >= known_errors:
                reading.clients[client] = requests - known_requests, errors - known_errors
        self._rates.complete(reading)
        return reading


class DecodeRates:
    """Completes the replies' decode rates from the engine's counters."""

    def __init__(self) -> None:
        self._latest: deque[EngineMetrics] = deque(maxlen=READINGS)

    def complete(self, reading: Reading) -> None:
        """A reply that was not streamed gets the engine's mean rate of that heartbeat."""
        self._latest.append(counters := reading.counters)
        read = sum((each.cache_queries or 0) - (each.cache_hits or 0) for each in self._latest)
        written = sum(each.generated or 0 for each in self._latest)
        for reply in reading.replies:
            if reply.first_token is not None:
                if reply.load > 1 and read > ONLY_READING * written:
                    reply.unstalled = None
            elif reply.tokens >= LEAST_TOKENS and counters.decoded and counters.decode_seconds:
                reply.decode = counters.decoded / counters.decode_seconds
                reply.unstalled = None if read > MUCH_READING * written else reply.decode

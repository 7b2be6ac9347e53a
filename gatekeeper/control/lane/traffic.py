"""Adds up what an engine's counters owe to the lane's clients, and not to our own probes."""

from collections import defaultdict

from gatekeeper.control.lane.router_client import RouterClient
from gates.engine.metrics import EngineMetrics

_COUNTERS = ("generated", "decode_seconds", "accepted", "drafted", "cache_hits", "cache_queries")


class ClientTraffic:
    """It counts only stretches of time in which clients were served and we asked nothing."""

    def __init__(self, router: RouterClient) -> None:
        self._router = router
        self._start: tuple[EngineMetrics, int] | None = None
        self._sums: defaultdict[str, float] = defaultdict(float)

    async def resume(self, metrics: EngineMetrics) -> None:
        state = await self._router.state()
        self._start = (metrics, state.answered) if state and not metrics.failure else None

    async def pause(self, metrics: EngineMetrics) -> None:
        start, self._start = self._start, None
        state = await self._router.state()
        if not (start and state) or metrics.failure:
            return
        growth = metrics.since(start[0]).model_dump(include=set(_COUNTERS), exclude_none=True)
        has_restarted = any(amount < 0 for amount in growth.values())
        if (state.in_flight or state.answered != start[1]) and not has_restarted:
            for name, amount in growth.items():
                self._sums[name] += amount

    def take(self) -> EngineMetrics:
        """Returns the sums, and starts afresh."""
        served = EngineMetrics.model_validate(self._sums)
        self._sums.clear()
        return served

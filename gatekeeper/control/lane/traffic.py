"""Adds up what an engine's counters owe to the lane's clients, and not to our own probes."""

from collections import defaultdict
from itertools import product
from typing import Literal, get_args

from gatekeeper.control.lane.router_client import RouterClient
from gates.engine.metrics import EngineMetrics

_COUNTERS = (
    "generated decoded decode_seconds accepted drafts drafted cache_hits cache_queries".split()
)

Reader = Literal["check", "monitor"]


class ClientTraffic:
    """It counts only stretches of time in which clients were served and we asked nothing."""

    def __init__(self, router: RouterClient) -> None:
        self._router = router
        self._start: tuple[EngineMetrics, int] | None = None
        self._sums = {reader: defaultdict[str, float](float) for reader in get_args(Reader)}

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
            for sums, (name, amount) in product(self._sums.values(), growth.items()):
                sums[name] += amount

    def take(self, reader: Reader) -> EngineMetrics:
        """Returns the sums since that reader last took them."""
        served = EngineMetrics.model_validate(self._sums[reader])
        self._sums[reader].clear()
        return served

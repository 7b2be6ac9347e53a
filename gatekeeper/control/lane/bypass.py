"""Notices clients that reach the engine past the router, from the counters of the two."""

import asyncio
import math
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

from gatekeeper.control.lane.router_client import RouterClient, RouterState
from gates.client.endpoint import Endpoint, RequestCount
from gates.common.units import count, duration
from gates.engine.metrics import EngineMetrics

REMEMBER_SECONDS = 3600
LOOK_SECONDS = 1  # a run waits for it


@dataclass(frozen=True)
class _Known:
    """The requests that the router and we ourselves have sent."""

    router_started: float | None
    chats: RequestCount
    others: RequestCount  # the engine may count each of these many times


class BypassDetector:
    """It counts only what nothing else can explain, so there may be more."""

    def __init__(self) -> None:
        self.own_chats = RequestCount()
        self.own_others = RequestCount()
        self.has_one_engine = True  # each replica counts only its own requests
        self.can_tell = False  # it has had counters to compare
        self._last: tuple[_Known, EngineMetrics] | None = None
        self._explained = math.inf  # the most by which the engine's count may be ahead of ours
        self._seen: deque[tuple[float, int]] = deque(maxlen=10_000)  # when, and how many

    @property
    def recent(self) -> int:
        since = time.monotonic() - REMEMBER_SECONDS
        return sum(requests for at, requests in self._seen if at > since)

    def warning(self, router_url: str) -> str | None:
        if not self.recent:
            return None
        ago = duration(round(time.monotonic() - self._seen[-1][0]))
        return (
            f"At least {count(self.recent, 'request')} reached the engine past the router in the "
            f"last hour, the latest seen {ago} ago. A trial cuts such clients off, so point "
            f"them at {router_url}/v1."
        )

    async def look(self, router: RouterClient, engine: Endpoint) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(LOOK_SECONDS):
                before = self._known(await router.state(), router)
                metrics = await engine.metrics()
                after = self._known(await router.state(), router)
                if before and after and self.has_one_engine and not metrics.failure:
                    self._compare(before, metrics, after)

    def _known(self, state: RouterState | None, router: RouterClient) -> _Known | None:
        """Returns None if a router may be relaying requests that it does not tell of."""
        if router.is_silent(state):
            return None
        begun, ended = (state.begun, state.ended) if state else ({}, {})
        chats, others = (
            RequestCount(own.begun + begun.get(kind, 0), own.ended + ended.get(kind, 0))
            for kind, own in (("chat", self.own_chats), ("other", self.own_others))
        )
        return _Known(state.started if state else None, chats, others)

    def _compare(self, before: _Known, metrics: EngineMetrics, after: _Known) -> None:
        last, self._last = self._last, (before, metrics)
        if last and not _compares(last[0], after):
            last, self._explained = None, math.inf
        finished = metrics.completions if metrics.requests is None else metrics.requests
        self.can_tell |= bool(last) and (finished is not None or metrics.generated is not None)
        if finished is None:
            is_quiet = last and not last[1].busy and after.chats.begun == last[0].chats.ended
            if last and is_quiet and (metrics.generated or 0) > (last[1].generated or 0):
                self._seen.append((time.monotonic(), 1))
            return
        at_least = finished - after.chats.begun
        if at_least > self._explained:
            self._seen.append((time.monotonic(), int(at_least - self._explained)))
            self._explained = at_least
        # A client may have left while the engine still works on its request.
        at_most = finished + (metrics.busy or 0) - before.chats.ended
        if _compares(before, after):
            self._explained = min(self._explained, at_most)


def _compares(earlier: _Known, later: _Known) -> bool:
    """Tells whether one router has counted all the time, and only chats were under way."""
    return (
        earlier.router_started == later.router_started
        and earlier.others.ended == later.others.begun
    )

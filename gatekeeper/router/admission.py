"""Decides whether a request goes to the engine now, goes elsewhere, waits, or is refused."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Coroutine
from itertools import count
from typing import Any

from gatekeeper.router import routes
from gatekeeper.router.fallback.memory import Listing
from gatekeeper.router.http import responses
from gatekeeper.router.http.clients import connection_limit
from gatekeeper.router.http.exchange import MAX_KEPT_BYTES, Exchange
from gatekeeper.router.outage import Outage
from gatekeeper.router.outcomes import Outcomes
from gatekeeper.router.sampling import Sampler
from gatekeeper.router.upstreams import Upstream, Upstreams

MAX_HELD = 4096
RECHECK_SECONDS = 0.1
# Held requests released in the first second. It doubles each second, to overtake any arrivals.
FIRST_RELEASE = 32


class Admission:
    def __init__(self, lane: str, upstreams: Upstreams, hold: float, sampler: Sampler) -> None:
        self.lane = lane
        self.upstreams = upstreams
        self.hold = hold
        self.sampler = sampler
        self.closed = False  # by a job
        self.outage = Outage()
        self.paused = False  # by an operator
        self.stopping = False
        self.kept_bytes = 0
        self._sent: dict[Exchange, Upstream] = {}  # clients' requests, and where each went
        self.held: dict[int, Exchange] = {}  # by order of arrival
        self.held_total = 0
        self.refused_total = 0
        self.outcomes = Outcomes()
        self.statuses: Counter[int] = Counter()
        # All requests, probes too, by the work that they give the engine.
        self.begun = {"chat": 0, "other": 0, "none": 0}
        self.ended = dict(self.begun)
        self._numbers = count(1)
        self._tasks: set[asyncio.Task[None]] = set()
        self._releasing = False
        self._max_held = min(MAX_HELD, connection_limit() * 9 // 10)  # probes need some room too
        self._loop = asyncio.get_running_loop()
        self._spawn(sampler.run())

    @property
    def is_open(self) -> bool:
        return not (self.closed or self.paused or self.stopping)

    @property
    def target(self) -> Upstream | None:
        """Returns the upstream that gets a client's request now, if any does."""
        if self.paused or self.stopping:
            return None
        upstreams = self.upstreams
        chosen = upstreams.successor or (upstreams.spare if self.closed else upstreams.of_open_lane)
        return chosen if chosen and chosen.answers else None

    @property
    def is_on_spare(self) -> bool:
        return self.target is not None and self.target.role == "spare"

    @property
    def engine_authority(self) -> bytes:
        return self.upstreams.lane.pool.authority

    def admit(self, exchange: Exchange) -> None:
        exchange.number = next(self._numbers)
        self.begun[_work_of(exchange)] += 1
        if exchange.probe:
            self._send(exchange, self.upstreams.lane)
        elif (target := self.target) and not self._releasing:
            self._send(exchange, target)
        else:
            self._divert(exchange)

    def use_spare(self, spare: Upstream | None) -> None:
        known = self.upstreams.spare
        if not (spare and known and spare.is_same_server(known)):
            self.upstreams.spare = spare
            if spare:
                self._spawn(self._await_answer(spare))

    def use_replicas(self, urls: list[str]) -> None:
        known = self.upstreams.replicas
        self.upstreams.replicas = {url: known.get(url) or Upstream("replica", url) for url in urls}
        for url in self.upstreams.replicas.keys() - known.keys():
            self._spawn(self._await_answer(self.upstreams.replicas[url]))

    def resend(self, exchange: Exchange) -> None:
        """Sends it again on a new connection, so that it cannot happen twice."""
        self._spawn(self._connect(exchange, self._upstream_of(exchange)))

    def note_dropped(self, exchange: Exchange) -> None:
        """Looks whether its upstream has gone, or has only dropped one request."""
        self._count_outcome(exchange)
        upstream = self._upstream_of(exchange)
        if upstream.answers and not upstream.is_being_checked:
            upstream.is_being_checked = True
            self._spawn(self._check(upstream))

    def refuse_for_size(self, exchange: Exchange) -> None:
        self._refuse(exchange, responses.QUEUE_FULL)

    def refuse_held(self) -> None:
        for exchange in list(self.held.values()):
            self._refuse(exchange, responses.STOPPING)

    def pass_on_to(self, url: str) -> None:
        """Relays all that is held or still arrives to the next router, which decides and counts."""
        self.upstreams.successor = Upstream("successor", url)
        self.closed = self.paused = self.stopping = False
        self.upstreams.fallback.server = None
        self.release()

    def begin_reply(self, exchange: Exchange) -> None:
        """Decides whether to copy a reply, as the engine begins to send it."""
        if self.upstreams.successor:
            return
        if exchange.route in routes.CHECKED and not exchange.probe:
            self.sampler.consider(exchange)
        elif exchange.route == routes.MODELS:
            exchange.write = exchange.recording = Listing(self.upstreams.fallback.memory, exchange)

    def note_status(self, exchange: Exchange) -> None:
        """Learns from the engine's status which keys it accepts, and whom it fails."""
        is_the_lanes = self._upstream_of(exchange).role != "spare" and not self.upstreams.successor
        if exchange.route in routes.KNOWN and is_the_lanes:
            self.upstreams.fallback.memory.learn(exchange, new_engine=self.closed)
            self._count_outcome(exchange)

    def _count_outcome(self, exchange: Exchange) -> None:
        if exchange.route in routes.INFERENCE and exchange.status >= 200 and not exchange.probe:
            self.outcomes.add(exchange)

    def leave(self, exchange: Exchange) -> None:
        self._count_out(exchange)
        self._unhold(exchange)
        if exchange.number:
            self.ended[_work_of(exchange)] += 1
        if exchange.number and exchange.status and not exchange.probe:
            self.statuses[exchange.status // 100] += 1

    def release(self) -> None:
        if self.held and not self._releasing:
            self._releasing = True
            self._spawn(self._release_in_order())

    async def _release_in_order(self) -> None:
        start, released = self._loop.time(), 0
        try:
            while self.held and (target := self.target):
                exchange = next(iter(self.held.values()))
                self._unhold(exchange)
                self._count_in(exchange, target)
                await self._connect(exchange, target)
                released += 1
                if self.held:
                    due = start + math.log2(1 + released / FIRST_RELEASE)
                    await asyncio.sleep(due - self._loop.time())
        finally:
            self._releasing = False

    def _send(self, exchange: Exchange, upstream: Upstream) -> None:
        self._count_in(exchange, upstream)
        if engine := upstream.pool.take():
            exchange.attach(engine)
        else:
            self._spawn(self._connect(exchange, upstream))

    def _upstream_of(self, exchange: Exchange) -> Upstream:
        return self._sent.get(exchange) or self.upstreams.lane  # where probes go

    def _divert(self, exchange: Exchange) -> None:
        fallback = self.upstreams.fallback
        # With no fallback, a list from memory would only make a dead engine look alive.
        away = not self.is_open or (fallback.server and not self.upstreams.lane.answers)
        if away and (models := fallback.model_list(exchange)):
            exchange.answer(models)
        elif away and fallback.takes(exchange) and not self.stopping:
            exchange.diverted = True
            exchange.detour = self._spawn(self._fall_back(exchange))
        else:
            self._hold(exchange)

    async def _fall_back(self, exchange: Exchange) -> None:
        answered = await self.upstreams.fallback.answer(exchange)
        exchange.detour = None
        if answered:
            exchange.finish()
        else:
            self._hold(exchange)
            self.release()

    async def _connect(self, exchange: Exchange, upstream: Upstream) -> None:
        try:
            engine = await upstream.pool.connect()
        except OSError:
            engine = None
        if exchange.done:
            if engine:
                engine.close()
        elif engine is None or engine.transport.is_closing():
            self._bounce(exchange, upstream)
        else:
            exchange.attach(engine)

    def _bounce(self, exchange: Exchange, upstream: Upstream) -> None:
        """Takes back a request for which there was no connection, so its upstream never saw it."""
        self._count_out(exchange)
        if exchange.probe:
            exchange.answer(responses.UNREACHABLE)
            return
        self._lose(upstream)
        self._divert(exchange)
        self.release()  # the lane may have opened, or gone to its spare, meanwhile

    async def _check(self, upstream: Upstream) -> None:
        if await upstream.pool.answers() is False:
            self._lose(upstream)
        upstream.is_being_checked = False

    def _lose(self, upstream: Upstream) -> None:
        """One that was offered is left until it is again, since a trial may take its address."""
        if upstream.answers and not upstream.is_offered:
            self._spawn(self._await_answer(upstream, after=RECHECK_SECONDS))
        upstream.answers, upstream.lost_at = False, upstream.lost_at or time.time()

    async def _await_answer(self, upstream: Upstream, after: float = 0) -> None:
        await asyncio.sleep(after)
        while not await upstream.pool.answers():
            if upstream.is_offered and upstream not in self.upstreams.offered:
                return
            await asyncio.sleep(RECHECK_SECONDS)
        upstream.answers = True
        if upstream.role == "lane" and not self.upstreams.successor:
            self.upstreams.fallback.memory.forget_keys()  # it may have been restarted with others
        self.release()

    def _hold(self, exchange: Exchange) -> None:
        if len(self.held) >= self._max_held or self.kept_bytes > MAX_KEPT_BYTES:
            self._refuse(exchange, responses.QUEUE_FULL)
            return
        if not exchange.deadline:
            exchange.deadline = self._loop.time() + self.hold
            self.held_total += 1
        overtaken = exchange.number < next(reversed(self.held), 0)
        self.held[exchange.number] = exchange
        if overtaken:  # it gets its old place back
            self.held = dict(sorted(self.held.items()))
        exchange.timer = self._loop.call_at(exchange.deadline, self._expire, exchange)
        exchange.client.regulate()

    def _expire(self, exchange: Exchange) -> None:
        if target := self.target:  # only the pace of release was holding it
            self._unhold(exchange)
            self._send(exchange, target)
        elif self.is_open:
            self._refuse(exchange, responses.UNREACHABLE)
        elif self.closed and self.outage.holds:
            exchange.timer = self._loop.call_later(max(self.hold, 1), self._expire, exchange)
        else:
            self._refuse(exchange, responses.lane_closed(self.outage.retry_after))

    def _unhold(self, exchange: Exchange) -> None:
        if exchange.timer:
            exchange.timer.cancel()
            exchange.timer = None
            del self.held[exchange.number]

    def _refuse(self, exchange: Exchange, response: bytes) -> None:
        self.refused_total += 1
        exchange.answer(response)

    def _count_in(self, exchange: Exchange, upstream: Upstream) -> None:
        if not exchange.probe:
            self._sent[exchange] = upstream
            self.upstreams.in_flight[upstream.role] += 1
            upstream.in_flight += 1

    def _count_out(self, exchange: Exchange) -> None:
        if upstream := self._sent.pop(exchange, None):
            self.upstreams.in_flight[upstream.role] -= 1
            upstream.in_flight -= 1

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(work)
        self._tasks.add(task)  # the loop holds tasks only weakly
        task.add_done_callback(self._tasks.discard)
        return task


def _work_of(exchange: Exchange) -> str:
    """Names its kind. An engine counts a chat as one request, and an `other` as any number."""
    if exchange.route in routes.CHECKED:
        return "chat"
    is_post = exchange.route.startswith(b"POST") and exchange.route not in routes.TOKENIZING
    return "other" if is_post or exchange.upgrade else "none"

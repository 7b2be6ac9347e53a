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
from gatekeeper.router.fallback.stand_in import StandIn
from gatekeeper.router.http import responses
from gatekeeper.router.http.clients import connection_limit
from gatekeeper.router.http.engine import Pool
from gatekeeper.router.http.exchange import MAX_KEPT_BYTES, Exchange
from gatekeeper.router.outage import Outage, Spare
from gatekeeper.router.outcomes import Outcomes
from gatekeeper.router.sampling import Sampler

MAX_HELD = 4096
RECHECK_SECONDS = 0.1
# Held requests released in the first second. It doubles each second, to overtake any arrivals.
FIRST_RELEASE = 32


class Admission:
    def __init__(
        self, lane: str, engine_url: str, hold: float, sampler: Sampler, stand_in: StandIn
    ) -> None:
        self.lane = lane
        self.pool = Pool(engine_url)
        self.hold = hold
        self.sampler = sampler
        self.stand_in = stand_in
        self.closed = False  # by a run
        self.outage = Outage()
        self.spare: Spare | None = None  # it answers while the lane is closed
        self.at_spare: dict[Exchange, Spare] = {}  # these do not count as `in_flight`
        self.paused = False  # by an operator
        self.stopping = False
        self.reachable = True
        self.kept_bytes = 0
        self.in_flight = 0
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
        self._releasing = self._checking = False
        self._successor: Pool | None = None
        self._max_held = min(MAX_HELD, connection_limit() * 9 // 10)  # probes need some room too
        self._loop = asyncio.get_running_loop()
        self._spawn(sampler.run())

    @property
    def is_open(self) -> bool:
        return not (self.closed or self.paused or self.stopping)

    @property
    def is_on_spare(self) -> bool:
        answers = self.spare is not None and self.spare.answers
        return answers and self.closed and not (self.paused or self.stopping)

    @property
    def _admits(self) -> bool:
        return (self.is_open and self.reachable) or self.is_on_spare

    @property
    def engine_authority(self) -> bytes:
        return self.pool.authority

    def admit(self, exchange: Exchange) -> None:
        exchange.number = next(self._numbers)
        self.begun[_work_of(exchange)] += 1
        if exchange.probe or (self._admits and not self._releasing):
            self._send(exchange)
        else:
            self._divert(exchange)

    def use_spare(self, spare: Spare | None) -> None:
        if spare != self.spare:
            self.spare = spare
            if spare:
                self._spawn(self._await_spare(spare))

    def resend(self, exchange: Exchange) -> None:
        """Sends it again on a new connection, so that it cannot happen twice."""
        self._spawn(self._connect(exchange, self._pool_for(exchange)))

    def note_dropped(self, exchange: Exchange) -> None:
        """Looks whether the engine has gone, or has only dropped one request."""
        self._count_outcome(exchange)
        if spare := self.at_spare.get(exchange):
            self._spawn(self._check_spare(spare))
        elif self.reachable and not self._checking:
            self._checking = True
            self._spawn(self._check_engine())

    def refuse_for_size(self, exchange: Exchange) -> None:
        self._refuse(exchange, responses.QUEUE_FULL)

    def refuse_held(self) -> None:
        for exchange in list(self.held.values()):
            self._refuse(exchange, responses.STOPPING)

    def pass_on_to(self, url: str) -> None:
        """Relays all that is held or still arrives to the next router, which decides and counts."""
        self._successor = Pool(url)
        self.closed = self.paused = self.stopping = False
        self.reachable, self.stand_in.fallback = True, None
        self.release()

    def begin_reply(self, exchange: Exchange) -> None:
        """Decides whether to copy a reply, as the engine begins to send it."""
        if self._successor:
            return
        if exchange.route in routes.CHECKED and not exchange.probe:
            self.sampler.consider(exchange)
        elif exchange.route == routes.MODELS:
            exchange.write = exchange.recording = Listing(self.stand_in.memory, exchange)

    def note_status(self, exchange: Exchange) -> None:
        """Learns from the engine's status which keys it accepts, and whom it fails."""
        if exchange.route in routes.KNOWN and not (self._successor or exchange in self.at_spare):
            self.stand_in.memory.learn(exchange, new_engine=self.closed)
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
            while self.held and self._admits:
                exchange = next(iter(self.held.values()))
                self._unhold(exchange)
                self._count_in(exchange)
                await self._connect(exchange, self._pool_for(exchange))
                released += 1
                if self.held:
                    due = start + math.log2(1 + released / FIRST_RELEASE)
                    await asyncio.sleep(due - self._loop.time())
        finally:
            self._releasing = False

    def _send(self, exchange: Exchange) -> None:
        self._count_in(exchange)
        pool = self._pool_for(exchange)
        if engine := pool.take():
            exchange.attach(engine)
        else:
            self._spawn(self._connect(exchange, pool))

    def _pool_for(self, exchange: Exchange) -> Pool:
        """Returns the engine's, unless this router was replaced before it counted the request."""
        if spare := self.at_spare.get(exchange):
            return spare.pool
        if self._successor and not (exchange.probe or exchange.in_flight):
            return self._successor
        return self.pool

    def _divert(self, exchange: Exchange) -> None:
        stand_in = self.stand_in
        # With no fallback, a list from memory would only make a dead engine look alive.
        away = not self.is_open or (stand_in.fallback and not self.reachable)
        if away and (models := stand_in.model_list(exchange)):
            exchange.answer(models)
        elif away and stand_in.takes(exchange) and not self.stopping:
            exchange.diverted = True
            exchange.detour = self._spawn(self._fall_back(exchange))
        else:
            self._hold(exchange)

    async def _fall_back(self, exchange: Exchange) -> None:
        answered = await self.stand_in.answer(exchange)
        exchange.detour = None
        if answered:
            exchange.finish()
        else:
            self._hold(exchange)
            self.release()

    async def _connect(self, exchange: Exchange, pool: Pool) -> None:
        try:
            engine = await pool.connect()
        except OSError:
            engine = None
        if exchange.done:
            if engine:
                engine.close()
        elif engine is None or engine.transport.is_closing():
            self._bounce(exchange)
        else:
            exchange.attach(engine)

    def _bounce(self, exchange: Exchange) -> None:
        """Takes back a request for which there was no connection, so the engine never saw it."""
        spare = self.at_spare.get(exchange)
        self._count_out(exchange)
        if exchange.probe:
            exchange.answer(responses.UNREACHABLE)
            return
        if spare:
            self._lose_spare(spare)
        else:
            self._lose_engine()
        self._divert(exchange)
        self.release()  # the lane may have opened, or gone to its spare, meanwhile

    async def _check_spare(self, spare: Spare) -> None:
        if await spare.pool.answers() is False:
            self._lose_spare(spare)

    def _lose_spare(self, spare: Spare) -> None:
        """Leaves it until the controller offers it again, since another may take its port."""
        spare.answers, spare.lost_at = False, spare.lost_at or time.time()

    async def _await_spare(self, spare: Spare) -> None:
        while self.spare is spare and not await spare.pool.answers():
            await asyncio.sleep(RECHECK_SECONDS)
        spare.answers = True
        self.release()

    async def _check_engine(self) -> None:
        if await (self._successor or self.pool).answers() is False:
            self._lose_engine()
        self._checking = False

    def _lose_engine(self) -> None:
        if self.reachable:
            self.reachable = False
            self._spawn(self._await_engine())

    async def _await_engine(self) -> None:
        while not self.reachable:
            await asyncio.sleep(RECHECK_SECONDS)
            if await (self._successor or self.pool).answers():
                self.reachable = True
        if not self._successor:
            self.stand_in.memory.forget_keys()  # it may have been restarted with others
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
        if self._admits:  # only the pace of release was holding it
            self._unhold(exchange)
            self._send(exchange)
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

    def _count_in(self, exchange: Exchange) -> None:
        if exchange.probe or self._successor:
            return
        if self.spare and self.closed:
            self.at_spare[exchange] = self.spare
        else:
            exchange.in_flight = True
            self.in_flight += 1

    def _count_out(self, exchange: Exchange) -> None:
        if exchange.in_flight:
            exchange.in_flight = False
            self.in_flight -= 1
        else:
            self.at_spare.pop(exchange, None)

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

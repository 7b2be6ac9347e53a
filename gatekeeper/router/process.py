"""One router's life: it takes its place, serves, and then is either replaced or stopped."""

import asyncio
import os
import signal
import socket
import time
from collections.abc import Coroutine, Iterable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from gatekeeper.common.disk import mend, read_or_make_token
from gatekeeper.router import (
    ADDRESS_FILE,
    MEMORY_FILE,
    STATE_FILE,
    TOKEN_FILE,
    TOKEN_VARIABLE,
)
from gatekeeper.router.admission import Admission
from gatekeeper.router.control import Control
from gatekeeper.router.fallback.memory import Memory
from gatekeeper.router.fallback.upstream import FallbackUpstream
from gatekeeper.router.finishing import Finishing
from gatekeeper.router.handover import MAX_DESCRIPTORS, Channel, Json
from gatekeeper.router.http.clients import Clients
from gatekeeper.router.listeners import BACKLOG, url_of, waiting_at
from gatekeeper.router.release import code_digest
from gatekeeper.router.sampling import Sampler
from gatekeeper.router.sockets import Options, refusal, take_sockets
from gatekeeper.router.status import own_page
from gatekeeper.router.systemd import announce_main_process
from gatekeeper.router.upstreams import Upstreams

GRACE_SECONDS = 60  # for replies under way, after a signal to stop
SUCCESSOR_SECONDS = 5  # for the controller to notice a SIGTERM, and to start another router
POLL_SECONDS = 0.02
MEND_SECONDS = 1.0

FOLDER = Path()  # it works in its folder, so that the folder can be renamed with its lane


class Router:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._loop = asyncio.get_running_loop()
        self._sockets, self._predecessor = take_sockets(FOLDER, options)
        self._left_over = self._sockets.bind(options)
        self._token = os.environ.get(TOKEN_VARIABLE) or read_or_make_token(FOLDER / TOKEN_FILE)
        fallback = FallbackUpstream(Memory(FOLDER / MEMORY_FILE, self._token.encode()))
        self._upstreams = Upstreams(options.engine_url, fallback)
        sampler = Sampler(FOLDER, partial(self._upstreams.in_flight.__getitem__, "lane"))
        self._admission = Admission(options.lane, self._upstreams, options.hold, sampler)
        pages = partial(own_page, self._admission, FOLDER)
        self._clients = Clients(self._admission, self._token.encode(), pages, options.idle_timeout)
        facts = {key: getattr(options, key) for key in ("lane", "listen", "owner")}
        facts |= {"code": code_digest(), "started": time.time()}
        self._control = Control(self._admission, self._clients, FOLDER, facts)
        self._servers: list[asyncio.Server] = []
        self._tasks: set[asyncio.Task[Any]] = set()
        self._handing_over = asyncio.Lock()
        self._finishing: Finishing | None = None
        self._wake = asyncio.Event()
        self._leave_from = self._leave_by = float("inf")  # once it is told to stop

    async def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            self._loop.add_signal_handler(number, self._stop, number)
        await self._start()
        sweep = asyncio.create_task(self._clients.drop_stalled())
        await self._serve()
        sweep.cancel()

    async def _serve(self) -> None:
        while not (self._control.replaced or self._admission.stopping):
            self._mend_files()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), MEND_SECONDS)
        while not (self._control.replaced or self._may_stop()):
            await asyncio.sleep(POLL_SECONDS)
        async with self._handing_over:
            if not self._control.replaced:
                self._give_up_place()
                self._admission.refuse_held()
                await asyncio.sleep(POLL_SECONDS)  # for those answers to be written
                return
        await self._finish()

    async def _start(self) -> None:
        place = self._sockets
        if self._predecessor:
            self._predecessor.send({"url": url_of(place.traffic[0])})
            self._control.inherit(self._predecessor.receive()[0])
        for each in place.traffic:
            server = self._loop.create_server(self._clients.connect, sock=each, backlog=BACKLOG)
            self._servers.append(await server)
        for each in place.control:
            self._servers.append(await asyncio.start_server(self._control.serve, sock=each))
        for each in self._left_over:
            with each:
                self._adopt(waiting_at(each))
        self._loop.add_reader(place.handover, self._accept_handover)
        self._mend_files()
        announce_main_process()
        if self._predecessor:
            self._predecessor.close()
        print(f"router: {self._options.listen} -> {self._upstreams.lane.pool.url}", flush=True)

    def _mend_files(self) -> None:
        """Rewrites any of the files that the controller and the next router rely on."""
        mend(FOLDER / ADDRESS_FILE, url_of(self._sockets.control[0]).removeprefix("http://"))
        if not os.environ.get(TOKEN_VARIABLE):
            mend(FOLDER / TOKEN_FILE, f"{self._token}\n")
        if state := self._control.state_text:
            mend(FOLDER / STATE_FILE, state)

    # Stopping.

    def _stop(self, number: int) -> None:
        """Holds new requests, and goes on listening until the replies under way have ended."""
        now = self._loop.time()
        awaited = number == signal.SIGTERM and self._options.owner == "background"
        self._leave_from = min(self._leave_from, now + SUCCESSOR_SECONDS if awaited else now)
        self._leave_by = min(self._leave_by, now + GRACE_SECONDS)
        self._admission.stopping = not self._control.replaced
        self._wake.set()

    def _may_stop(self) -> bool:
        if self._loop.time() >= self._leave_by:
            return True
        busy = any(each.is_being_served for each in self._clients.connections)
        return not busy and self._loop.time() >= self._leave_from

    def _give_up_place(self) -> None:
        """Closes this process's sockets and lock. A successor has its own hold on them."""
        self._loop.remove_reader(self._sockets.handover)
        for server in self._servers:
            server.close()
        self._sockets.handover.close()
        self._sockets.lock.close()

    # Being replaced.

    def _accept_handover(self) -> None:
        for connection in waiting_at(self._sockets.handover):
            self._spawn(self._answer(Channel(connection)))

    async def _answer(self, channel: Channel) -> None:
        with closing(channel), suppress(OSError, ValueError, LookupError):
            request, descriptors = await asyncio.to_thread(channel.receive)
            if request["ask"] == "adopt":
                self._adopt(socket.socket(fileno=each) for each in descriptors)
                return
            async with self._handing_over:
                if not self._control.replaced:  # or it asks again, and reaches the successor
                    await self._hand_over(channel, request)

    async def _hand_over(self, channel: Channel, request: Json) -> None:
        if not self._admission.stopping and (reason := refusal(self._options.owner, request)):
            channel.send({"refused": reason})
            return
        self._sockets.offer(channel)
        ready, _ = await asyncio.to_thread(channel.receive)
        self._finishing = self._finishing or Finishing(FOLDER)
        self._finishing.update(self._upstreams.at_engines)
        try:
            channel.send(self._control.live_state())
        except OSError:
            self._finishing.update(0)
            raise
        self._control.replaced, self._leave_by = True, float("inf")
        self._give_up_place()
        self._clients.leave()
        self._admission.pass_on_to(ready["url"])
        self._wake.set()
        await asyncio.to_thread(channel.receive)  # until it hangs up, and systemd knows of it

    async def _finish(self) -> None:
        """Sees its requests to their end, however long they take, unless it is told to stop."""
        assert self._finishing
        with closing(self._finishing):
            while self._loop.time() < self._leave_by:
                self._finishing.update(self._upstreams.at_engines)
                self._pass_on_idle_connections()
                await asyncio.sleep(POLL_SECONDS)
                if not (self._clients.connections or self._tasks):
                    return

    def _pass_on_idle_connections(self) -> None:
        """Gives them to the successor, since to close one could cut a request on its way."""
        idle = [
            each.transport
            for each in self._clients.connections
            if each.is_idle and not (each.awaits_reply or each.transport.is_closing())
        ][:MAX_DESCRIPTORS]
        if not idle:
            return
        try:
            with closing(Channel.connect()) as channel:
                descriptors = [each.get_extra_info("socket").fileno() for each in idle]
                channel.send({"ask": "adopt"}, descriptors)
        except BlockingIOError:  # it is busy
            return
        except OSError:  # it has gone too
            pass
        for each in idle:
            each.close()

    def _adopt(self, connections: Iterable[socket.socket]) -> None:
        for each in connections:
            self._spawn(self._loop.connect_accepted_socket(self._clients.connect, each))

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

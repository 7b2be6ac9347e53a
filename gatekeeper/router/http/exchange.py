"""One request and its response, from arrival to the last byte."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

from httptools import HttpResponseParser

from gatekeeper.router.http import responses

MAX_UNSENT_BYTES = 256 * 1024
MAX_REPLAY_BYTES = 8 * 2**20
# All requests together, while they wait. Copies of those that were sent give way much sooner.
MAX_KEPT_BYTES = 128 * 2**20
MAX_COPIED_BYTES = 32 * 2**20
PIECE_BYTES = 64  # what Python spends on keeping each piece, however small
# A kept-alive connection that drops this soon was being closed as the request was sent.
STALE_SECONDS = 1.0


class Recording(Protocol):
    def end(self, abandoned: bool) -> None: ...


class Client(Protocol):
    """The connection that a request came on."""

    transport: asyncio.Transport
    congested: bool
    peer: object  # its address, without the port

    def advance(self) -> None: ...

    def regulate(self) -> None: ...


class Engine(Protocol):
    """The connection that it was sent on."""

    transport: asyncio.Transport
    congested: bool
    reused: bool
    authorization: bytes  # a header that replaces the client's
    exchange: "Exchange | None"

    def close(self) -> None: ...


class Dispatcher(Protocol):
    """Decides where each request goes, and is told what becomes of it."""

    kept_bytes: int

    @property
    def engine_authority(self) -> bytes: ...

    def admit(self, exchange: "Exchange") -> None: ...

    def refuse_for_size(self, exchange: "Exchange") -> None: ...

    def resend(self, exchange: "Exchange") -> None: ...

    def note_dropped(self, exchange: "Exchange") -> None: ...

    def begin_reply(self, exchange: "Exchange") -> None: ...

    def note_status(self, exchange: "Exchange") -> None: ...

    def leave(self, exchange: "Exchange") -> None: ...


class Exchange:
    # Defaults live on the class, so that making one costs little.
    engine: Engine | None = None
    timer: asyncio.TimerHandle | None = None
    detour: asyncio.Task[None] | None = None  # while it is with the fallback
    recording: Recording | None = None
    local_response: bytes | None = None
    route = b""  # the method and the path
    credentials = user_agent = b""
    number = status = 0
    deadline = sent_at = 0.0
    probe = bodiless = upgrade = chunked = expects_continue = diverted = False
    started = request_complete = answering = done = False
    keep_alive = True

    def __init__(self, client: Client, dispatcher: Dispatcher, head: bytes) -> None:
        self.client = client
        self.dispatcher = dispatcher
        self.write: Callable[[bytes], None] = client.transport.write
        self._request: list[bytes] | None = [head]
        self._size = len(head)  # of what is kept
        dispatcher.kept_bytes += self._size

    @property
    def congested(self) -> bool:
        if self.engine:
            return self.engine.congested
        if self.timer:  # it is read whole, since a client's leaving shows only after its body
            return False
        return self._size > (MAX_REPLAY_BYTES if self.detour else MAX_UNSENT_BYTES)

    def send(self, data: bytes) -> None:
        """Passes on more of the request, and keeps it in case it must be sent again."""
        if self.done:
            return
        if self._request is not None:
            self._request.append(data)
            self._size += (size := len(data) + PIECE_BYTES)
            self.dispatcher.kept_bytes += size
        if self.engine:
            self.engine.transport.write(data)
            self._limit_copy()
        elif (self.timer or self.detour) and self.dispatcher.kept_bytes > MAX_KEPT_BYTES:
            self.dispatcher.refuse_for_size(self)

    def whole_request(self) -> bytes | None:
        return b"".join(self._request) if self._request and self.request_complete else None

    def attach(self, engine: Engine) -> None:
        self.engine, engine.exchange = engine, self
        self.sent_at = time.monotonic()
        pieces = self._request or []
        if engine.authorization:
            pieces = [_with_authorization(pieces[0], engine.authorization), *pieces[1:]]
        engine.transport.writelines(pieces)
        self._limit_copy()
        if self.client.congested:
            engine.transport.pause_reading()
        self.client.regulate()

    def relay(self, data: bytes) -> None:
        if not self.answering:
            self.answering = True
            self.dispatcher.begin_reply(self)
            self._forget_request()
        self.write(data)

    def engine_lost(self) -> None:
        reused, self.engine = self.engine and self.engine.reused, None
        if self.answering:
            self.keep_alive = False  # closing is the only way to show that the reply is cut
            self.finish()
        elif reused and self._request and time.monotonic() - self.sent_at < STALE_SECONDS:
            self.dispatcher.resend(self)
        else:  # the engine may have acted on it, or died of it
            self.status = 502
            self.dispatcher.note_dropped(self)
            self.answer(responses.ENGINE_FAILED)

    def answer(self, response: bytes) -> None:
        self.status = int(response[9:12])
        self.write(response[: response.index(b"\r\n\r\n") + 4] if self.bodiless else response)
        self.finish()

    def finish(self) -> None:
        self.engine = None
        self.abandon()
        self.client.advance()

    def abandon(self) -> None:
        self.done = True
        self._forget_request()
        if self.detour:
            self.detour.cancel()
        if self.recording:
            self.recording.end(abandoned=self.engine is not None)
        if self.engine:
            self.engine.close()
        self.dispatcher.leave(self)

    def _limit_copy(self) -> None:
        if self._size > MAX_REPLAY_BYTES or self.dispatcher.kept_bytes > MAX_COPIED_BYTES:
            self._forget_request()

    def _forget_request(self) -> None:
        self.dispatcher.kept_bytes -= self._size
        self._request, self._size = None, 0


def _with_authorization(head: bytes, header: bytes) -> bytes:
    first, *others = head.split(b"\r\n")
    kept = [line for line in others if not line.lower().startswith(b"authorization:")]
    return b"\r\n".join([first, header, *kept])


class Unchunked:
    """Rewrites a response for an HTTP/1.0 client, which cannot read chunks."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self.on_body = write
        self._headers: list[bytes] = []
        self._parser = HttpResponseParser(self)

    def __call__(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() not in (b"transfer-encoding", b"connection", b"keep-alive"):
            self._headers.append(b"%b: %b\r\n" % (name, value))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.on_body(b"HTTP/1.0 %d \r\n%b\r\n" % (status, b"".join(self._headers)))
        self._headers = []

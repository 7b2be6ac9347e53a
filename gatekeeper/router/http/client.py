"""Connections from clients: parses their requests and runs them one after another."""

import asyncio
import hmac
from collections import deque
from collections.abc import Callable
from typing import Protocol, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from gatekeeper.router import PROBE_HEADER, SOURCE_HEADER
from gatekeeper.router.http import responses
from gatekeeper.router.http.exchange import Dispatcher, Exchange, Unchunked

MAX_HEAD_BYTES = 64 * 1024
MAX_PIPELINED = 8

_PROBE = PROBE_HEADER.lower().encode()
_SOURCE = SOURCE_HEADER.lower().encode()
_CREDENTIALS = {b"authorization", b"x-api-key", b"api-key"}
_NOT_FORWARDED = {b"connection", b"keep-alive", b"proxy-connection", b"upgrade", b"expect", _PROBE}
_NOTED = frozenset(
    {*_NOT_FORWARDED, *_CREDENTIALS, _SOURCE, b"transfer-encoding", b"host", b"user-agent"}
)


class Registry(Protocol):
    """What all connections share."""

    dispatcher: Dispatcher
    token: bytes
    own_page: Callable[[bytes], bytes]  # answers a path under /_gatekeeper/
    leaving: bool  # another router is to read the next request

    def add(self, connection: "ClientConnection") -> None: ...

    def discard(self, connection: "ClientConnection") -> None: ...


class ClientConnection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, registry: Registry) -> None:
        self.congested = False
        self._registry = registry
        self._dispatcher = registry.dispatcher
        self._parser = HttpRequestParser(self)
        self._queue: deque[Exchange] = deque()
        self._arriving: Exchange | None = None  # its head is parsed and its body is not
        self._url = self._credentials = b""
        self._lines: list[bytes] = []
        self._noted: dict[bytes, bytes] = {}
        self._head_bytes = 0
        self._plain_head = b""
        self._paused = self._tunnel = self._advancing = self._rejected = False
        self._in_head = self._lingering = False
        # Since `has_stalled` last looked.
        self._heard = self._drained = False
        self._unsent = 0

    @property
    def is_idle(self) -> bool:
        """Tells whether it is between requests, apart from what is still being written."""
        return not (self._queue or self._in_head or self._arriving or self._rejected)

    @property
    def awaits_reply(self) -> bool:
        """Tells whether it has sent a whole request, and has not been sent the whole reply."""
        if self._queue:
            return self._queue[0].request_complete or self._queue[0].answering
        return self.transport.get_write_buffer_size() > 0

    @property
    def is_being_served(self) -> bool:
        """Tells whether it has a request that is neither held nor over."""
        if self._queue:
            return not self._queue[0].timer
        return self.transport.get_write_buffer_size() > 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.peer: object = (transport.get_extra_info("peername") or [None])[0]
        self._registry.add(self)

    def data_received(self, data: bytes) -> None:
        self._heard = True
        if self._tunnel and self._arriving:
            self._arriving.send(data)
        elif not self._rejected:
            self._parse(data)
        self.advance()

    def _parse(self, data: bytes) -> None:
        if self._arriving is None:
            self._head_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            rest = data[upgrade.args[0] :]
            if self._tunnel and self._arriving:
                self._arriving.send(rest)
            elif self._plain_head:
                # The parser skips the body of any upgrade, such as Java's h2c offer on a POST.
                head, self._plain_head = self._plain_head, b""
                self._parser = HttpRequestParser(self)
                self._parse(head + rest)
            else:
                self._reject(responses.MALFORMED)
        except HttpParserError:
            self._reject(responses.MALFORMED)
        else:
            if self._head_bytes > MAX_HEAD_BYTES:
                self._reject(responses.HEAD_TOO_LARGE)

    def on_message_begin(self) -> None:
        self._in_head = True

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._arriving:
            return  # a trailer
        if (key := name.lower()) in _NOTED:
            self._noted[key] = value
            if key in _NOT_FORWARDED:
                return
            if key in _CREDENTIALS:
                self._credentials += b"%b: %b\n" % (key, value)
        self._lines.append(b"%b: %b\r\n" % (name, value))

    def on_headers_complete(self) -> None:
        url, lines, noted, method = self._url, self._lines, self._noted, self._parser.get_method()
        self._url, self._lines, self._noted, self._head_bytes = b"", [], {}, 0
        credentials, self._credentials, self._in_head = self._credentials, b"", False
        if b"host" not in noted:
            lines.append(b"host: %b\r\n" % self._dispatcher.engine_authority)
        upgrade = self._parser.should_upgrade()
        self._tunnel = upgrade and noted.get(b"upgrade", b"").lower() == b"websocket"
        if self._tunnel:
            lines.append(b"connection: upgrade\r\nupgrade: websocket\r\n")
        head = b"%b %b HTTP/1.1\r\n%b\r\n" % (method, url, b"".join(lines))
        if upgrade and not self._tunnel:
            self._plain_head = b"" if method == b"CONNECT" else head
            return
        exchange = self._arriving = Exchange(self, self._dispatcher, head)
        exchange.route = b"%b %b" % (method, url.partition(b"?")[0])
        exchange.credentials = credentials
        exchange.user_agent = noted.get(b"user-agent", b"")
        exchange.diverted = _SOURCE in noted
        exchange.bodiless = method == b"HEAD"
        exchange.upgrade = self._tunnel
        exchange.chunked = b"transfer-encoding" in noted
        exchange.expects_continue = b"expect" in noted
        exchange.keep_alive = self._parser.should_keep_alive() and not self._tunnel
        if _PROBE in noted:
            exchange.probe = hmac.compare_digest(noted[_PROBE], self._registry.token)
        if self._parser.get_http_version() == "1.0":
            exchange.keep_alive, exchange.write = False, Unchunked(self.transport.write)
        if len(head) > MAX_HEAD_BYTES:
            exchange.local_response = responses.HEAD_TOO_LARGE
        elif url.startswith(b"/_gatekeeper/"):
            exchange.local_response = self._registry.own_page(url)
        self._queue.append(exchange)

    def on_body(self, body: bytes) -> None:
        if exchange := self._arriving:
            exchange.send(b"%x\r\n%b\r\n" % (len(body), body) if exchange.chunked else body)

    def on_message_complete(self) -> None:
        if (exchange := self._arriving) and not self._tunnel:
            if exchange.chunked:
                exchange.send(b"0\r\n\r\n")
            exchange.request_complete = True
            self._arriving = None

    def _reject(self, response: bytes) -> None:
        """Sends the connection's last answer, since nothing after a framing error is sound."""
        self._rejected = True
        exchange = self._arriving
        if exchange and exchange.started:
            if not exchange.answering and not exchange.done:
                self.transport.write(response)
            self.transport.close()
            return
        if exchange is None:
            self._queue.append(exchange := Exchange(self, self._dispatcher, b""))
        exchange.local_response, exchange.keep_alive = response, False

    def advance(self) -> None:
        """Starts the oldest request once the one before it is answered."""
        if self._advancing:
            return
        self._advancing = True
        while self._queue and not self.transport.is_closing():
            exchange = self._queue[0]
            if exchange.done:
                self._queue.popleft()
                if not exchange.keep_alive:
                    self._hang_up()
            elif exchange.started:
                break
            else:
                self._start(exchange)
        self._advancing = False
        self.regulate()

    def _hang_up(self) -> None:
        """Closes it. An upload is read to its end first, or a reset could overtake the answer."""
        if self._arriving and not (self._queue or self._tunnel or self._rejected):
            self._rejected = self._lingering = True
            self.transport.write_eof()
        else:
            self.transport.close()

    def _start(self, exchange: Exchange) -> None:
        exchange.started = True
        if exchange.expects_continue:
            exchange.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if exchange.local_response:
            exchange.answer(exchange.local_response)
        else:
            self._dispatcher.admit(exchange)

    def regulate(self) -> None:
        """Stops reading while what was read has nowhere to go."""
        arriving = self._arriving
        pause = len(self._queue) > MAX_PIPELINED or bool(arriving and arriving.congested)
        if self._registry.leaving and self.is_idle:
            pause = True
        if pause != self._paused and not self.transport.is_closing():
            self._paused = pause
            if pause:
                self.transport.pause_reading()
            else:
                self.transport.resume_reading()

    def has_stalled(self) -> bool:
        """Tells whether it had something to send or to read since the last call, and did not."""
        heard, drained, before = self._heard, self._drained, self._unsent
        self._heard = self._drained = False
        self._unsent = self.transport.get_write_buffer_size()
        if self._unsent:
            return not drained and self._unsent >= before
        if heard or self._paused or self._tunnel:
            return False
        if self._arriving:
            return self._arriving.started
        return self._in_head and not self._queue

    def time_out(self) -> None:
        if self._unsent or self._lingering:
            self.transport.abort()
        else:
            self._reject(responses.TIMED_OUT)
            self.advance()

    def pause_writing(self) -> None:
        self.congested = True
        if self._queue and (engine := self._queue[0].engine):
            engine.transport.pause_reading()

    def resume_writing(self) -> None:
        self.congested, self._drained = False, True
        if self._queue and (engine := self._queue[0].engine):
            engine.transport.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._registry.discard(self)
        while self._queue:
            self._queue.popleft().abandon()

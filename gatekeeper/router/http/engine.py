"""Connections to the engine. Replies pass through as they are; the parser only finds their end."""

import asyncio
import ssl
import time
from functools import cache
from typing import cast
from urllib.parse import urlsplit

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from gatekeeper.router.http.exchange import Exchange
from gatekeeper.router.http.keepalive import keep_alive

CONNECT_TIMEOUT = 3.0
MAX_IDLE_SECONDS = 2.0  # vLLM closes an idle connection after 5 s; never race it


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()  # slow enough to stall every stream


class Pool:
    def __init__(self, url: str, key: str | None = None) -> None:
        self.url = url
        self.authorization = f"authorization: Bearer {key}".encode() if key else b""
        self.idle: dict[EngineConnection, float] = {}
        parts = urlsplit(url)
        self.authority = parts.netloc.encode()
        self._tls = _tls() if parts.scheme == "https" else None
        self._address = (parts.hostname or "", parts.port or (443 if self._tls else 80))

    def take(self) -> "EngineConnection | None":
        while self.idle:
            connection, since = self.idle.popitem()
            if time.monotonic() - since < MAX_IDLE_SECONDS:
                connection.reused = True
                return connection
            connection.transport.close()
        return None

    async def connect(self) -> "EngineConnection":
        async with asyncio.timeout(CONNECT_TIMEOUT):
            _, connection = await asyncio.get_running_loop().create_connection(
                lambda: EngineConnection(self), *self._address, ssl=self._tls
            )
        _keep_alive(connection.transport)
        return connection

    async def open(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Opens a connection outside the pool."""
        async with asyncio.timeout(CONNECT_TIMEOUT):
            reader, writer = await asyncio.open_connection(*self._address, ssl=self._tls)
        _keep_alive(writer.transport)
        return reader, writer

    async def answers(self) -> bool | None:
        """Tells whether it answers a request, or None if it is only slow to.

        To connect is not enough, since Docker's proxy accepts while the engine still loads.
        """
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                reader, writer = await self.open()
                try:
                    writer.write(b"GET /v1/models HTTP/1.1\r\nhost: %b\r\n\r\n" % self.authority)
                    line = await reader.readline()
                finally:
                    writer.close()
        except TimeoutError:
            return None
        except (OSError, ValueError):
            return False
        return line.startswith(b"HTTP/") and b" 503" not in line


def _keep_alive(transport: asyncio.WriteTransport) -> None:
    if not transport.is_closing():
        keep_alive(transport.get_extra_info("socket"))


class EngineConnection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, pool: Pool) -> None:
        self.exchange: Exchange | None = None
        self.congested = self.reused = False
        self.authorization = pool.authorization
        self._pool = pool
        self._parser = HttpResponseParser(self)
        self._ended = self._reusable = self._tunnel = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        exchange = self.exchange
        if exchange is None:
            self.close()
            return
        if not self._tunnel:
            try:
                self._parser.feed_data(data)
            except HttpParserUpgrade:
                self._tunnel = True
            except HttpParserError:
                self.transport.abort()
                return
        exchange.relay(data)
        if self._ended:
            self._ended = False
            self.exchange = None
            if self._reusable and exchange.request_complete and not exchange.upgrade:
                self.transport.resume_reading()
                self._pool.idle[self] = time.monotonic()
            else:
                self.transport.close()
            exchange.finish()

    def on_headers_complete(self) -> None:
        if exchange := self.exchange:
            exchange.status = self._parser.get_status_code()
            exchange.dispatcher.note_status(exchange)
            if exchange.bodiless and exchange.status >= 200:
                self._ended, self._reusable = True, False  # the parser would wait for a body

    def on_message_complete(self) -> None:
        if self._parser.get_status_code() >= 200:
            self._ended, self._reusable = True, self._parser.should_keep_alive()

    def close(self) -> None:
        """Closes it, which also tells the engine to stop generating."""
        self.exchange = None
        self._pool.idle.pop(self, None)
        self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._pool.idle.pop(self, None)
        if exchange := self.exchange:
            self.exchange = None
            exchange.engine_lost()

    def pause_writing(self) -> None:
        self.congested = True

    def resume_writing(self) -> None:
        self.congested = False
        if self.exchange:
            self.exchange.client.regulate()

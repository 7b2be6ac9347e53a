"""Another server, which answers requests for inference while the engine cannot."""

import asyncio
import json
import re
from collections.abc import Callable
from urllib.parse import urlsplit

from gatekeeper.router import SOURCE_HEADER, routes
from gatekeeper.router.http.engine import Pool
from gatekeeper.router.http.exchange import MAX_REPLAY_BYTES, Exchange
from gatekeeper.router.http.messages import Request, Response

READ_BYTES = 64 * 1024
POLL_SECONDS = 0.01

# Headers pass only by name, since any other could hold a credential or an account's details.
_TO_FALLBACK = (b"accept", b"anthropic-version", b"anthropic-beta")
_TO_CLIENT = (b"content-type", b"content-encoding", b"cache-control")
_MARK = b"%b: fallback\r\n" % SOURCE_HEADER.lower().encode()


class Declined(Exception):
    """The client has been sent nothing, so its request can still wait for the engine."""


def versioned(url: str) -> str:
    return url if re.search(r"/v\d", urlsplit(url).path) else f"{url}/v1"


class FallbackServer:
    def __init__(self, url: str, key: str | None, model: str | None, timeout: float) -> None:
        self._server = Pool(url)
        self._base = urlsplit(versioned(url)).path.encode()
        self._key, self._model, self._timeout = (key or "").encode(), model, float(timeout)

    async def answer(self, exchange: Exchange) -> None:
        writer = None
        try:
            try:
                async with asyncio.timeout(self._timeout):
                    await _await_body(exchange)
                    request = self._rewritten(exchange)
                    reader, writer = await self._server.open()
                    writer.write(request)
                    del request  # the router's budget counts one copy
                    response = await _head(reader)
            except TimeoutError:
                raise Declined("it did not answer in time") from None
            except (OSError, ValueError) as error:
                raise Declined(str(error)) from None
            if not await _relay(response, reader, exchange):
                exchange.keep_alive = False  # closing is the only way to show that the reply is cut
        finally:
            if writer:
                writer.transport.abort()

    def _rewritten(self, exchange: Exchange) -> bytes:
        request = Request(exchange.whole_request() or b"")
        try:
            fields = {**json.loads(request.body), **({"model": self._model} if self._model else {})}
            body = json.dumps(fields).encode()
        except (ValueError, TypeError, RecursionError):
            raise Declined("the request is not a JSON object") from None
        lines = [
            b"POST %b%b HTTP/1.1\r\n" % (self._base, exchange.route.removeprefix(b"POST /v1")),
            b"host: %b\r\nuser-agent: lane-gatekeeper\r\n" % self._server.authority,
            b"content-type: application/json\r\ncontent-length: %d\r\n" % len(body),
            b"accept-encoding: identity\r\nconnection: close\r\n",
            _MARK,  # two lanes may be each other's fallback
            _headers(request.headers, _TO_FALLBACK),
        ]
        if self._key:
            lines.append(b"authorization: Bearer %b\r\n" % self._key)
        if self._key and exchange.route == routes.MESSAGES:
            lines.append(b"x-api-key: %b\r\n" % self._key)
        return b"".join([*lines, b"\r\n", body])


async def _await_body(exchange: Exchange) -> None:
    exchange.client.regulate()
    await _until(lambda: exchange.request_complete or exchange.congested)
    if exchange.congested:
        raise Declined(f"the request is over {MAX_REPLAY_BYTES // 2**20} MiB")


async def _head(reader: asyncio.StreamReader) -> Response:
    response = Response()
    while not response.status:
        if not (data := await reader.read(READ_BYTES)):
            raise Declined("it hung up")
        response.feed(data)
    if response.status != 200:  # the engine may take what it refuses, and its error may quote a key
        raise Declined(f"it answered {response.status}")
    return response


async def _relay(response: Response, reader: asyncio.StreamReader, exchange: Exchange) -> bool:
    """Relays the reply, and returns False if it broke off."""
    exchange.status = 200
    head = _headers(response.headers, _TO_CLIENT) + _MARK
    exchange.write(b"HTTP/1.1 200 OK\r\n%btransfer-encoding: chunked\r\n\r\n" % head)
    framed = response.headers.keys() & {b"content-length", b"transfer-encoding"}
    while not exchange.client.transport.is_closing():
        if response.body:
            exchange.write(b"%x\r\n%b\r\n" % (len(response.body), bytes(response.body)))
            response.body.clear()
        if response.complete or (reader.at_eof() and not framed):
            exchange.write(b"0\r\n\r\n")
            return True
        if reader.at_eof():
            break
        await _until(lambda: not exchange.client.congested)
        try:
            response.feed(await reader.read(READ_BYTES))
        except (OSError, ValueError):
            break
    return False


def _headers(headers: dict[bytes, bytes], names: tuple[bytes, ...]) -> bytes:
    return b"".join(b"%b: %b\r\n" % (name, headers[name]) for name in names if name in headers)


async def _until(condition: Callable[[], bool]) -> None:
    """Polls, so that the engine's path carries no signals for the fallback's sake."""
    while not condition():
        await asyncio.sleep(POLL_SECONDS)

"""HTTP to one OpenAI-compatible server."""

import asyncio
import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from ssl import SSLContext
from typing import Any, Self

import httpx

from gates.client.dialects.base import Dialect
from gates.client.dialects.chat import CHAT
from gates.client.reply import MAX_REPLY_BYTES, Received, Reply
from gates.common.units import clip, duration
from gates.engine.metrics import EngineMetrics
from gates.engine.profile import EngineProfile
from gates.engine.registry import BY_OWNER, UNRECOGNISED
from gates.results import Evidence

LOOKUP_TIMEOUT = 10.0
LOOKS = 4  # at the engine's metrics, within one timeout
OVERTIME = 3600.0  # seconds beyond its timeout that a reply may take while the engine advances
_NO_METRICS = (401, 403, 404, 405, 501)  # llama.cpp answers 501 without --metrics
_KEEP_ALIVE = re.compile(rb"\s*+(?::[^\n]*+\s*+)*+")


class EndpointError(Exception):
    pass


class NoAnswer(EndpointError):
    """Nothing answers at that address."""


class KeyRefused(EndpointError):
    """The server wants an API key, or another one."""


class StillWorking(EndpointError):
    """A reply took too long to wait for, though the engine never stopped advancing."""


@dataclass
class _Response:
    sent: float = field(default_factory=time.perf_counter)
    last_progress: float = field(default_factory=time.perf_counter)
    status: int = 0
    received: list[Received] = field(default_factory=list)
    failure: str | None = None


@dataclass
class RequestCount:
    begun: int = 0
    ended: int = 0

    @contextmanager
    def one_more(self) -> Iterator[None]:
        self.begun += 1
        try:
            yield
        finally:
            self.ended += 1


@dataclass(frozen=True)
class ServedModel:
    name: str
    checkpoint: str | None
    context: int | None


@cache
def _tls() -> SSLContext:
    return httpx.create_ssl_context()  # slow enough to show in the time offline


def http_client(base_url: str, headers: Mapping[str, str] | None = None) -> httpx.AsyncClient:
    """Follows no redirect and uses no proxy, so a key goes only where it was meant to."""
    return httpx.AsyncClient(
        base_url=base_url,
        headers=headers,
        timeout=LOOKUP_TIMEOUT,
        trust_env=False,
        verify=_tls(),
        limits=httpx.Limits(
            max_connections=None, keepalive_expiry=2
        ),  # vLLM drops idle connections after 5 s
    )


class Endpoint:
    def __init__(
        self,
        url: str,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        chats: RequestCount | None = None,
        profile: EngineProfile = UNRECOGNISED,
    ) -> None:
        self.profile = profile
        self.chats = chats or RequestCount()
        self.url = url.rstrip("/").removesuffix("/v1")
        self.api_key = api_key
        self.overtime = OVERTIME
        self.engine = self  # whose metrics show progress, which a gateway's do not
        bearer = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._http = http_client(self.url, {**bearer, **(headers or {})})

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def chat(self, body: dict[str, Any], timeout: float, dialect: Dialect = CHAT) -> Reply:
        """Asks for a reply. Whatever goes wrong with the engine is in the reply's `error`."""
        with self.chats.one_more():
            response = await self._send(dialect.path, body, timeout)
        seconds = time.perf_counter() - response.sent
        reply = await asyncio.to_thread(
            dialect.read, response.status, response.received, response.failure
        )
        reply.sent, reply.seconds = response.sent, seconds
        return reply

    async def hang_up(self, path: str, body: Any, chunks: int, seconds: float) -> None:
        """Closes a stream's connection after so many chunks or seconds, as a user's Esc does."""
        with self.chats.one_more(), suppress(httpx.HTTPError, TimeoutError):
            request = self._http.stream("POST", path, json=body, timeout=None)
            async with asyncio.timeout(seconds), request as stream:
                async for _ in stream.aiter_bytes():
                    if (chunks := chunks - 1) <= 0:
                        return

    async def tokenize(self, model: str, text: str) -> list[Any] | None:
        """Returns a text's tokens. vLLM reads `prompt`, and llama.cpp `content`."""
        answer = await self.post("/tokenize", {"model": model, "prompt": text, "content": text})
        try:
            return list(json.loads(answer.response)["tokens"])
        except (ValueError, LookupError, TypeError):
            return None

    async def models(self) -> list[ServedModel]:
        """Lists the served models, without LoRA adapters."""
        response = await self._get("/v1/models")
        try:
            listed = response.json()["data"]
            models = [await self._served(entry) for entry in listed if not entry.get("parent")]
        except (ValueError, LookupError, TypeError, AttributeError):
            models = []
        if not models:
            raise EndpointError(f"{response.url} lists no model: {clip(response.text)!r}")
        return models

    async def _served(self, entry: dict[str, Any]) -> ServedModel:
        """Reads an entry by the engine that it names, which a script or a URL may have hidden."""
        profile = BY_OWNER.get(str(entry.get("owned_by")), self.profile)
        checkpoint = profile.checkpoint(entry)
        for page in profile.checkpoint_pages:
            with suppress(EndpointError, ValueError, LookupError, TypeError):
                checkpoint = checkpoint or (await self._get(page)).json()["model_path"]
        return ServedModel(str(entry["id"]), checkpoint, profile.context(entry))

    async def adapters(self) -> dict[str, str]:
        """Returns the path of each LoRA adapter that it serves, by its name."""
        with suppress(EndpointError, ValueError, LookupError, TypeError, AttributeError):
            listed = (await self._get("/v1/models")).json()["data"]
            return {str(each["id"]): str(each.get("root")) for each in listed if each.get("parent")}
        return {}

    async def metrics(self) -> EngineMetrics:
        """Scrapes the engine. The result is empty if it has no metrics, or says how it failed."""
        try:
            response = await self._http.get("/metrics")
            if response.status_code == 200:
                return EngineMetrics.parse(response.text)
        except (httpx.HTTPError, ValueError) as error:
            return EngineMetrics(failure=f"/metrics failed ({_cause(error)})")
        if response.status_code in _NO_METRICS:
            return EngineMetrics()
        return EngineMetrics(failure=f"/metrics answered HTTP {response.status_code}")

    async def healthy(self) -> bool:
        """Tells whether /health answers. A server without that path only has to answer at all."""
        try:
            return (await self._http.get("/health")).status_code < 500
        except httpx.HTTPError:
            return False

    async def is_down(self) -> bool:
        """Tells whether it is known to serve nothing. One that is slow to answer may be busy."""
        try:
            return (await self._http.get("/health")).status_code >= 500
        except httpx.HTTPError as error:
            return not isinstance(error, httpx.TimeoutException)

    async def post(self, path: str, body: Any = None, timeout: float = LOOKUP_TIMEOUT) -> Evidence:
        """Posts to a path other than chat. The status is 0 if nothing came back."""
        response = await self._send(path, body, timeout)
        text = b"".join(data for _, data in response.received).decode(errors="replace")
        status = 0 if response.failure else response.status
        return Evidence(
            path=path, request=body or {}, status=status, response=response.failure or text
        )

    async def _send(self, path: str, body: Any, timeout: float) -> _Response:
        """Gives up once `timeout` has passed with no output and no sign of work in the metrics."""
        response = _Response()
        receiving = asyncio.create_task(self._receive(path, body, response))
        before: EngineMetrics | None = None
        try:
            while not (await asyncio.wait([receiving], timeout=timeout / LOOKS))[0]:
                before, now = await self._look_for_work(before, response), time.perf_counter()
                if now - response.last_progress >= timeout and not receiving.done():
                    response.failure = f"the engine hung: no progress in {duration(timeout)}"
                    return response
                if now - response.sent > timeout + self.overtime:
                    waited = duration(now - response.sent)
                    raise StillWorking(f"the engine still worked on a reply after {waited}")
            receiving.result()
        finally:
            receiving.cancel()
            await asyncio.wait([receiving])
        return response

    async def _look_for_work(
        self, before: EngineMetrics | None, response: _Response
    ) -> EngineMetrics | None:
        """Looks for progress in the metrics, where alone a queued or unstreamed reply shows."""
        metrics = await self.engine.metrics()
        if metrics.failure:
            return before
        if before and metrics.advanced_since(before):
            response.last_progress = time.perf_counter()
        return metrics

    async def _receive(self, path: str, body: Any, response: _Response) -> None:
        size, request = 0, self._http.stream("POST", path, json=body, timeout=None)
        response.sent = time.perf_counter()
        try:
            async with request as stream:
                response.status = stream.status_code
                async for data in stream.aiter_bytes():
                    response.received.append((now := time.perf_counter(), data))
                    if not _KEEP_ALIVE.fullmatch(data):
                        response.last_progress = now
                    if (size := size + len(data)) > MAX_REPLY_BYTES:
                        break
        except httpx.HTTPError as error:
            response.failure = f"the connection failed ({_cause(error)})"

    async def version(self) -> str | None:
        try:
            return str((await self._get("/version")).json()["version"])
        except (EndpointError, ValueError, LookupError, TypeError):
            return None

    async def _get(self, path: str) -> httpx.Response:
        try:
            response = await self._http.get(path)
        except httpx.HTTPError as error:
            raise NoAnswer(f"nothing answers at {self.url} ({_cause(error)})") from None
        problem = f"{response.url} answered HTTP {response.status_code}"
        if response.status_code in (401, 403):
            raise KeyRefused(f"{problem}; it wants an API key")
        if response.status_code != 200:
            raise EndpointError(problem)
        return response


def _cause(error: Exception) -> str:
    return str(error) or type(error).__name__

"""The simulated engine's HTTP routes."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from gatekeeper.simulator.completion import Completion, Token
from gatekeeper.simulator.engine import CHARACTERS_PER_TOKEN, Engine, die
from gatekeeper.simulator.template import TemplateError
from gatekeeper.simulator.writers.base import Writer
from gatekeeper.simulator.writers.chat import ChatWriter
from gatekeeper.simulator.writers.messages import MessagesWriter
from gatekeeper.simulator.writers.responses import ResponsesWriter
from gates.client.dialects.known import DIALECTS
from gates.client.wire import Json

Handler = Callable[[Request], Awaitable[Response]]

_WRITERS: dict[str, Callable[[Completion], Writer]] = {
    "/v1/chat/completions": ChatWriter,
    "/v1/messages": MessagesWriter,
    "/v1/responses": ResponsesWriter,
}


def create_app(engine: Engine, api_keys: Sequence[str]) -> Starlette:
    def keyed(handler: Handler) -> Handler:
        async def guarded(request: Request) -> Response:
            if api_keys and request.headers.get("authorization", "")[7:] not in api_keys:
                return JSONResponse({"error": "Unauthorized"}, 401)
            return await handler(request)

        return guarded

    async def models(_: Request) -> Response:
        facts = {"root": engine.checkpoint, "max_model_len": engine.profile.context}
        data = [
            {"id": name, "object": "model", "owned_by": "simulated", **facts}
            for name in engine.names
        ]
        data += [
            {"id": name, "root": path, "parent": engine.names[0]}
            for name, path in engine.adapters.items()
            if "unlisted_adapters" not in engine.fault_names
        ]
        return JSONResponse({"object": "list", "data": data})

    async def load_adapter(request: Request) -> Response:
        body = await request.json()
        engine.adapters[body["lora_name"]] = body.get("lora_path", "")
        return PlainTextResponse("Success")

    async def infer(request: Request) -> Response:
        arrived = time.monotonic()
        try:
            return await _infer(engine, request.url.path, await request.json(), arrived)
        except TemplateError as error:
            return _error(400, str(error))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return _error(400, f"The request is not valid: {error!r}")

    async def tokenize(request: Request) -> Response:
        count = len((await request.json())["prompt"]) // CHARACTERS_PER_TOKEN
        return JSONResponse({"count": count, "tokens": [0] * count})

    async def metrics(_: Request) -> Response:
        if "metrics_error" in engine.fault_names:
            return _error(500, "A simulated failure.")
        return PlainTextResponse(engine.metrics())

    return Starlette(
        routes=[
            Route("/health", lambda _: Response()),
            Route("/version", lambda _: JSONResponse({"version": "simulated"})),
            Route("/metrics", metrics),
            Route("/tokenize", tokenize, methods=["POST"]),
            Route("/v1/models", keyed(models)),
            Route("/v1/load_lora_adapter", keyed(load_adapter), methods=["POST"]),
            *(Route(path, keyed(infer), methods=["POST"]) for path in _WRITERS),
        ]
    )


async def _infer(engine: Engine, path: str, body: Json, arrived: float) -> Response:
    request = DIALECTS[path].as_chat(body)
    if request.get("model", engine.names[0]) not in (*engine.names, *engine.adapters):
        return _error(404, f"The model `{request['model']}` does not exist.")
    active = engine.faults(request)
    if refusal := _refusal(path, request, active):
        return refusal
    completion = engine.complete(request, active)
    writer = _WRITERS[path](completion)
    if completion.prompt_tokens + (request.get("max_tokens") or 0) > engine.profile.context:
        return _error(
            400, f"This model's maximum context length is {engine.profile.context} tokens."
        )
    broken = "server_error" in active and bool(request.get("tools"))
    broken |= "long_prompt" in active and completion.prompt_tokens > engine.profile.context * 0.8
    chunks = engine.generate(completion, arrived, hang="hang" in active)
    if "ignores_hang_up" in active:
        chunks = engine.regardless(chunks)
    if request.get("stream"):
        return StreamingResponse(_stream(writer, chunks, broken), media_type="text/event-stream")
    async for _ in chunks:
        pass
    return _error(500, "A simulated failure.") if broken else JSONResponse(writer.whole())


def _refusal(path: str, request: Json, active: set[str]) -> Response | None:
    if "chat_only" in active and path != "/v1/chat/completions":
        return _error(404, "Not Found")
    if "messages_error" in active and path == "/v1/messages":
        return _error(500, "A simulated failure.")
    has_result = any(message["role"] == "tool" for message in request["messages"])
    if "no_second_turn" in active and path == "/v1/responses" and has_result:
        return _error(400, "An input item of the type function_call is not valid.")
    return None


async def _stream(
    writer: Writer, chunks: AsyncGenerator[Sequence[Token], None], broken: bool
) -> AsyncIterator[str]:
    yield writer.frames(writer.begin())
    try:
        async with aclosing(chunks):
            async for chunk in chunks:
                yield writer.frames(writer.write(chunk))
    except (asyncio.CancelledError, GeneratorExit):
        if "dies_at_hang_up" in writer.completion.faults:
            die()
        raise
    yield writer.last_frames(broken)


def _error(status: int, message: str) -> Response:
    error = {"message": message, "type": "SimulatedError", "param": None, "code": status}
    return JSONResponse({"error": error}, status)

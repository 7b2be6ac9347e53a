"""The simulated engine's HTTP routes."""

import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from gatekeeper.simulator.answers import Json
from gatekeeper.simulator.engine import CHARACTERS_PER_TOKEN, Engine
from gatekeeper.simulator.wire import Completion, Token

Handler = Callable[[Request], Awaitable[Response]]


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
        return JSONResponse({"object": "list", "data": data})

    async def chat(request: Request) -> Response:
        arrived = time.monotonic()
        try:
            return await _chat(engine, await request.json(), arrived)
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
            Route("/v1/chat/completions", keyed(chat), methods=["POST"]),
        ]
    )


async def _chat(engine: Engine, request: Json, arrived: float) -> Response:
    if request.get("model", engine.names[0]) not in engine.names:
        return _error(404, f"The model `{request['model']}` does not exist.")
    active = engine.faults(request)
    completion = engine.complete(request, active)
    if completion.prompt_tokens + (request.get("max_tokens") or 0) > engine.profile.context:
        return _error(
            400, f"This model's maximum context length is {engine.profile.context} tokens."
        )
    broken = "server_error" in active and bool(request.get("tools"))
    broken |= "long_prompt" in active and completion.prompt_tokens > engine.profile.context * 0.8
    chunks = engine.generate(completion, arrived, hang="hang" in active)
    if request.get("stream"):
        frames = _stream(completion, chunks, request.get("stream_options") or {}, broken)
        return StreamingResponse(frames, media_type="text/event-stream")
    async for _ in chunks:
        pass
    return _error(500, "A simulated failure.") if broken else JSONResponse(completion.whole())


async def _stream(
    completion: Completion,
    chunks: AsyncGenerator[Sequence[Token], None],
    options: Json,
    broken: bool,
) -> AsyncIterator[str]:
    sent, running = 0, options.get("include_usage") and options.get("continuous_usage_stats")
    yield completion.frame({"role": "assistant", "content": ""})
    async with aclosing(chunks):
        async for chunk in chunks:
            sent += len(chunk)
            yield completion.frame(completion.delta(chunk), tokens=sent if running else None)
    if broken:
        yield f"data: {json.dumps({'error': {'message': 'A simulated failure.', 'code': 500}})}\n\n"
    else:
        yield completion.frame({}, finish=True)
        if options.get("include_usage"):
            yield completion.frame(None, tokens=sent)
    yield "data: [DONE]\n\n"


def _error(status: int, message: str) -> Response:
    error = {"message": message, "type": "SimulatedError", "param": None, "code": status}
    return JSONResponse({"error": error}, status)

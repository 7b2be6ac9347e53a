"""Sends the job's requests to vLLM's app, in its own process, in place of serving it."""

from __future__ import annotations

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from . import report
from .player import Player

CHAT = "/v1/chat/completions"
MAX_CHUNK = 12
UNSTREAMED = 0
CONTROL = "The player works."


def install(uvicorn_server: Any) -> None:
    async def serve(server: Any, *_: object, **__: object) -> None:
        try:
            if not Player.current:
                raise RuntimeError("its server started without the engine core that we replace")
            await _Driver(server.config.app, Player.current).run()
        except Exception as error:
            report.finish_with(RuntimeError(f"{type(error).__name__}: {error}"))
        report.finish()

    uvicorn_server.Server.serve = serve


@dataclass
class _Driver:
    app: Any
    player: Player
    model: str = ""

    async def run(self) -> None:
        self.model = (await self._ask("/v1/models", None))["data"][0]["id"]
        self.player.tokens = await self._tokenize(prompt=CONTROL)
        played = await self._ask("/v1/completions", {"prompt": "Say it.", "max_tokens": 64})
        if played["choices"][0]["text"].strip() != CONTROL:
            raise RuntimeError("what was played did not come back")
        shapes = [await self._send(path, body) for path, body in report.job()["shapes"]]
        turns = [await self._play(turn) for turn in report.job()["turns"]]
        report.facts.update(shapes=shapes, turns=turns, version=import_module("vllm").__version__)

    async def _play(self, turn: Any) -> dict[str, Any] | None:
        """Plays a turn as the template writes it, if it can be told what the model would write."""
        request = turn["request"]
        try:
            prompt = await self._render(request, [])
            whole = [await self._render(request, [each]) for each in turn["messages"]]
        except RuntimeError:  # the template takes no such turn
            return None
        texts = [each[len(prompt) :] for each in whole if each.startswith(prompt)]
        stem, tag, rest = prompt.rpartition("<think>")
        if not texts and tag and not rest.strip() and whole[-1].startswith(stem):
            # The prompt opens the reasoning, and a history leaves all of that out.
            texts = [f"{turn['messages'][0]['reasoning']}\n</think>\n\n{whole[-1][len(stem) :]}"]
        if not texts:
            return None
        self.player.tokens, replies = await self._tokenize(prompt=texts[0]), {}
        for chunk in range(UNSTREAMED, min(self.player.largest_chunk, MAX_CHUNK) + 1):
            self.player.chunk = chunk or 1
            replies[chunk] = await self._send(CHAT, request | {"stream": chunk != UNSTREAMED})
        text = await self._detokenize(self.player.played)
        readers = []
        if turn["calls"] and _calls_in(replies[UNSTREAMED]) != turn["calls"]:
            readers = self._parsers_that_read(text, turn)
        return {"prompt": prompt[-100:], "text": text, "replies": replies, "readers": readers}

    def _parsers_that_read(self, text: str, turn: Any) -> list[str]:
        """Names the tool parsers that find just the right calls in a text."""
        readers, request = [], turn["request"] | {"model": self.model}
        with suppress(Exception):
            manager = _find("ToolParserManager", "tool_parsers", "entrypoints.openai.tool_parsers")
            protocol = "entrypoints.openai.chat_completion.protocol", "entrypoints.openai.protocol"
            asked = _find("ChatCompletionRequest", *protocol)(**request)
            tokenizer = self._tokenizer()
            for name in getattr(manager, "list_registered", manager.tool_parsers.copy)():
                with suppress(Exception):  # most refuse another family's tokenizer
                    parser = _make(manager.get_tool_parser(name), tokenizer, asked.tools)
                    found = parser.extract_tool_calls(text.rpartition("</think>")[2], asked)
                    if _calls(each.model_dump() for each in found.tool_calls) == turn["calls"]:
                        readers.append(name)
        return readers

    def _tokenizer(self) -> Any:
        config = self.player.config.model_config
        return import_module("transformers").AutoTokenizer.from_pretrained(
            config.tokenizer,
            revision=config.tokenizer_revision,
            trust_remote_code=config.trust_remote_code,
        )

    async def _render(self, request: Any, answer: list[Any]) -> str:
        """Returns the prompt of a request or, with an answer, the whole conversation."""
        shared = {key: request[key] for key in ("tools", "chat_template_kwargs") if key in request}
        messages = request["messages"] + answer
        tokens = await self._tokenize(messages=messages, add_generation_prompt=not answer, **shared)
        return await self._detokenize(tokens)

    async def _tokenize(self, **body: Any) -> list[int]:
        return list((await self._ask("/tokenize", body | {"add_special_tokens": False}))["tokens"])

    async def _detokenize(self, tokens: list[int]) -> str:
        return str((await self._ask("/detokenize", {"tokens": tokens}))["prompt"])

    async def _ask(self, path: str, body: Any) -> Any:
        status, text = await self._send(path, body)
        if status != 200:
            raise RuntimeError(f"{path} answered HTTP {status}: {text[:300]}")
        return json.loads(text)

    async def _send(self, path: str, body: Any) -> tuple[int, str]:
        """Calls the app as a server would, and returns the status and the body."""
        content = json.dumps(body | {"model": self.model}).encode() if body else b""
        scope = {
            "type": "http",
            "http_version": "1.1",
            "method": "POST" if body else "GET",
            "scheme": "http",
            "path": path,
            "query_string": b"",
            "headers": [(b"host", b"localhost"), (b"content-type", b"application/json")],
        }
        arriving: asyncio.Queue[Any] = asyncio.Queue()
        arriving.put_nowait({"type": "http.request", "body": content})
        sent: list[Any] = []

        async def send(message: Any) -> None:
            sent.append(message)

        try:
            await self.app(scope, arriving.get, send)
        except Exception:
            if not sent:  # otherwise the app has answered with an error, and raises it for the log
                raise
        return sent[0]["status"], b"".join(m.get("body", b"") for m in sent).decode(
            errors="replace"
        )


def _find(name: str, *modules: str) -> Any:
    """Imports a name from whichever of vLLM's modules has it in this version."""
    for module in modules:
        with suppress(ImportError, AttributeError):
            return getattr(import_module(f"vllm.{module}"), name)
    raise ImportError(name)


def _make(parser: Any, tokenizer: Any, tools: Any) -> Any:
    try:
        return parser(tokenizer, tools)
    except TypeError:  # older ones take the tools from the request
        return parser(tokenizer)


def _calls_in(reply: tuple[int, str]) -> list[Any] | None:
    with suppress(ValueError, LookupError, TypeError):
        return _calls(json.loads(reply[1])["choices"][0]["message"]["tool_calls"])
    return None


def _calls(found: Any) -> list[Any]:
    functions = [each["function"] for each in found]
    return [{"name": f["name"], "arguments": json.loads(f["arguments"] or "{}")} for f in functions]

"""/v1/chat/completions."""

import json
import time
from collections.abc import Iterator, Sequence

from gatekeeper.simulator.completion import Completion, Token, new_id, runs
from gatekeeper.simulator.writers.base import FAILURE, Writer
from gates.client.wire import Json


class ChatWriter(Writer):
    def __init__(self, completion: Completion) -> None:
        super().__init__(completion)
        self._options = completion.request.get("stream_options") or {}
        self._opened: set[int] = set()
        self._sent = 0
        self._envelope = {
            "id": new_id("chatcmpl"),
            "created": int(time.time()),
            "model": completion.request.get("model"),
            "system_fingerprint": completion.checkpoint,  # says who answered
        }

    def whole(self) -> Json:
        message = {"role": "assistant", "content": "", **self._delta(self.completion.tokens)}
        choice = {"index": 0, "message": message, "finish_reason": self.completion.finish_reason}
        body = {**self._envelope, "object": "chat.completion", **self._usage()}
        body["prompt_token_ids"] = self.completion.prompt_ids
        return body | {"choices": [choice | self.completion.logprobs]}

    def begin(self) -> Iterator[Json]:
        yield self._chunk({"role": "assistant", "content": ""})

    def write(self, tokens: Sequence[Token]) -> Iterator[Json]:
        chunk = self._chunk(self._delta(tokens))
        running = self._options.get("include_usage") and self._options.get("continuous_usage_stats")
        yield chunk | self._usage() if running else chunk

    def end(self) -> Iterator[Json]:
        yield self._chunk({}, self.completion.finish_reason)
        if self._options.get("include_usage"):
            yield self._chunk({}) | {"choices": [], **self._usage()}

    def frames(self, events: Iterator[Json]) -> str:
        return "".join(f"data: {json.dumps(each)}\n\n" for each in events)

    def last_frames(self, broken: bool) -> str:
        return (
            self.frames(iter([{"error": FAILURE}]) if broken else self.end()) + "data: [DONE]\n\n"
        )

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return {**self._envelope, "object": "chat.completion.chunk", "choices": [choice]}

    def _delta(self, tokens: Sequence[Token]) -> Json:
        completion, delta = self.completion, Json()
        self._sent += len(tokens)
        for part, text in runs(tokens):
            if part == "reasoning" and "reasoning_renamed" in completion.faults:
                part = "reasoning_content"
            if isinstance(part, str):
                delta[part] = text
                continue
            call: Json = {"index": part, "function": {"arguments": text}}
            if part not in self._opened:
                self._opened.add(part)
                call["function"]["name"] = completion.names[part]
                call |= {"type": "function", "id": completion.ids[part]}
            delta.setdefault("tool_calls", []).append(call)
        return delta

    def _usage(self) -> Json:
        completion = self.completion
        usage = {
            "prompt_tokens": completion.prompt_tokens,
            "completion_tokens": self._sent,
            "total_tokens": completion.prompt_tokens + self._sent,
            "prompt_tokens_details": {"cached_tokens": completion.cached_tokens},
        }
        return {"usage": usage}

"""/v1/messages."""

from collections.abc import Iterator

from gatekeeper.simulator.completion import Part, new_id, runs
from gatekeeper.simulator.writers.base import BlockWriter
from gates.client.dialects.messages import MESSAGES
from gates.client.reply import Call
from gates.client.wire import Json

_KINDS: dict[Part, str] = {"reasoning": "thinking", "content": "text"}


class MessagesWriter(BlockWriter):
    def whole(self) -> Json:
        blocks = [self._block(part, text) for part, text in runs(self.completion.tokens)]
        return self._message() | {"content": blocks, **self._ending(), "usage": self._usage()}

    def begin(self) -> Iterator[Json]:
        message = self._message()
        if "no_input_tokens" in self.completion.faults:
            message["usage"]["input_tokens"] = 0
        yield {"type": "message_start", "message": message}

    def open(self, index: int, part: Part) -> Iterator[Json]:
        yield {
            "type": "content_block_start",
            "index": index,
            "content_block": self._block(part, ""),
        }

    def fill(self, index: int, part: Part, text: str) -> Json:
        delta = {"type": "input_json_delta", "partial_json": text}
        if kind := _KINDS.get(part):
            delta = {"type": f"{kind}_delta", kind: text}
        return {"type": "content_block_delta", "index": index, "delta": delta}

    def close(self, index: int, part: Part) -> Iterator[Json]:
        yield {"type": "content_block_stop", "index": index}

    def end(self) -> Iterator[Json]:
        yield from self.close_last()
        yield {"type": "message_delta", "delta": self._ending(), "usage": self._usage()}
        yield {"type": "message_stop"}

    def _message(self) -> Json:
        return {
            "id": new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": self.completion.request.get("model"),
            "content": [],
            "usage": self._usage() | {"output_tokens": 0},
        }

    def _block(self, part: Part, text: str) -> Json:
        if isinstance(part, int):
            call = {"id": self.completion.ids[part], "name": self.completion.names[part]}
            given = Call(arguments=text).parsed()
            return {"type": "tool_use", **call, "input": text if given is None else given}
        block = {"type": _KINDS[part], _KINDS[part]: text}
        return block | {"signature": "simulated"} if part == "reasoning" else block

    def _ending(self) -> Json:
        reason = self.completion.finish_reason
        if reason == "tool_calls" and "end_turn" in self.completion.faults:
            reason = "stop"
        return {"stop_reason": MESSAGES.finish_words[reason], "stop_sequence": None}

    def _usage(self) -> Json:
        completion = self.completion
        return {"input_tokens": completion.prompt_tokens, "output_tokens": len(completion.tokens)}

"""/v1/responses."""

import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import count

from gatekeeper.simulator.completion import Completion, Part, new_id, runs
from gatekeeper.simulator.writers.base import BlockWriter
from gates.client.wire import Json

_TEXTS: dict[Part, str] = {"reasoning": "reasoning_text", "content": "output_text"}


class ResponsesWriter(BlockWriter):
    def __init__(self, completion: Completion) -> None:
        super().__init__(completion)
        self._ids: dict[Part, str] = defaultdict(lambda: new_id("item"))
        self._numbers = count()

    def whole(self) -> Json:
        completion, cut = self.completion, self.completion.finish_reason == "length"
        read, written = completion.prompt_tokens, len(completion.tokens)
        return self._response() | {
            "status": "incomplete" if cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "output": [self._item(part, text) for part, text in runs(completion.tokens)],
            "usage": {
                "input_tokens": read,
                "input_tokens_details": {"cached_tokens": completion.cached_tokens},
                "output_tokens": written,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": read + written,
            },
        }

    def begin(self) -> Iterator[Json]:
        yield {"type": "response.created", "response": self._response()}

    def open(self, index: int, part: Part) -> Iterator[Json]:
        item = self._item(part, "") | {"status": "in_progress"}
        if part not in _TEXTS:
            yield {"type": "response.output_item.added", "output_index": index, "item": item}
            return
        empty, item["content"] = item["content"][0], []
        yield {"type": "response.output_item.added", "output_index": index, "item": item}
        yield {"type": "response.content_part.added", **self._place(index, part), "part": empty}

    def fill(self, index: int, part: Part, text: str) -> Json:
        kind = _TEXTS.get(part, "function_call_arguments")
        return {
            "type": f"response.{kind}.delta",
            **self._place(index, part),
            "delta": text,
            "logprobs": [],
        }

    def close(self, index: int, part: Part) -> Iterator[Json]:
        item = self._item(part, self.parts[part])
        yield {"type": "response.output_item.done", "output_index": index, "item": item}

    def end(self) -> Iterator[Json]:
        yield from self.close_last()
        if "other_call_id" in self.completion.faults:
            self.completion.ids = [new_id("call") for _ in self.completion.ids]
        response = self.whole()
        yield {"type": f"response.{response['status']}", "response": response}

    def frames(self, events: Iterator[Json]) -> str:
        return super().frames(each | {"sequence_number": next(self._numbers)} for each in events)

    def _place(self, index: int, part: Part) -> Json:
        return {"item_id": self._ids[part], "output_index": index, "content_index": 0}

    def _response(self) -> Json:
        return {
            "id": self._ids["response"],
            "object": "response",
            "created_at": int(time.time()),
            "model": self.completion.request.get("model"),
            "status": "in_progress",
            "output": [],
        }

    def _item(self, part: Part, text: str) -> Json:
        item: Json = {"id": self._ids[part], "status": "completed"}
        if isinstance(part, int):
            call = {"call_id": self.completion.ids[part], "name": self.completion.names[part]}
            return item | {"type": "function_call", **call, "arguments": text}
        content: Json = {"type": _TEXTS[part], "text": text}
        if part == "reasoning":
            return item | {"type": "reasoning", "summary": [], "content": [content]}
        content["annotations"] = []
        return item | {"type": "message", "role": "assistant", "content": [content]}

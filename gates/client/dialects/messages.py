"""/v1/messages, in Anthropic's format."""

import json
from collections import defaultdict
from collections.abc import Iterator

from gates.client.dialects.base import UNFINISHED, Dialect, chat_call, chat_tool
from gates.client.reply import Call, Reply
from gates.client.wire import DONE, Event, Json, text_of, whole_number

_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "pause_turn": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}
# Each kind of delta: the kind of block that it belongs to, and its key.
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("thinking", "signature"),
    "input_json_delta": ("tool_use", "partial_json"),
}
_PROMPT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


class Messages(Dialect):
    name = "messages"
    path = "/v1/messages"
    noun = "a message"
    finish_field = "stop_reason"
    finish_words = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}

    def read_whole(self, reply: Reply, body: Json) -> None:
        _read_blocks(reply, body["content"])
        _read_end(reply, body.get("stop_reason"), body.get("usage") or {})

    def read_stream(self, reply: Reply, stream: Iterator[Event]) -> None:
        assembly = _Assembly(reply)
        try:
            for event in stream:
                if event.data is not DONE:
                    assembly.add(event)
        finally:
            _read_blocks(reply, assembly.blocks())
            _read_end(reply, assembly.reason, assembly.usage)
        if not assembly.stopped:
            reply.error = reply.error or UNFINISHED

    def as_chat(self, request: Json) -> Json:
        messages = []
        if request.get("system"):
            messages.append({"role": "system", "content": request["system"]})
        for message in request["messages"]:
            messages += _chat_messages(message)
        chat = request | {"messages": messages, "stop": request.get("stop_sequences")}
        chat["tools"] = [
            chat_tool(each["name"], each.get("input_schema"), each)
            for each in request.get("tools") or []
        ]
        choice = request.get("tool_choice") or {}
        chat["tool_choice"] = _CHOICES.get(choice.get("type", ""))
        if choice.get("type") == "tool":
            chat["tool_choice"] = {"type": "function", "function": {"name": choice["name"]}}
        if choice.get("disable_parallel_tool_use"):
            chat["parallel_tool_calls"] = False
        return chat

    def from_chat(self, request: Json) -> Json:
        own = {"stop_sequences" if key == "stop" else key: value for key, value in request.items()}
        own["messages"] = [_own_message(e) for e in request["messages"] if e["role"] != "system"]
        if (first := request["messages"][0])["role"] == "system":
            own["system"] = first["content"]
        if "tools" in request:
            own["tools"] = [_own_tool(each["function"]) for each in request["tools"]]
        return own

    def instructed(self, request: Json, system_prompt: str) -> Json:
        if isinstance(own := request.get("system"), list):
            return request | {"system": [{"type": "text", "text": system_prompt}, *own]}
        return request | {"system": "\n\n".join(filter(None, [system_prompt, own]))}

    def continued(self, request: Json, reply: Reply, result: str) -> Json:
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": result}
            for call in reply.calls
        ]
        turns = [
            {"role": "assistant", "content": reply.items},
            {"role": "user", "content": results},
        ]
        return request | {"messages": [*request["messages"], *turns]}


class _Assembly:
    def __init__(self, reply: Reply) -> None:
        self.reason: str | None = None
        self.usage: Json = {}
        self.stopped = False
        self._reply = reply
        self._started = False
        self._blocks: list[Json] = []
        self._open: set[int] = set()
        self._pieces: dict[tuple[int, str], list[str]] = defaultdict(list)

    def add(self, event: Event) -> None:
        data, kind, clashes = event.data, event.data["type"], self._reply.clashes
        if event.name != kind:
            clashes.append(f"a {kind} event lacks that name, and clients pass it over")
        if self._started == (kind == "message_start") and kind != "ping":
            clashes.append("message_start does not come first, or comes twice")
        self._started = True
        if kind == "message_start":
            self._start(data["message"])
        elif kind == "content_block_start":
            if data["index"] != len(self._blocks):
                clashes.append("the indexes of its blocks do not count up from 0")
            self._open.add(len(self._blocks))
            self._blocks.append(data["content_block"])
        elif kind == "content_block_delta":
            self._add_delta(event)
        elif kind == "content_block_stop":
            self._open.discard(data["index"])
        elif kind == "message_delta":
            self.reason = data["delta"].get("stop_reason") or self.reason
            self._count(data.get("usage"))
        elif kind == "message_stop":
            self.stopped = True
            if self._open:
                clashes.append("a block is never stopped, and clients wait for that")

    def blocks(self) -> list[Json]:
        for (index, key), pieces in self._pieces.items():
            self._blocks[index][key] = (self._blocks[index].get(key) or "") + "".join(pieces)
        return self._blocks

    def _start(self, message: Json) -> None:
        self._count(message.get("usage"))
        if not any(self.usage.get(key) for key in _PROMPT_COUNTS):
            self._reply.oddities.add("message_start reports no input tokens")
        for key in {"id", "type", "role", "model", "content", "usage"} - message.keys():
            self._reply.oddities.add(f"message_start has no {key}")

    def _add_delta(self, event: Event) -> None:
        index, delta = event.data["index"], event.data["delta"]
        if delta["type"] not in _DELTAS:
            return
        kind, key = _DELTAS[delta["type"]]
        if index not in self._open or self._blocks[index]["type"] != kind:
            self._reply.clashes.append(f"a {delta['type']} is for no open {kind} block")
            return
        self._pieces[index, key].append(delta[key])
        self._reply.arrivals.append((event.arrived, None))
        self._reply.finished_early |= bool(self.reason)

    def _count(self, usage: Json | None) -> None:
        self.usage |= {key: value for key, value in (usage or {}).items() if value is not None}


def _read_blocks(reply: Reply, blocks: list[Json]) -> None:
    reply.items = blocks
    reply.content = "".join(each["text"] for each in blocks if each["type"] == "text")
    reply.reasoning = "".join(each["thinking"] for each in blocks if each["type"] == "thinking")
    for block in blocks:
        if block["type"] == "tool_use":
            arguments = block.pop("partial_json", "")
            if not arguments:
                given = block.get("input")
                arguments = json.dumps(given) if isinstance(given, dict) else [given]
            call = Call(str(block.get("id") or ""), "function", block.get("name") or "", arguments)
            block["input"] = call.parsed() or {}
            reply.calls.append(call)


def _read_end(reply: Reply, reason: str | None, usage: Json) -> None:
    if reason:
        reply.finish_reason = _REASONS.get(reason, "unknown")
        reply.finish_words = {**reply.finish_words, reply.finish_reason: reason}
    reply.completion_tokens = whole_number(usage.get("output_tokens"))
    reply.cached_tokens = whole_number(usage.get("cache_read_input_tokens"))
    if whole_number(usage.get("input_tokens")) is not None:
        reply.prompt_tokens = sum(whole_number(usage.get(key)) or 0 for key in _PROMPT_COUNTS)


def _own_tool(function: Json) -> Json:
    return {"input_schema" if key == "parameters" else key: v for key, v in function.items()}


def _own_message(message: Json) -> Json:
    if message["role"] == "tool":
        result = {"tool_use_id": message["tool_call_id"], "content": message["content"]}
        return {"role": "user", "content": [{"type": "tool_result", **result}]}
    uses = [
        {
            "type": "tool_use",
            "id": call["id"],
            "name": call["function"]["name"],
            "input": json.loads(call["function"]["arguments"]),
        }
        for call in message.get("tool_calls", [])
    ]
    return {"role": message["role"], "content": uses or message["content"]}


def _chat_messages(message: Json) -> list[Json]:
    """Returns one message as chat has it, where each tool result is a message of its own."""
    if isinstance(message["content"], str):
        return [message]
    by_kind = defaultdict(list)
    for block in message["content"]:
        by_kind[block["type"]].append(block)
    results = [
        {"role": "tool", "tool_call_id": each["tool_use_id"], "content": each.get("content")}
        for each in by_kind["tool_result"]
    ]
    if results and not by_kind["text"]:
        return results
    own = {"role": message["role"], "content": text_of(by_kind["text"])}
    if by_kind["thinking"]:
        own["reasoning"] = "".join(each["thinking"] for each in by_kind["thinking"])
    if by_kind["tool_use"]:
        own["tool_calls"] = [
            chat_call(each["id"], each["name"], json.dumps(each["input"]))
            for each in by_kind["tool_use"]
        ]
    return [*results, own]


MESSAGES = Messages()

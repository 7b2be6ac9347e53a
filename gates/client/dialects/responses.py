"""/v1/responses."""

from collections import defaultdict
from collections.abc import Iterator

from gates.client.dialects.base import UNFINISHED, Dialect, chat_call, chat_tool
from gates.client.reply import Call, Reply
from gates.client.wire import ErrorInside, Event, Json, text_of, whole_number

_ENDS = ("response.completed", "response.incomplete", "response.failed")
_DELTAS = {
    "response.output_text.delta": "content",
    "response.refusal.delta": "content",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.function_call_arguments.delta": "arguments",
}


class Responses(Dialect):
    name = "responses"
    path = "/v1/responses"
    noun = "a response"
    budget = "max_output_tokens"
    finish_field = "status"
    finish_words = {"stop": "completed", "tool_calls": "completed", "length": "incomplete"}

    def read_whole(self, reply: Reply, body: Json) -> None:
        _read_items(reply, body["output"])
        _read_end(reply, body)

    def read_stream(self, reply: Reply, stream: Iterator[Event]) -> None:
        """Reads the finished items, as Codex does.

        Other clients read the deltas, or the last event, so all three have to agree.
        """
        assembly = _Assembly(reply)
        for number, event in enumerate(stream):
            kind = event.data["type"]
            if not number and kind != "response.created":
                reply.clashes.append("response.created does not come first")
            if kind in _ENDS:
                assembly.end(event.data["response"])
                return
            assembly.add(event)
        reply.error = reply.error or UNFINISHED

    def as_chat(self, request: Json) -> Json:
        messages: list[Json] = []
        if request.get("instructions"):
            messages.append({"role": "system", "content": request["instructions"]})
        for item in _input_items(request):
            _add_chat_message(messages, item)
        chat = request | {"messages": messages, "max_tokens": request.get(self.budget)}
        chat["tools"] = list(_chat_tools(request.get("tools") or []))
        choice = request.get("tool_choice")
        if isinstance(choice, dict):
            named = choice.get("type") == "function"
            chat["tool_choice"] = {"function": {"name": choice["name"]}} if named else None
        return chat

    def from_chat(self, request: Json) -> Json:
        own = {self.budget if key == "max_tokens" else key: v for key, v in request.items()}
        messages = own.pop("messages")
        own["input"] = [item for each in messages for item in _own_items(each)]
        if messages[0]["role"] == "system":
            own["instructions"] = own["input"].pop(0)["content"]
        if "tools" in request:
            tools = (each["function"] for each in request["tools"])
            own["tools"] = [{"type": "function", **each, "strict": False} for each in tools]
        return own | {"store": False}

    def instructed(self, request: Json, system_prompt: str) -> Json:
        both = filter(None, [system_prompt, request.get("instructions")])
        return request | {"instructions": "\n\n".join(both)}

    def continued(self, request: Json, reply: Reply, result: str) -> Json:
        results = [
            {"type": "function_call_output", "call_id": call.id, "output": result}
            for call in reply.calls
        ]
        return request | {"input": [*_input_items(request), *reply.items, *results]}


class _Assembly:
    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._added: dict[int, Json] = {}
        self._with_part: set[int] = set()
        self._done: list[tuple[int, Json]] = []
        self._pieces: dict[tuple[int, str], list[str]] = defaultdict(list)

    def add(self, event: Event) -> None:
        data, kind = event.data, event.data["type"]
        if kind == "response.output_item.added":
            item = self._added[data["output_index"]] = data["item"]
            if item["type"] == "function_call" and not (item.get("name") and item.get("call_id")):
                self._reply.oddities.add("a call is added without its name or its call_id")
        elif kind == "response.content_part.added":
            self._with_part.add(data["output_index"])
        elif kind == "response.output_item.done":
            self._done.append((data["output_index"], data["item"]))
        elif kind in _DELTAS:
            self._add_delta(data, _DELTAS[kind])
            self._reply.arrivals.append((event.arrived, None))

    def end(self, response: Json) -> None:
        reply = self._reply
        _read_items(reply, [item for _, item in self._done])
        _read_end(reply, response)
        if reply.reasoning.strip() and not self._streamed("reasoning"):
            reply.oddities.add("its reasoning is not streamed")
        others = {
            "its first event": [*self._added.values()],
            "response.completed": response.get("output") or [],
        }
        for where, items in others.items():
            if (ids := _call_ids(items)) and reply.calls and ids != _call_ids(reply.items):
                reply.oddities.add(f"a streamed call has another call_id in {where}")
        if reply.finish_reason != "length":
            reply.clashes += self._disagreements(response)

    def _add_delta(self, data: Json, part: str) -> None:
        index, reply = data["output_index"], self._reply
        if index not in self._added:
            reply.clashes.append("a delta is for an item that was never added")
        elif data.get("item_id") != self._added[index].get("id"):
            reply.oddities.add("a delta does not have its item's id")
        if part == "content" and index not in self._with_part:
            reply.oddities.add("a text comes without response.content_part.added")
        self._pieces[index, part].append(data["delta"])

    def _streamed(self, part: str) -> str:
        return "".join("".join(each) for key, each in self._pieces.items() if key[1] == part)

    def _disagreements(self, response: Json) -> Iterator[str]:
        last = Reply(self._reply.status, "")
        _read_items(last, response.get("output") or [])
        if last.items and _made(last) != _made(self._reply):
            yield "the last event has other calls than the stream had"
        for index, item in self._done:
            streamed = Call(arguments="".join(self._pieces.get((index, "arguments"), [])))
            whole = Call(arguments=item.get("arguments"))
            if streamed.arguments and streamed.parsed() != whole.parsed():
                yield "the deltas of a call do not add up to its arguments"
        if self._streamed("content").split() != self._reply.content.split():
            yield "the deltas do not add up to its text"


def _full_name(item: Json) -> str:
    return ".".join(filter(None, [item.get("namespace"), item.get("name")]))


def _input_items(request: Json) -> list[Json]:
    given = request["input"]
    return [{"role": "user", "content": given}] if isinstance(given, str) else list(given)


def _read_items(reply: Reply, items: list[Json]) -> None:
    reply.items = items
    for item in items:
        if item["type"] == "message":
            reply.content += text_of(item["content"])
        elif item["type"] == "reasoning":
            reply.reasoning += text_of(item.get("content") or item.get("summary"))
        elif item["type"] == "function_call":
            call_id, name = str(item.get("call_id") or ""), _full_name(item)
            reply.calls.append(Call(call_id, "function", name, item.get("arguments")))
        elif item["type"].endswith("_call"):  # of a free-form tool, or one of the server's own
            reply.other_calls += 1


def _read_end(reply: Reply, response: Json) -> None:
    status, usage = response.get("status"), response.get("usage") or {}
    if status in ("failed", "cancelled"):
        raise ErrorInside((response.get("error") or {}).get("message") or f"it has {status}")
    if status == "completed":
        reply.finish_reason = "tool_calls" if reply.calls else "stop"
    elif status == "incomplete":
        reason = (response.get("incomplete_details") or {}).get("reason")
        reply.finish_reason = "content_filter" if reason == "content_filter" else "length"
    else:
        reply.finish_reason = "unknown"
        reply.finish_words = {"unknown": str(status)}
    reply.prompt_tokens = whole_number(usage.get("input_tokens"))
    reply.completion_tokens = whole_number(usage.get("output_tokens"))
    reply.cached_tokens = whole_number(
        (usage.get("input_tokens_details") or {}).get("cached_tokens")
    )
    reply.reasoning_tokens = whole_number(
        (usage.get("output_tokens_details") or {}).get("reasoning_tokens")
    )
    reply.note_total(usage.get("total_tokens"))


def _call_ids(items: list[Json]) -> list[str]:
    return [each["call_id"] for each in items if each.get("call_id")]


def _made(reply: Reply) -> list[tuple[str, Json | None]]:
    return [(call.name, call.parsed()) for call in reply.calls]


def _own_items(message: Json) -> list[Json]:
    if message["role"] == "tool":
        result = {"call_id": message["tool_call_id"], "output": message["content"]}
        return [{"type": "function_call_output", **result}]
    if not (calls := message.get("tool_calls")):
        return [message]
    return [{"type": "function_call", "call_id": each["id"], **each["function"]} for each in calls]


def _add_chat_message(messages: list[Json], item: Json) -> None:
    """Adds an item. Reasoning, text and calls that follow each other are one turn in chat."""
    kind = item.get("type") or "message"
    if kind.endswith("_call_output"):
        result = {"tool_call_id": item["call_id"], "content": item.get("output")}
        messages.append({"role": "tool", **result})
        return
    if kind == "message" and item["role"] != "assistant":
        messages.append({"role": item["role"], "content": item["content"]})
        return
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": ""})
    turn = messages[-1]
    if kind == "message":
        turn["content"] += text_of(item["content"])
    elif kind == "reasoning":
        turn["reasoning"] = text_of(item.get("content") or item.get("summary"))
    elif kind.endswith("_call"):
        arguments = item.get("arguments", item.get("input"))
        turn.setdefault("tool_calls", []).append(
            chat_call(item.get("call_id"), _full_name(item), arguments)
        )


def _chat_tools(tools: list[Json]) -> Iterator[Json]:
    """Yields those in a namespace first, since the last of one name is the one that counts."""
    for tool in sorted(tools, key=lambda each: each["type"] != "namespace"):
        if tool["type"] == "namespace":
            # A call may leave out the namespace, and is then held to no schema.
            for each in tool["tools"]:
                yield chat_tool(f"{tool['name']}.{each['name']}", each.get("parameters"), each)
                yield chat_tool(each["name"], None, {})
        elif "name" in tool:
            yield chat_tool(tool["name"], tool.get("parameters"), tool)


RESPONSES = Responses()

"""/v1/responses."""

from collections import defaultdict
from collections.abc import Iterator

from gates.client.dialects.base import UNFINISHED, Dialect, chat_call, chat_tool
from gates.client.reply import Call, Reply
from gates.client.wire import DONE, ErrorInside, Event, Json, text_of, whole_number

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
        added: set[int] = set()
        done: list[tuple[int, Json]] = []
        pieces: dict[tuple[int, str], list[str]] = defaultdict(list)
        for number, event in enumerate(stream):
            data, kind = event.data, event.data["type"]
            if not number and kind != "response.created" and data is not DONE:
                reply.clashes.append("response.created does not come first")
            if kind == "response.output_item.added":
                added.add(data["output_index"])
            elif kind == "response.output_item.done":
                done.append((data["output_index"], data["item"]))
            elif kind in _DELTAS:
                if data["output_index"] not in added:
                    reply.clashes.append("a delta is for an item that was never added")
                pieces[data["output_index"], _DELTAS[kind]].append(data["delta"])
                reply.arrivals.append((event.arrived, None))
            elif kind in _ENDS:
                _read_items(reply, [item for _, item in done])
                _read_end(reply, data["response"])
                if reply.finish_reason != "length":
                    reply.clashes += _disagreements(reply, done, pieces, data["response"])
                return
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

    def instructed(self, request: Json, system_prompt: str) -> Json:
        both = filter(None, [system_prompt, request.get("instructions")])
        return request | {"instructions": "\n\n".join(both)}

    def continued(self, request: Json, reply: Reply, result: str) -> Json:
        results = [
            {"type": "function_call_output", "call_id": call.id, "output": result}
            for call in reply.calls
        ]
        return request | {"input": [*_input_items(request), *reply.items, *results]}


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
            call_id, name = str(item.get("call_id") or ""), item.get("name") or ""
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


def _disagreements(
    reply: Reply,
    done: list[tuple[int, Json]],
    pieces: dict[tuple[int, str], list[str]],
    response: Json,
) -> Iterator[str]:
    last = Reply(reply.status, "")
    _read_items(last, response.get("output") or [])
    if last.items and _made(last) != _made(reply):
        yield "the last event has other calls than the stream had"
    for index, item in done:
        streamed = Call(arguments="".join(pieces.get((index, "arguments"), [])))
        if (
            streamed.arguments
            and streamed.parsed() != Call(arguments=item.get("arguments")).parsed()
        ):
            yield "the deltas of a call do not add up to its arguments"
    text = "".join("".join(each) for (_, part), each in pieces.items() if part == "content")
    if text.split() != reply.content.split():
        yield "the deltas do not add up to its text"


def _made(reply: Reply) -> list[tuple[str, Json | None]]:
    return [(call.name, call.parsed()) for call in reply.calls]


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
            chat_call(item.get("call_id"), item.get("name"), arguments)
        )


def _chat_tools(tools: list[Json]) -> Iterator[Json]:
    for tool in tools:
        if tool["type"] == "namespace":
            yield from _chat_tools(tool["tools"])
        elif "name" in tool:
            yield chat_tool(tool["name"], tool.get("parameters"), tool)


RESPONSES = Responses()

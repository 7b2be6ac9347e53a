"""/v1/chat/completions."""

from collections.abc import Iterator
from typing import Any

from gates.client.dialects.base import UNFINISHED, Dialect
from gates.client.reply import Call, Reply
from gates.client.wire import DONE, Event, Json, text_of

REASONING_FIELDS = ("reasoning", "reasoning_content")


class Chat(Dialect):
    name = "chat"
    path = "/v1/chat/completions"
    noun = "a chat completion"

    def read_whole(self, reply: Reply, body: Json) -> None:
        _read_usage(reply, body)
        choice = body["choices"][0]
        reply.content, reply.reasoning = _texts(reply, choice["message"])
        reply.finish_reason = choice.get("finish_reason")
        for entry in choice["message"].get("tool_calls") or []:
            function = entry.get("function") or {}
            names = (entry.get("id"), entry.get("type"), function.get("name"))
            call_id, kind, name = (str(value or "") for value in names)
            reply.calls.append(Call(call_id, kind, name, function.get("arguments")))

    def read_stream(self, reply: Reply, stream: Iterator[Event]) -> None:
        by_index: dict[int, Call] = {}
        texts: list[tuple[str, str]] = []  # joined once: adding each piece takes quadratic time
        done = False
        try:
            for event in stream:
                done = event.data is DONE
                _read_usage(reply, event.data)
                for choice in event.data.get("choices") or []:
                    if not choice.get("index"):  # only the first of several choices is judged
                        texts.append(_read_choice(reply, by_index, event, choice))
        finally:
            reply.content = "".join(content for content, _ in texts)
            reply.reasoning = "".join(reasoning for _, reasoning in texts)
            for call in reply.calls:
                call.arguments = "".join(call.pieces) if call.arguments == "" else call.arguments
        if sorted(by_index) != list(range(len(by_index))):
            reply.clashes.append(f"call indexes {sorted(by_index)} do not count up from 0")
        if not done and not reply.finish_reason:
            reply.error = reply.error or UNFINISHED

    def as_chat(self, request: Json) -> Json:
        return request

    def from_chat(self, request: Json) -> Json:
        return request

    def instructed(self, request: Json, system_prompt: str) -> Json:
        """Joins it to an existing system message, since many templates refuse a second."""
        first, *rest = messages = request["messages"]
        if first["role"] != "system":
            return request | {"messages": [{"role": "system", "content": system_prompt}, *messages]}
        joined: Any = f"{system_prompt}\n\n{first['content']}"
        if isinstance(first["content"], list):
            joined = [{"type": "text", "text": system_prompt}, *first["content"]]
        return request | {"messages": [first | {"content": joined}, *rest]}

    def continued(self, request: Json, reply: Reply, result: str) -> Json:
        turn = reply.as_message() | dict.fromkeys(reply.reasoning_fields, reply.reasoning)
        results = [{"role": "tool", "tool_call_id": c.id, "content": result} for c in reply.calls]
        return request | {"messages": [*request["messages"], turn, *results]}

    def shared_settings(self, settings: Json) -> Json:
        """Leaves out a budget, which would override each request's own."""
        return {name: value for name, value in settings.items() if name != "max_completion_tokens"}


def _read_choice(
    reply: Reply, by_index: dict[int, Call], event: Event, choice: Json
) -> tuple[str, str]:
    delta = choice.get("delta") or {}
    entries = delta.get("tool_calls") or []
    for entry in entries:
        _merge_delta(reply, by_index, entry)
    texts = _texts(reply, delta)
    if any(texts) or entries:
        running = (event.data.get("usage") or {}).get("completion_tokens")
        reply.arrivals.append((event.arrived, running))
        reply.finished_early |= bool(reply.finish_reason)
    if reply.finish_reason not in ("length", "abort", "error"):  # never to be papered over
        reply.finish_reason = choice.get("finish_reason") or reply.finish_reason
    return texts


def _merge_delta(reply: Reply, by_index: dict[int, Call], entry: Json) -> None:
    index = entry.get("index")
    if not isinstance(index, int):
        reply.clashes.append("a tool call delta has no index")
        index = next(reversed(by_index), 0)
    call = by_index.get(index)
    if call and call.id and entry.get("id") not in (None, "", call.id):
        reply.clashes.append(f"two calls share index {index}")
        call = None
    if call is None:
        call = by_index[index] = Call()
        reply.calls.append(call)
    function = entry.get("function") or {}
    if not isinstance(entry.get("id") or "", str):
        reply.clashes.append("a call's id is not a string")
    call.id = str(entry.get("id") or call.id)
    call.type = str(entry.get("type") or call.type)
    if call.name and function.get("name") == call.name:
        reply.clashes.append("a call's name is sent again, and clients join the two")
    elif call.name and call.pieces and function.get("name"):
        reply.clashes.append(f"a second name follows the arguments at index {index}")
    call.name += function.get("name") or ""
    arguments = function.get("arguments")
    if isinstance(arguments, str):
        if arguments:
            call.pieces.append(arguments)
    elif arguments is not None:
        call.arguments = arguments


def _read_usage(reply: Reply, body: Json) -> None:
    if not (usage := body.get("usage")):
        return
    details = (usage.get(f"{part}_tokens_details") or {} for part in ("prompt", "completion"))
    counts = {name: value for each in (usage, *details) for name, value in each.items()}
    for name in ("completion_tokens", "prompt_tokens", "cached_tokens", "reasoning_tokens"):
        if isinstance(counts.get(name), int):
            setattr(reply, name, counts[name])
    reply.note_total(usage.get("total_tokens"))


def _texts(reply: Reply, message: Json) -> tuple[str, str]:
    fields = [name for name in REASONING_FIELDS if message.get(name)]
    reply.reasoning_fields.update(fields)
    reasoning = message[fields[0]] if fields else ""
    if not isinstance(reasoning, str):
        raise TypeError("reasoning is text")
    return text_of(message.get("content") or message.get("refusal")), reasoning


CHAT = Chat()

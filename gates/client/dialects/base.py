"""What a dialect is."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from gates.client.reply import MAX_REPLY_BYTES, Received, Reply
from gates.client.wire import STREAM_START, ErrorInside, Event, Json, document, error_text, events
from gates.common.units import clip

UNFINISHED = "the stream ended before the reply was finished"


class Dialect(ABC):
    name: ClassVar[str]
    path: ClassVar[str]
    noun: ClassVar[str]  # for one of its replies
    budget: ClassVar[str] = "max_tokens"  # the request's key that limits the reply
    finish_field: ClassVar[str] = "finish_reason"
    finish_words: ClassVar[Mapping[str, str]] = {}  # its own, by those of chat completions

    def read(self, status: int, received: Sequence[Received], failure: str | None = None) -> Reply:
        """Parses a whole response. That waits for the last byte, so as not to disturb timing."""
        body = b"".join(data for _, data in received)
        reply = Reply(status, body[:MAX_REPLY_BYTES].decode(errors="replace"), error=failure)
        reply.lost = failure is not None
        reply.finish_field, reply.finish_words = self.finish_field, self.finish_words
        if len(body) > MAX_REPLY_BYTES:
            reply.error = f"the reply is larger than the limit of {MAX_REPLY_BYTES // 2**20} MiB"
        elif status != 200:
            reply.error = failure or f"HTTP {status}: {error_text(reply.raw)}"
        else:
            reply.streamed = bool(STREAM_START.match(body))
            self._read_body(reply, received)
        return reply

    def _read_body(self, reply: Reply, received: Sequence[Received]) -> None:
        try:
            if reply.streamed:
                self.read_stream(reply, events(received))
            else:
                self.read_whole(reply, document(reply.raw.removeprefix("\ufeff")))
        except ErrorInside as error:
            reply.error = f"an error inside HTTP 200: {error}"
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
            reply.error = reply.error or f"the reply is not {self.noun}: {clip(reply.raw)!r}"

    @abstractmethod
    def read_whole(self, reply: Reply, body: Json) -> None: ...

    @abstractmethod
    def read_stream(self, reply: Reply, stream: Iterator[Event]) -> None:
        """Assembles it as the API's own clients do, and notes what they would stumble on."""

    @abstractmethod
    def as_chat(self, request: Json) -> Json:
        """Returns a request as a chat completion's, which is the form that the checker reads."""

    @abstractmethod
    def from_chat(self, request: Json) -> Json:
        """Returns a chat request of texts, calls and results in this API's form."""

    @abstractmethod
    def instructed(self, request: Json, system_prompt: str) -> Json:
        """Returns the request with a system prompt before any that it has."""

    @abstractmethod
    def continued(self, request: Json, reply: Reply, result: str) -> Json:
        """Returns the next request: the reply as it came, and that result for each of its calls."""

    def shared_settings(self, settings: Json) -> Json:
        """Returns those of a chat client's settings that this API has too."""
        shared = ("temperature", "top_p", "top_k", "chat_template_kwargs")
        return {name: value for name, value in settings.items() if name in shared}


def chat_call(call_id: object, name: object, arguments: object) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def chat_tool(name: object, schema: object, declared: Json) -> Json:
    more = {key: declared[key] for key in ("description", "strict") if key in declared}
    return {"type": "function", "function": {"name": name, **more, "parameters": schema}}

"""A reply as a client has it in the end, whichever API it came by."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

MAX_REPLY_BYTES = 16 * 2**20
_FULL_CONTEXT = re.compile(r"context (length|size|window)|maximum model length", re.IGNORECASE)

Received = tuple[float, bytes]  # when, and what


@dataclass
class Call:
    id: str = ""
    type: str = ""
    name: str = ""
    arguments: Any = ""  # a string, unless the server is at fault
    pieces: list[str] = field(default_factory=list, repr=False, compare=False)

    def parsed(self) -> dict[str, Any] | None:
        """Returns the arguments, if they are a string that holds exactly one JSON object."""
        if not isinstance(self.arguments, str):
            return None
        try:
            value = json.loads(self.arguments or "{}", parse_constant=_refuse_constant)
        except (ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) else None


@dataclass
class Reply:
    status: int
    raw: str
    content: str = ""
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    other_calls: int = 0  # of tools that take no JSON, which are not judged
    reasoning_fields: set[str] = field(default_factory=set)  # where the API has more than one
    items: list[dict[str, Any]] = field(default_factory=list)  # its blocks, to be sent back
    finish_reason: str | None = None  # in the words of chat completions
    # The API's own name for that field, and its words for those reasons.
    finish_field: str = "finish_reason"
    finish_words: Mapping[str, str] = field(default_factory=dict)
    finished_early: bool = False  # output came after a finish_reason
    completion_tokens: int | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    sent: float = 0
    seconds: float = 0
    streamed: bool = False
    error: str | None = None
    lost: bool = False  # the engine hung or the connection failed, so no whole response came
    clashes: list[str] = field(default_factory=list)
    oddities: set[str] = field(default_factory=set)  # that only the stricter clients stumble on
    # For each chunk with output: its arrival, and the running token count if it had one.
    arrivals: list[tuple[float, int | None]] = field(default_factory=list)

    @property
    def answer(self) -> str:
        """Returns the content without the thinking that is left in it with no reasoning parser."""
        return self.content.rpartition("</think>")[2].strip()

    @property
    def overflowed(self) -> bool:
        """Tells whether the request was refused as too long for the context."""
        return self.status == 400 and bool(_FULL_CONTEXT.search(self.raw))

    def note_total(self, total: object) -> None:
        """Notes a usage whose total is not the sum of its parts."""
        if total != (self.prompt_tokens or 0) + (self.completion_tokens or 0):
            self.oddities.add("total_tokens is not the sum of its usage")

    def as_message(self) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant", "content": self.content}
        if self.calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments or "{}"},
                }
                for call in self.calls
            ]
        return message

    def as_completion(self) -> dict[str, Any]:
        """Returns it whole as a chat completion, whichever way it came."""
        message = self.as_message() | {"reasoning": self.reasoning}
        return {"choices": [{"message": message, "finish_reason": self.finish_reason}]}


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")

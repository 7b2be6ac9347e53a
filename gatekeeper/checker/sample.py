"""One live request and its reply, parsed from what the router copied."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from gatekeeper.router.http.messages import Request, Response
from gates.client.dialects.base import Dialect
from gates.client.dialects.known import DIALECTS, known_path
from gates.client.reply import Received, Reply
from gates.common.digests import digest


@dataclass
class Sample:
    request: Request
    response: Response
    received: list[Received]  # the pieces of the response's body, in seconds since it was sent
    client: str
    load: int | None  # the most requests that the engine had meanwhile. None if it was not timed

    @classmethod
    def parse(cls, facts: dict[str, Any], raw_request: bytes, raw_reply: bytes) -> Self:
        response, received, position = Response(), [], 0
        for at, size in facts.get("arrivals") or [(0, len(raw_reply))]:
            known = len(response.body)
            response.feed(raw_reply[position : (position := position + size)])
            received.append((at, bytes(response.body[known:])))
        return cls(Request(raw_request), response, received, facts["client"], facts.get("load"))

    @property
    def dialect(self) -> Dialect:
        return DIALECTS[known_path(self.request.url.decode())]

    @cached_property
    def body(self) -> Any:
        return json.loads(self.request.body)

    @cached_property
    def chat(self) -> dict[str, Any]:
        return self.dialect.as_chat(self.body)

    @cached_property
    def reply(self) -> Reply:
        return self.dialect.read(self.response.status, self.received)

    @property
    def turn(self) -> int:
        return 1 + sum(each.get("role") == "assistant" for each in self.chat["messages"])

    @cached_property
    def session(self) -> str | None:
        """Returns a hash of how its conversation began, or None for a first turn."""
        roles = [each.get("role") for each in self.chat["messages"]]
        if "assistant" not in roles:
            return None
        return digest(self.chat["messages"][: roles.index("assistant") + 1])[:8]

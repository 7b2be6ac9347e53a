"""What a simulated model does in a coding agent's session. It finds its answers in the prompt."""

import json
import re
from itertools import pairwise

from gatekeeper.simulator.answer import Answer
from gates.client.wire import Json

_TICKET = re.compile(r"Open the ticket of (\S+)\. ")
_COPY = re.compile(r"You have read (\S+)\. Write an exact copy of it to (\S+)\.")


def in_session(messages: list[Json], question: str) -> Answer | None:
    if asked := _TICKET.match(question):
        ticket = re.search(r"LANE-\d+", _file(messages, asked[1]))
        return Answer(calls=[("open_ticket", json.dumps({"id": ticket[0] if ticket else "?"}))])
    if asked := _COPY.match(question):
        arguments = {"path": asked[2], "content": _file(messages, asked[1])}
        return Answer(calls=[("write_file", json.dumps(arguments))])
    return None


def _file(messages: list[Json], path: str) -> str:
    """Returns the result that follows the call which names that path."""
    for call, result in pairwise(messages):
        if result["role"] == "tool" and path in str(call):
            return str(result["content"])
    return ""

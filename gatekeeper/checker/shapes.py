"""Tells kinds of request apart, so that one which used to be served is known when it is refused."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from gates.client.dialects.base import Dialect
from gates.client.reply import Call
from gates.common.digests import digest

# These differ from one request of a session to the next, or from one session to the next.
_VARYING = frozenset(
    """messages input system instructions metadata client_metadata user seed prompt_cache_key
    previous_response_id safety_identifier cache_salt max_tokens max_completion_tokens
    max_output_tokens""".split()
)


def shape_of(dialect: Dialect, chat: dict[str, Any]) -> str:
    """Returns the path, and a hash of the options, the tools, the roles and their order."""
    options = {key: None if key in _VARYING else value for key, value in chat.items()}
    turns = [sorted(set(_features(each))) for each in chat["messages"]]
    order = sorted({str(pair) for pair in pairwise([None, *turns])})
    budget = chat.get("max_completion_tokens") or chat.get("max_tokens") or 1
    size = budget.bit_length() if isinstance(budget, int) and budget > 0 else None
    return f"{dialect.path} {digest([options, order, size])[:12]}"


def _features(message: dict[str, Any]) -> Iterator[str]:
    yield str(message.get("role"))
    if isinstance(content := message.get("content"), list):
        kinds = Counter(str(part.get("type")) for part in content)
        yield from (kind if "text" in kind else f"{times} {kind}" for kind, times in kinds.items())
    for call in message.get("tool_calls") or []:
        is_sound = Call(arguments=call["function"].get("arguments")).parsed() is not None
        yield "call" if is_sound else "broken call"

"""Finds the dialect of a request."""

from gates.client.dialects.base import Dialect
from gates.client.dialects.chat import CHAT
from gates.client.dialects.messages import MESSAGES
from gates.client.dialects.responses import RESPONSES
from gates.client.wire import Json
from gates.common.units import clip

DIALECTS: dict[str, Dialect] = {each.path: each for each in (CHAT, MESSAGES, RESPONSES)}

_MESSAGES_KEYS = {"system", "stop_sequences", "anthropic_version"}
_MESSAGES_BLOCKS = ("tool_use", "tool_result", "thinking")


def known_path(url: str) -> str:
    """Returns the API's path that a URL ends in."""
    for path in DIALECTS:
        if url.partition("?")[0].endswith(path.removeprefix("/v1")):
            return path
    raise ValueError(f"'{clip(url)}' is not known. Use one of: {', '.join(DIALECTS)}.")


def dialect_of(request: Json) -> Dialect:
    """Tells it from a body that came without its path. A plain conversation counts as chat."""
    if "input" in request and "messages" not in request:
        return RESPONSES
    contents = [each.get("content") for each in _objects(request.get("messages"))]
    blocks = [block.get("type") for content in contents for block in _objects(content)]
    own_tools = any("input_schema" in each for each in _objects(request.get("tools")))
    if own_tools or request.keys() & _MESSAGES_KEYS or any(b in _MESSAGES_BLOCKS for b in blocks):
        return MESSAGES
    return CHAT


def _objects(value: object) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []

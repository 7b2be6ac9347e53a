"""A coding agent's conversation at a chosen depth. A deeper one begins with each shallower one."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from gates.client.dialects.base import chat_call
from gates.probes.probe import Json
from gates.probes.repository import TOOLS, SourceFile, source_file, system_prompt
from gates.target import Target, user

USUAL_DEPTH = 32 * 1024
REPEATABLE_DEPTH = 50_000  # the baseline may have to read so much again with the lane closed
FULL_SIZE_CONTEXT = 16 * 1024  # in a smaller one, all of these sizes shrink with it

# In tokens.
OPENING = 6 * 1024  # several of a hybrid model's large cache blocks, and a strain on no engine
SYSTEM_PROMPT = 1500
LONG_FILE = 2400  # more than the 2,048 at which some checkpoints cap their replies
USUAL_FILE = 1200
SHORT_FILE = 400
AROUND_A_FILE = 50  # its call, and the template's markup
REPLY_ROOM = 5400
GROWTH = 8 * 1024  # between two requests

_SAMPLE = source_file(0, 4000).text


@dataclass(frozen=True)
class Conversation:
    system: str
    tools: tuple[Json, ...]
    files: tuple[SourceFile, ...]  # that the agent has read, in that order
    long_file_tokens: int

    @property
    def long_file(self) -> SourceFile:
        return self.files[1]

    def file_at(self, position: float) -> SourceFile:
        return self.files[round(position * (len(self.files) - 1))]

    def request(self, *last: Json, files: int | None = None) -> Json:
        """Returns a chat request in which these messages follow so many of the files.

        They begin with a user's turn, since some templates render the calls before one otherwise.
        """
        messages = [{"role": "system", "content": self.system}, user("Read the repository.")]
        for number, file in enumerate(self.files[:files]):
            # Mistral's templates want ids of nine letters and digits.
            read = chat_call(f"call{number:05}", "read_file", json.dumps({"path": file.path}))
            messages.append({"role": "assistant", "content": "", "tool_calls": [read]})
            messages.append({"role": "tool", "tool_call_id": read["id"], "content": file.text})
        messages.append({"role": "assistant", "content": "I have read them."})
        return {"messages": [*messages, *last], "tools": list(self.tools)}

    def on_the_way(self) -> Iterator[Json]:
        """Yields the requests by which it grows, short of its whole length."""
        for files in range(3, len(self.files), GROWTH // USUAL_FILE):
            yield self.request(user("Go on."), files=files)


def opening_depth(target: Target) -> int:
    return int(OPENING * _scale(target))


def depth_for(target: Target, wanted: int | None = None) -> int:
    """Returns how deep to go. A lane that serves is sent no more than it is known to survive."""
    tokens = wanted or max(target.longest_served, USUAL_DEPTH * target.is_bare)
    if not target.is_expendable:
        tokens = min(tokens, target.longest_served)
    return _within_context(target, tokens // 1024 * 1024)


def repeatable_depth(target: Target, wanted: int | None) -> int:
    """Returns the depth for a gate that measures the baseline afresh in every run."""
    if not (wanted or target.context or target.longest_served):
        return opening_depth(target)
    return depth_for(target, wanted or min(depth_for(target), REPEATABLE_DEPTH))


async def conversation(target: Target, depth: int = 0) -> Conversation:
    """Returns one of about so many of the engine's own tokens, or as many as it has room for."""
    tokens = _within_context(target, depth) - opening_depth(target)
    return _built(tokens, _scale(target), round(await target.density(_SAMPLE), 2))


async def code(target: Target, tokens: int, number: int) -> str:
    return source_file(number, int(tokens * await target.density(_SAMPLE))).text


def _scale(target: Target) -> float:
    return min((target.context or FULL_SIZE_CONTEXT) / FULL_SIZE_CONTEXT, 1)


def _within_context(target: Target, tokens: int) -> int:
    if target.context:
        tokens = min(tokens, int(0.9 * target.context - REPLY_ROOM * _scale(target)))
    return max(tokens, opening_depth(target))


@lru_cache(maxsize=8)
def _built(beyond_opening: int, scale: float, density: float) -> Conversation:
    sizes = [scale * tokens for tokens in (SHORT_FILE, LONG_FILE, SHORT_FILE)]
    whole, rest = divmod(beyond_opening, USUAL_FILE + AROUND_A_FILE)
    sizes += [USUAL_FILE] * whole + [rest - AROUND_A_FILE] * (rest > 2 * AROUND_A_FILE)
    return Conversation(
        system=system_prompt(int(scale * SYSTEM_PROMPT * 4)),
        tools=TOOLS[: max(3, int(scale * len(TOOLS)))],
        files=tuple(source_file(at, int(tokens * density)) for at, tokens in enumerate(sizes)),
        long_file_tokens=int(sizes[1]),
    )

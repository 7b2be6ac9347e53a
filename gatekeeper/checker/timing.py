"""Takes the figures of live replies: their sizes and speeds, and nothing of what they say."""

import json
from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import Any

from gatekeeper.checker.sample import Sample
from gates.client.reply import Reply

CHARACTERS_PER_TOKEN = 4  # for a reply without `usage`
LEAST_CHUNKS = 16  # for a rate
STALL = 3  # times the usual gap between chunks


class Timer:
    def __init__(self) -> None:
        self._last_prompt: list[int] = []  # a hash for each of its parts

    def figures(self, sample: Sample) -> dict[str, Any]:
        reply = sample.reply
        size, repeated = self._compare_prompt(sample.chat)
        depth = reply.prompt_tokens or size // CHARACTERS_PER_TOKEN
        times = sorted({at for at, _ in reply.arrivals})
        tokens = reply.completion_tokens or _estimated_tokens(reply)
        figures = {
            "client": sample.client,
            "session": sample.session,
            "load": sample.load,
            "depth": depth,
            "repeated": depth * repeated // size,
            "cached": reply.cached_tokens,
            "tokens": tokens,
            "seconds": sample.received[-1][0],
            "first_token": times[0] if times else None,
        }
        if len(times) >= LEAST_CHUNKS and sample.chat.get("n") in (None, 1):
            sizes = {at: len(data) for at, data in sample.received}
            chunks = [(at, sizes[at]) for at in times]
            figures["decode"], figures["unstalled"] = decode_rates(tokens, chunks)
        return figures

    def _compare_prompt(self, chat: dict[str, Any]) -> tuple[int, int]:
        """Returns its size, and how much of its start the request before it had too."""
        settings = [chat.get(key) for key in ("model", "cache_salt", "tools")]
        parts = [json.dumps(each, ensure_ascii=False) for each in (settings, *chat["messages"])]
        last, self._last_prompt = self._last_prompt, list(map(hash, parts))
        repeated = 0
        for part, earlier in zip(parts, last, strict=False):
            if hash(part) != earlier:
                break
            repeated += len(part)
        return sum(map(len, parts)), repeated


def decode_rates(tokens: int, chunks: Sequence[tuple[float, int]]) -> tuple[float, float]:
    """Returns tokens a second, and the same without the stalls in which other prompts were read.

    A long gap before a large chunk is no stall: a parser has held tokens back.
    """
    gaps = [(later - earlier, size) for (earlier, _), (later, size) in pairwise(chunks)]
    usual_gap, usual_size = (median(each) for each in zip(*gaps, strict=True))
    unstalled = sum(
        usual_gap if gap > STALL * usual_gap and size < 2 * usual_size else gap
        for gap, size in gaps
    )
    timed = tokens * len(gaps) / len(chunks)
    return timed / (chunks[-1][0] - chunks[0][0]), timed / unstalled


def _estimated_tokens(reply: Reply) -> int:
    texts = [reply.reasoning, reply.content, *(str(call.arguments) for call in reply.calls)]
    return max(sum(map(len, texts)) // CHARACTERS_PER_TOKEN, len(reply.arrivals))

"""Asks for a generation, and reads rates off its stream."""

from collections.abc import Collection
from dataclasses import dataclass
from statistics import median
from typing import Any

from gates.client.dialects.base import Dialect
from gates.client.dialects.chat import CHAT
from gates.client.reply import Reply
from gates.results import Finding
from gates.target import Target, user

TASKS = {
    "prose": (
        "a long, detailed essay on how a river shapes the valley that it runs through",
        "a long, detailed essay on the history of the printing press",
        "a long, detailed essay on how a city gets its drinking water",
        "a long, detailed essay on how sailors found their way before satellites",
    ),
    "code": (
        "a long Python module for an LRU cache with expiry, with docstrings and tests",
        "a long Go program that serves a key-value store over HTTP, with comments",
        "a long TypeScript parser for arithmetic expressions, with comments and tests",
        "a long Rust implementation of a binary heap, with comments and tests",
    ),
}


def task(kind: str, number: int, preamble: str = "") -> dict[str, Any]:
    return user(f"{preamble}\n\nWrite {TASKS[kind][number % len(TASKS[kind])]}.".lstrip())


@dataclass
class Stream:
    reply: Reply
    findings: list[Finding]
    usable: bool  # degenerate or too-short output is never a fast sample

    @property
    def rate(self) -> float | None:
        return decode_rate(self.reply) if self.usable else None

    @property
    def first_token(self) -> float | None:
        arrivals = self.reply.arrivals
        return arrivals[0][0] - self.reply.sent if arrivals and not self.reply.error else None


async def generate(
    target: Target,
    messages: list[dict[str, Any]],
    tokens: int,
    dialect: Dialect = CHAT,
    ignore: Collection[str] = (),
    **more: Any,
) -> Stream:
    body = {"messages": messages, "max_tokens": tokens, "stream": True, **more}
    if dialect is CHAT:
        body["stream_options"] = {"include_usage": True, "continuous_usage_stats": True}
    ignore = {"truncated", "empty_reply", *ignore}
    exchange = await target.chat(dialect.from_chat(body), ignore=ignore, dialect=dialect)
    long_enough = (exchange.reply.completion_tokens or 0) >= exchange.request[dialect.budget] / 4
    usable = long_enough and not exchange.has("server_error", "degenerate")
    return Stream(exchange.reply, exchange.findings, usable)


def decode_rate(reply: Reply) -> float | None:
    """Returns tokens a second after the first chunk, by `usage`, as a chunk may hold several."""
    chunks, total = len(reply.arrivals), reply.completion_tokens
    if not total or chunks < 2:
        return None
    points = [
        (at, running or total * position / chunks)
        for position, (at, running) in enumerate(reply.arrivals, 1)
    ]
    # Pairing the first tenth with the last, one chunk that arrives late cannot bend the rate.
    edge = max(1, chunks // 10)
    rates = [
        (last_tokens - first_tokens) / (last_at - first_at)
        for (first_at, first_tokens), (last_at, last_tokens) in zip(
            points[:edge], points[-edge:], strict=True
        )
        if last_at > first_at and last_tokens > first_tokens
    ]
    return median(rates) if rates else None

"""Puts many cases to a model."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Mapping
from itertools import islice
from typing import Annotated, Any, TypeVar

from pydantic import Field

from gates.client.dialects.base import Dialect
from gates.client.dialects.chat import CHAT
from gates.client.reply import Reply
from gates.evaluations.gate import CaseSample
from gates.settings import Operational
from gates.target import Exchange, Target

T = TypeVar("T")
R = TypeVar("R")

THINKING_ROOM = 8192  # tokens for one reply; real tasks make a model think for thousands

Limit = Annotated[int, Field(ge=1, le=2000)]
AtOnce = Operational[
    Annotated[int, Field(ge=1, le=64, description="Requests at once, for a trial.")]
]


def chosen(cases: Mapping[str, T], limit: int) -> list[T]:
    """Picks the same sample every time, in their own order. A larger limit only adds to it."""
    kept = set(sorted(cases, key=lambda name: hashlib.sha256(name.encode()).digest())[:limit])
    return [case for name, case in cases.items() if name in kept]


async def in_turn(
    cases: Iterable[T], work: Callable[[T], Coroutine[Any, Any, R]], target: Target, at_once: int
) -> AsyncGenerator[R, None]:
    """Works through the cases: several at once on a trial, and one at a time among clients."""
    width, waiting = at_once if target.role == "trial" else 1, iter(cases)
    running: set[asyncio.Task[R]] = set()
    try:
        while True:
            running |= {asyncio.create_task(work(c)) for c in islice(waiting, width - len(running))}
            if not running:
                return
            for task in (await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED))[0]:
                running.remove(task)
                yield task.result()
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


async def ask(
    target: Target, body: dict[str, Any], sample: CaseSample, dialect: Dialect = CHAT
) -> Exchange:
    """Asks one case. A fault is only counted, since any model slips on some of them.

    An engine that hangs or is gone still ends the gate.
    """
    exchange = await target.chat(body, keep_max_tokens=True, dialect=dialect)
    sample.refused = exchange.reply.status >= 400
    for finding in exchange.findings:
        if finding.severity == "fault":
            kept = finding.model_copy(update={"probe": sample.case})
            kept.code = "refused" if sample.refused else kept.code
            kept.severity = "fault" if kept.code == "server_error" else "warning"
            sample.findings.append(kept)
    if exchange.has("truncated") and _thinks(exchange.reply, target):
        sample.unscored = "cut off before it had answered; raise max_tokens"
    return exchange


def _thinks(reply: Reply, target: Target) -> bool:
    answered = reply.answer and (reply.reasoning or "</think>" in reply.content)
    return target.reasons and not answered

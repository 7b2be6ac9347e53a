"""Finds an engine's pace with five requests."""

import secrets
from statistics import fmean, median

from gates.common.prose import prose
from gates.pace import Pace
from gates.probes.single import ONE_CALL
from gates.target import Target, user

CALLS = 3
PROMPTS = 2  # the faster counts, since the other may have waited behind a client's
PROMPT_TOKENS = 1500


async def measure_pace(target: Target) -> Pace | None:
    """Returns None if its replies cannot be timed."""
    calls = [(await target.chat(ONE_CALL.body(4096, stream=True))).reply for _ in range(CALLS)]
    size = await target.characters(min(PROMPT_TOKENS, (target.context or PROMPT_TOKENS * 2) // 2))
    read = []
    for salt in (secrets.token_hex(8) for _ in range(PROMPTS)):
        body = {"messages": [user(f"{salt} {prose(size, salt)}")], "max_tokens": 1}
        reply = (await target.chat(body, ignore={"truncated", "empty_reply"})).reply
        if reply.prompt_tokens:
            read.append(reply.prompt_tokens / reply.seconds)
    counted = [(each.completion_tokens, each.seconds) for each in calls if each.completion_tokens]
    if not (counted and read):
        return None
    decode = median(tokens / seconds for tokens, seconds in counted)
    metrics = await target.endpoint.metrics()
    if metrics.busy and metrics.generated and metrics.decode_seconds:  # ours may have queued
        decode = metrics.generated / metrics.decode_seconds
    return Pace(decode=decode, prefill=max(read), reply_tokens=fmean(n for n, _ in counted))

"""Has an engine go on with a text greedily, and reads the top logprobs at each position.

Only those of decoding are asked for. vLLM sets no memory aside for a prompt's, and dies of them.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from gates.client.dialects.chat import CHAT
from gates.client.reply import Reply
from gates.common.digests import digest
from gates.probes.probe import Asker, Json
from gates.results import Finding
from gates.stats.divergence import divergence

TOKENS = 16
TOP = 10
RESUMED_AT = 8
TRIES = 2  # at a request that gets a server error
_GREEDY = {"temperature": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
_LOGPROBS = {"logprobs": True, "top_logprobs": TOP, "return_token_ids": True, "stream": False}
_IN_MID_REPLY = {"continue_final_message": True, "add_generation_prompt": False}


class Continuation(BaseModel):
    prompt_tokens: int
    prompt_ids: str | None  # a digest, if the engine gives them
    tokens: list[str]
    token_ids: list[int] = []
    top: list[dict[str, float]]  # at each position; empty where it is no distribution

    def has_same_prompt(self, other: "Continuation") -> bool:
        if self.prompt_ids and other.prompt_ids:
            return self.prompt_ids == other.prompt_ids
        return self.prompt_tokens == other.prompt_tokens

    def spells_otherwise(self, other: "Continuation") -> bool:
        """Tells whether one id has two texts, as some releases drop a token's leading space."""
        texts = dict(zip(self.token_ids, self.tokens, strict=False))
        pairs = (
            (texts.get(id_), text) for id_, text in zip(other.token_ids, other.tokens, strict=False)
        )
        return any(own and text and own != text and (own + text).isascii() for own, text in pairs)

    def gaps(self, other: "Continuation", start: int = 0) -> Iterator[tuple[int, float]]:
        """Yields the divergence at each position at which both have read the same text.

        The other one begins at this one's position `start`.
        """
        for at, (token, top) in enumerate(zip(other.tokens, other.top, strict=True), start):
            if at >= len(self.tokens):
                return
            if top and self.top[at]:
                yield at, divergence(self.top[at], top)
            if token != self.tokens[at]:
                return


@dataclass(frozen=True)
class Continued:
    request: Json
    reply: Reply
    continuation: Continuation
    ids: list[int]  # of its prompt and its reply, if the engine gives them


async def go_on(ask: Asker, request: Json, tokens: int = TOKENS) -> Continued | None:
    """Returns None if the engine gives no logprobs for it. Only its death is a fault."""
    if ask.exchanges:  # it has failed already, and a hung engine would be waited for each time
        return None
    is_begun = request["messages"][-1]["role"] == "assistant"
    body = request | _GREEDY | _LOGPROBS | {"max_tokens": tokens}
    for _ in range(TRIES):
        exchange = await ask.target.send(body | (_IN_MID_REPLY if is_begun else {}), CHAT)
        reply = exchange.reply
        ask.target.usage.seconds += reply.seconds
        if reply.lost or reply.status < 500:
            break
    if reply.lost:
        message = f"{reply.error}, when asked for logprobs"
        ask.target.flag(exchange, Finding(code="server_error", message=message, fatal=True))
        ask.exchanges.append(exchange)
    with suppress(ValueError, LookupError, TypeError, AttributeError, OverflowError):
        return _read(request, reply, json.loads(reply.raw))
    return None


async def resumed_gaps(ask: Asker, first: Continued, **options: str) -> list[float]:
    """Has the engine read half of its own reply as a prompt, and compares the other half.

    That is the same text by other kernels and shapes, so the gap is the engine's own noise.
    """
    *history, last = first.request["messages"]
    own = first.continuation
    if last["role"] != "assistant" or len(own.tokens) <= RESUMED_AT:
        return []
    longer = last | {"content": last["content"] + "".join(own.tokens[:RESUMED_AT])}
    request = first.request | {"messages": [*history, longer], **options}
    if not (second := await go_on(ask, request, TOKENS - RESUMED_AT)):
        return []
    length = own.prompt_tokens + RESUMED_AT
    if (second.continuation.prompt_tokens, second.ids[:length]) != (length, first.ids[:length]):
        return []  # as text, those tokens are split or trimmed otherwise
    return [gap for _, gap in own.gaps(second.continuation, RESUMED_AT)]


def _read(request: Json, reply: Reply, body: Any) -> Continued | None:
    choice = body["choices"][0]
    positions, ids = choice["logprobs"]["content"], body.get("prompt_token_ids") or []
    continuation = Continuation(
        prompt_tokens=body["usage"]["prompt_tokens"],
        prompt_ids=digest(ids)[:16] if ids else None,
        tokens=[each["token"] for each in positions],
        token_ids=choice.get("token_ids") or [],
        top=[_distribution(each.get("top_logprobs") or []) for each in positions],
    )
    return (
        Continued(request, reply, continuation, [*ids, *continuation.token_ids])
        if positions
        else None
    )


def _distribution(entries: list[Any]) -> dict[str, float]:
    """Joins the tokens that read the same, as the parts of different characters do."""
    shares: dict[str, float] = defaultdict(float)
    for entry in entries:
        shares[entry["token"]] += math.exp(entry["logprob"])
    if len(entries) < 2 or not 0 < sum(shares.values()) < 1.01:
        return {}
    return {token: round(math.log(share), 4) for token, share in shares.items() if share}

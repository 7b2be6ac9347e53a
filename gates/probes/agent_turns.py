"""What a coding agent asks of a model that has read a repository."""

from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import ClassVar

from gates.checks.findings import ExpectedCall
from gates.client.dialects.base import Dialect
from gates.client.dialects.chat import CHAT
from gates.client.reply import Reply
from gates.common.units import clip
from gates.engine.metrics import EngineMetrics
from gates.probes.conversation import Conversation, conversation, opening_depth
from gates.probes.probe import Asker, Probe, call
from gates.results import Usage
from gates.target import Exchange, Target, user

COPY = "copy.py"
FIRST_BUDGET = 1024
LOST = 8  # times its usual tokens, after which a model is no longer thinking about the question
LEAST_CACHED = 0.1  # of a prompt that has just been sent


@dataclass(frozen=True)
class Turn(Probe):
    """A probe on top of the conversation, at a `depth` in tokens, or else on its opening."""

    strains: ClassVar[bool] = False  # an engine may die of it, so one that serves is not asked

    depth: int = 0
    dialect: Dialect = CHAT

    async def ask(self, ask: Asker) -> None:
        ask.dialect, ask.keeps_budget, target = self.dialect, True, ask.target
        if self.strains and not target.is_expendable:
            ask.missed = True
            return
        talk = await conversation(target, self.depth)
        with target.straining(f"at a depth of {self.depth:,} tokens" if self.depth else None):
            if await read_up_to(ask, talk, self.depth):
                await self.take(ask, talk)

    async def take(self, ask: Asker, talk: Conversation) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Fact(Turn):
    """Needs a call whose argument stands in one file alone."""

    position: float = 0  # of that file, from 0 to 1

    async def take(self, ask: Asker, talk: Conversation) -> None:
        """Only reasoning gets more than a first budget, since garbage uses up any at every try."""
        budget = min(FIRST_BUDGET, ask.max_tokens)
        exchange = await self._ask(ask, talk, budget)
        if exchange.has("truncated") and not exchange.ran_on and budget < ask.max_tokens:
            ask.exchanges.remove(exchange)
            ask.target.usage.truncated -= 1
            usual = await self._tokens_at_the_opening(ask)
            budget = min(max(LOST * usual, budget), ask.max_tokens) if usual else ask.max_tokens
            exchange = await self._ask(ask, talk, budget)
            if usual and LOST * usual <= budget:
                _blame_depth(exchange, usual)
        _quote_text(exchange)

    async def _ask(self, ask: Asker, talk: Conversation, budget: int) -> Exchange:
        file = talk.file_at(self.position)
        question = f"Open the ticket of {file.path}. You have read its id in the first line."
        request = talk.request(user(question)) | {"max_tokens": budget}
        return await ask(request, [call("open_ticket", id=file.ticket)])

    async def _tokens_at_the_opening(self, ask: Asker) -> int | None:
        """Returns what the same question takes in a short conversation, if it is answered there."""
        if self.depth <= opening_depth(ask.target):
            return None
        apart = replace(ask, exchanges=[], target=replace(ask.target, usage=Usage()))
        exchange = await self._ask(apart, await conversation(ask.target), FIRST_BUDGET)
        return None if exchange.findings else exchange.reply.completion_tokens


class LongFile(Turn):
    async def take(self, ask: Asker, talk: Conversation) -> None:
        file = talk.long_file
        task = f"You have read {file.path}. Write an exact copy of it to {COPY}."
        budget = 2 * talk.long_file_tokens + ask.max_tokens * ask.target.reasons
        request = talk.request(user(task)) | {"max_tokens": budget}
        exchange = await ask(request, [ExpectedCall(name="write_file")])
        reply = exchange.reply
        if _is_capped(ask.target, exchange):
            exchange.findings.clear()  # what is left of half a call says no more
            ask.lacks["long replies"] = (
                f"the engine caps replies: it ended one at {reply.completion_tokens:,} tokens, "
                f"where the request allowed {exchange.request['max_tokens']:,}"
            )
        elif exchange.findings:
            _quote_text(exchange)
        elif difference := _first_difference(file.text, reply):
            ask.flag(exchange, "wrong_value", f"copied a long file wrongly: {difference}")


class CachedPrefix(Turn):
    """Sends the opening twice. Nothing is sampled, so the engine alone decides it."""

    async def take(self, ask: Asker, talk: Conversation) -> None:
        if not await ask.glimpse(talk.request(user("Say hello."))):
            return
        before = await ask.target.endpoint.metrics()
        if not (reply := await ask.glimpse(talk.request(user("Say goodbye.")))):
            return
        cached = await cached_tokens(ask.target, [reply], before)
        if cached is None or not reply.prompt_tokens:
            ask.missed = True
        elif cached < LEAST_CACHED * reply.prompt_tokens:
            ask.lacks["cache hits"] = (
                f"the prefix cache does not hit: {cached:,.0f} of {reply.prompt_tokens:,} tokens "
                "were cached, just after the same prefix"
            )
        if self.dialect is CHAT and not ask.missed:
            ask.target.observed.caches = not ask.lacks
        if not reply.cached_tokens:
            ask.lacks["cached tokens"] = "its usage no longer counts the tokens that were cached"


async def read_up_to(ask: Asker, talk: Conversation, depth: int) -> bool:
    """Grows the conversation in the engine's cache, as an agent does. False if that fails."""
    observed = ask.target.observed
    if depth > observed.session_depth and await caches(ask.target):
        for request in talk.on_the_way():
            if not await ask.glimpse(request):
                return False
        observed.session_depth = depth
    return True


async def caches(target: Target) -> bool | None:
    """Tells whether the engine has a prefix cache, or returns None if it does not show that."""
    if target.observed.caches is None:
        await CachedPrefix("a cached prefix").ask(Asker(target, True, 1))
    return target.observed.caches


async def cached_tokens(
    target: Target, replies: list[Reply], before: EngineMetrics
) -> float | None:
    """Counts them by the replies' usage, or else by the engine's counter. None if neither tells."""
    stated = [each.cached_tokens for each in replies if each.cached_tokens is not None]
    if sum(stated):
        return sum(stated)
    counted = (await target.endpoint.metrics()).since(before).cache_hits
    return 0 if counted is None and stated else counted


def _is_capped(target: Target, exchange: Exchange) -> bool:
    reply = exchange.reply
    written, read = reply.completion_tokens or 0, reply.prompt_tokens or 0
    is_early = 0 < written < exchange.request["max_tokens"] and target.has_room(read + written)
    return reply.finish_reason == "length" and is_early


def _blame_depth(exchange: Exchange, usual: int) -> None:
    reply = exchange.reply
    for finding in exchange.findings:
        if finding.code == "truncated" and not exchange.ran_on:
            exchange.ran_on = True
            finding.message = (
                f"the reasoning runs on for {reply.completion_tokens:,} tokens at this depth, "
                f"where a short conversation takes {usual}, to {clip(reply.reasoning[-60:])!r}"
            )


def _quote_text(exchange: Exchange) -> None:
    """Says what came in a call's place."""
    for finding in exchange.findings:
        if finding.code == "call_count" and not exchange.reply.calls:
            finding.message = f"wrote {clip(exchange.reply.answer)!r} instead of a call"


def _first_difference(text: str, reply: Reply) -> str | None:
    """Leaves out the file's ends, whose newlines some parsers take for their own."""
    written = str((reply.calls[0].parsed() or {}).get("content"))
    pairs = zip_longest(text.strip().splitlines(), written.strip().splitlines())
    for number, (wanted, got) in enumerate(pairs, 1):
        if got is None:
            return f"it ends after {number - 1} lines"
        if got != wanted:
            return f"line {number} is {got[:80]!r} instead of {wanted or ''!r}"
    return None

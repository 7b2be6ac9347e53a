"""Takes one engine's logprobs: on short prompts, cached against fresh, and at depth."""

import secrets
from collections.abc import Coroutine, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from gates.builtin.drift.continuations import Continued, go_on, resumed_gaps
from gates.builtin.drift.prompts import deep_prompts, short_prompts, turn
from gates.builtin.drift.sample import Logprobs
from gates.common.side_by_side import ConcurrencyLimit, SideBySide
from gates.probes.agent_turns import cached_tokens, caches, read_up_to
from gates.probes.conversation import code, conversation
from gates.probes.probe import Asker, Json
from gates.stats.divergence import mean_of
from gates.target import Target

T = TypeVar("T")

CACHED_TOKENS = 3600  # two of a hybrid model's cache blocks
CACHED_PAIRS, MOST_PAIRS = 2, 4
LEAST_HIT = 0.25  # of the prompt
MOST_ADAPTERS = 32
WITHOUT_A_CACHE = 2  # deep prompts, each of which is then read whole


async def take_logprobs(target: Target, context: int | None) -> Logprobs:
    """Takes all but those of the deep prompts."""
    ask = Asker(target, False, 1)
    sample = Logprobs(context=context, changes=target.changes)
    # Both of these are salted, so that a corrupt cache cannot pass for the engine's noise.
    salted = {name: each | {"cache_salt": _nonce()} for name, each in short_prompts().items()}
    short = await _answers(ask, salted)
    sample.short = {name: each.continuation for name, each in short.items()}
    if not (sample.flaw or ask.exchanges):
        resumed = (resumed_gaps(ask, each, cache_salt=_nonce()) for each in short.values())
        sample.short_noise = list(filter(None, await _side_by_side(ask, resumed)))
        await _compare_cached(ask, sample)
        await _ask_adapters(ask, sample)
    sample.findings = ask.findings("logprobs")
    return sample


async def with_deep_prompts(target: Target, short: Logprobs, depth: int) -> Logprobs:
    """Returns a copy of the sample that has the logprobs at that depth too."""
    ask, sample = Asker(replace(target, context=short.context), False, 1), short.model_copy()
    await _go_deep(ask, sample, depth)
    sample.findings = ask.findings("logprobs")
    return sample


async def _ask_adapters(ask: Asker, sample: Logprobs) -> None:
    target = ask.target
    served = list(await target.endpoint.adapters())
    if target.model in served:
        return
    for adapter in sorted(served)[:MOST_ADAPTERS]:
        own = {"model": adapter, "cache_salt": _nonce()}
        prompts = {name: each | own for name, each in list(short_prompts().items())[::2]}
        found = await _answers(ask, prompts)
        sample.adapters[adapter] = {name: each.continuation for name, each in found.items()}


async def _compare_cached(ask: Asker, sample: Logprobs) -> None:
    """Sends a new prompt twice. A gap that could be chance gets more such pairs."""
    target = ask.target
    tokens = min(CACHED_TOKENS, (target.context or 2 * CACHED_TOKENS) // 2)
    for number in range(MOST_PAIRS):
        if sample.has_corrupt_cache or (number >= CACHED_PAIRS and not sample.wide_gaps):
            return
        question = f"# {_nonce()}\n{await code(target, tokens, number)}\nWhat does this file do?"
        request = {"messages": turn(question, "Its first function")}
        fresh, before = await go_on(ask, request), await target.endpoint.metrics()
        if not (fresh and (cached := await go_on(ask, request))):
            return
        hit = await cached_tokens(target, [cached.reply], before) or 0
        if hit < LEAST_HIT * cached.continuation.prompt_tokens:
            return
        if gaps := [gap for _, gap in fresh.continuation.gaps(cached.continuation)]:
            sample.cached.append(mean_of([gaps]))


async def _go_deep(ask: Asker, sample: Logprobs, depth: int) -> None:
    target = ask.target
    talk = await conversation(target, depth)
    prompts = list(deep_prompts(talk).items())
    if await caches(target) is False:
        del prompts[WITHOUT_A_CACHE:]
    with target.straining(f"at a depth of {depth:,} tokens"):
        if not await read_up_to(ask, talk, depth) and not ask.exchanges[-1].reply.lost:
            ask.exchanges.clear()  # the prompts below get tries of their own
        # The first puts the rest of the conversation into the cache.
        deep = await _answers(ask, dict(prompts[:1])) | await _answers(ask, dict(prompts[1:]))
        if target.role == "baseline":
            resumed = (resumed_gaps(ask, each) for each in deep.values())
            sample.deep_noise = list(filter(None, await _side_by_side(ask, resumed)))
    sample.deep = {name: each.continuation for name, each in deep.items()}
    sample.depth = depth if deep else 0


async def _answers(ask: Asker, prompts: dict[str, Json]) -> dict[str, Continued]:
    found = await _side_by_side(ask, (go_on(ask, each) for each in prompts.values()))
    return {name: each for name, each in zip(prompts, found, strict=False) if each}


async def _side_by_side(ask: Asker, jobs: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    return [each async for each in SideBySide(jobs, ConcurrencyLimit(ask.target.at_once)).items()]


def _nonce() -> str:
    return secrets.token_hex(16)

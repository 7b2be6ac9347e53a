"""What other clients do beside an agent's turn: they send short requests, and they hang up."""

import asyncio
import secrets
import time
from itertools import starmap

from gates.common.units import duration
from gates.engine.metrics import EngineMetrics
from gates.probes.agent_turns import Fact, Turn
from gates.probes.conversation import Conversation, code
from gates.probes.dialogues import save_notes
from gates.probes.probe import Asker, Json
from gates.target import Target, user

FEWEST, USUAL, MOST = 4, 24, 64  # requests at once; the usual is for an engine that does not say
MOSTLY = 0.6
ALONE = 4  # requests that must then be right
FILLING = "is the code of this note, which is to be kept until the stock has been counted again."
ESSAY = user("Use no tool.\n\nWrite a long, detailed essay on the history of version control.")
DROPPED_TOKENS = 1500  # that a dropped request would have gone on to write
READING_SECONDS = 0.05  # after which one client leaves, while its prompt is being read
IDLE_SECONDS = 10
POLL_SECONDS = 0.05


class Crowd(Fact):
    """Fills the engine's sequences with short requests, each with a nonce, beside a deep turn."""

    strains = True

    async def take(self, ask: Asker, talk: Conversation) -> None:
        target = ask.target
        amount = min(max(target.capacity or USUAL, FEWEST), MOST)
        others = Asker(target, ask.stream, ask.max_tokens)
        with target.straining(f"under {amount} requests at once"):
            await asyncio.gather(super().take(ask, talk), save_notes(others, amount - 1, FILLING))
        found = [each.findings for each in others.exchanges if each.findings]
        findings = [finding for each in found for finding in each]
        own = ask.exchanges[0]
        own.findings += [each for each in findings if each.code == "crosstalk" or each.fatal]
        if errors := [each.message for each in findings if each.code == "server_error"]:
            ask.lacks["room"] = f"{len(errors)} of {amount} requests at once failed: {errors[0]}"
        elif len(found) > MOSTLY * len(others.exchanges) and await _is_right_alone(ask):
            ask.lacks["company"] = (
                f"{len(found)} of {amount} requests at once went wrong, and none that came alone: "
                f"{findings[0].message}"
            )


async def _is_right_alone(ask: Asker) -> bool:
    """Tells a crowd's doing from a weak model's, since the two sides' crowds may differ in size."""
    alone = Asker(ask.target, ask.stream, ask.max_tokens)
    for _ in range(ALONE):
        await save_notes(alone, 1, FILLING)
        if alone.exchanges[-1].findings:
            return False
    return True


class HangUps(Turn):
    """Drops requests in mid-stream, after which the engine must be alive and soon idle."""

    strains = True

    async def take(self, ask: Asker, talk: Conversation) -> None:
        target = ask.target
        was_idle = await _once_idle(target)
        with target.straining("after clients hung up in mid-stream"):
            await self._drop_requests(target, talk)
            before, hello = await target.endpoint.metrics(), {"messages": [user("Hello.")]}
            # A gauge can stay up until the next request, and an engine can take a moment to die.
            if not (await ask.glimpse(hello) and was_idle):
                return
            after = await _once_idle(target)
            await ask.glimpse(hello)
        if not after:
            ask.lacks["idle"] = f"it is still busy {duration(IDLE_SECONDS)} after clients hung up"
        elif (written := after.since(before).generated or 0) > DROPPED_TOKENS / 2:
            ask.lacks["idle"] = f"it writes {written:,.0f} tokens for clients that have hung up"

    async def _drop_requests(self, target: Target, talk: Conversation) -> None:
        unread = user(await code(target, talk.long_file_tokens // 2, secrets.randbits(32)))
        requests = (
            (talk.request(ESSAY), 6, target.timeout),
            ({"messages": [ESSAY]}, 3, target.timeout),
            ({"messages": [unread]}, 1, READING_SECONDS),
        )
        options = {"max_tokens": min(DROPPED_TOKENS, talk.long_file_tokens), "stream": True}

        async def drop(body: Json, chunks: int, seconds: float) -> None:
            request = target.request(self.dialect.from_chat(body | options), self.dialect)
            await target.endpoint.hang_up(self.dialect.path, request, chunks, seconds)

        await asyncio.gather(*starmap(drop, requests))


async def _once_idle(target: Target) -> EngineMetrics | None:
    """Returns the metrics of an idle engine, or None if it stays busy."""
    deadline = time.monotonic() + IDLE_SECONDS
    while (metrics := await target.endpoint.metrics()).busy:
        if time.monotonic() > deadline:
            return None
        await asyncio.sleep(POLL_SECONDS)
    return metrics

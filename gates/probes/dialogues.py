"""Probes of several requests, for faults that one request cannot show."""

import asyncio
import json
import secrets

from gates.checks.findings import ExpectedCall
from gates.client.reply import Call, Reply
from gates.common.prose import prose
from gates.common.units import clip
from gates.faults.quirks import CUT_CALL_PROBE
from gates.probes.probe import STRING, Asker, Json, Probe, call, tool
from gates.probes.single import NOTE, ONE_CALL, WEATHER
from gates.results import PROTOCOL_FAULTS
from gates.target import Exchange, user

PREFIX_TOKENS = 6000  # several of the large cache blocks of hybrid models
CLOSING_TOKENS = 8  # of the markup after a call's arguments
WIDER_BY = 320  # characters
AIMS = 5
AT_ONCE = 6
CITIES = "Oslo Lima Cairo Quito Hanoi Accra Riga Dakar Perth Tunis".split()

# What a parser makes of half a call is no fault, so long as it says that it is half.
_IN_HALF_A_CALL = {"truncated", *PROTOCOL_FAULTS} - {"finish_reason", "server_error"}
_LONG_NOTE = "The pump in the east shed is to be drained, oiled and covered before the first frost."
_ORDER = tool("get_order", "Look up an order's tracking code.", id=STRING)


def nonce() -> str:
    return f"k{secrets.randbelow(900_000) + 100_000}"


def _result(call_id: str, **content: object) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": json.dumps(content)}


class CutCall(Probe):
    """Ends a reply inside its call. A client that is not told `length` runs half of the call."""

    replies = 2

    async def ask(self, ask: Asker) -> None:
        # No two replies think for equally long, so a model that thinks gets a wider call to hit.
        more = f" {prose(WIDER_BY, 'cut call')}" if ask.target.reasons else ""
        body = self.body() | {"messages": [user(self.prompt + more)]}
        whole = (await ask(body, self.calls, ignore={"wrong_value"})).reply
        total, ask.missed = whole.completion_tokens or 0, True
        if len(whole.calls) != 1 or total < 2:
            return
        half_call = min(len(str(whole.calls[0].arguments)) // 8 + CLOSING_TOKENS, total // 2)
        budget = total - half_call
        for _ in range(AIMS):
            cut = await ask(body | {"max_tokens": budget}, ignore=_IN_HALF_A_CALL)
            reply, spent = cut.reply, cut.reply.completion_tokens or 0
            if reply.error:
                ask.missed = False
                return
            if spent < budget or [c.parsed() for c in reply.calls] == [whole.calls[0].parsed()]:
                budget = max((budget + spent) // 2 - half_call, 1)
            elif reply.finish_reason == "length" and not _call_has_begun(reply, whole):
                budget += half_call
            else:
                ask.missed = False
                if reply.finish_reason != "length" and not cut.has("finish_reason"):
                    problem = "came with a reply that max_tokens cut off; it must be 'length'"
                    ask.flag(
                        cut, "finish_reason", f"finish_reason {reply.finish_reason!r} {problem}"
                    )
                return
            ask.exchanges.remove(cut)


def _call_has_begun(cut: Reply, whole: Reply) -> bool:
    """Tells whether a cut reply shows half a call, which some parsers return as content."""
    return bool(cut.calls or (cut.content.strip() and not whole.content.strip()))


class RoundTrip(Probe):
    replies = 2

    async def ask(self, ask: Asker) -> None:
        first, code = await ask(self.body(), self.calls), nonce()
        if not first.reply.calls or any(each.parsed() is None for each in first.reply.calls):
            return
        body = self.body()
        body["messages"] += [first.reply.as_message()]
        body["messages"] += [_result(each.id, tracking_code=code) for each in first.reply.calls]
        second = await ask(body, ())
        if code not in second.reply.content and not second.has("truncated"):
            said = clip(second.reply.content)
            ask.flag(second, "wrong_text", f"answered {said!r} without the tool's result, {code}")


class LongConversation(Probe):
    """Holds many turns on one cached prefix, since some faults come only then."""

    replies = len(CITIES) + 1
    prompt_tokens = PREFIX_TOKENS

    async def ask(self, ask: Asker) -> None:
        tokens = min(PREFIX_TOKENS, (ask.target.context or 4 * PREFIX_TOKENS) // 4)
        notes = prose(await ask.target.characters(tokens), "long conversation")
        prefix = {"role": "system", "content": f"Use your tools when asked. Background:\n{notes}"}
        messages = [prefix]
        for turn, city in enumerate(CITIES):
            messages.append(user(f"What is the weather in {city}?"))
            body = {"messages": list(messages), "tools": [WEATHER]}
            exchange = await ask(body, ignore={"truncated"})
            if exchange.has("server_error"):
                return
            # The history is scripted, so that a weak turn does not spoil the later ones.
            made = Call(f"call{turn:05}", "function", "get_weather", json.dumps({"city": city}))
            messages += [Reply(200, "", calls=[made]).as_message(), _result(made.id, celsius=turn)]
            messages.append({"role": "assistant", "content": f"It is {turn} degrees in {city}."})
        await ask({"messages": [prefix, user(ONE_CALL.prompt)], "tools": [WEATHER]}, ONE_CALL.calls)


class Concurrent(Probe):
    replies = AT_ONCE

    async def ask(self, ask: Asker) -> None:
        await save_notes(ask, AT_ONCE)


async def save_notes(ask: Asker, amount: int, filling: str = "") -> None:
    """Sends requests at once, each with a nonce, and looks for one's nonce in another's reply."""

    async def save(code: str) -> Exchange:
        text = f"{code} {filling}".strip()
        body = {"messages": [user(f"Save a note with this text: {text}")], "tools": [NOTE]}
        return await ask(body, [call("save_note", text=text)])

    codes, target = list({nonce() for _ in range(amount)}), ask.target
    if target.has_clients and target.role == "baseline" and not target.may_strain:
        exchanges = [await save(code) for code in codes]  # one at a time, among clients
    else:
        exchanges = await asyncio.gather(*map(save, codes))
    for own, exchange in zip(codes, exchanges, strict=True):
        reply = exchange.reply
        said = " ".join([reply.content, reply.reasoning, *(str(c.arguments) for c in reply.calls)])
        for other in (code for code in codes if code != own and code in said):
            message = f"the reply holds {other}, from another of {len(codes)} requests at once"
            ask.flag(exchange, "crosstalk", message, other)


CUT_CALL = CutCall(
    CUT_CALL_PROBE,
    f"Save a note with this text: {_LONG_NOTE}",
    (NOTE,),
    (ExpectedCall(name="save_note"),),
)
DIALOGUES = (
    CUT_CALL,
    RoundTrip(
        "a round trip",
        "Look up the order A17 and tell me its tracking code.",
        (_ORDER,),
        (call("get_order", id="A17"),),
    ),
    Concurrent("concurrent requests"),
    LongConversation("a long conversation"),
)

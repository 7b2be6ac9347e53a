"""A shape of request, and the ways of seeing whether an engine honours one."""

import json
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from itertools import count
from typing import ClassVar, Literal

from gates.checks.findings import ExpectedCall
from gates.client.dialects.base import Dialect
from gates.client.dialects.chat import REASONING_FIELDS
from gates.client.reply import Reply
from gates.client.wire import Json
from gates.common.prose import prose
from gates.common.units import clip, listing
from gates.gate import WAIVABLE
from gates.probes.probe import CALL_TOKENS
from gates.target import Exchange, Target

Client = Literal["claude-code", "codex", "opencode", "pi", "qwen-code", "sdk"]
CLIENT_NAMES: dict[Client, str] = {
    "claude-code": "Claude Code",
    "codex": "Codex",
    "opencode": "opencode",
    "pi": "pi",
    "qwen-code": "Qwen Code",
    "sdk": "programs on the SDKs",
}

# A body holds MARKED where its text must reach the model, and SHORT in the other places.
MARKED, SHORT = "<marked>", "Yes."
LONG = " ".join(prose(300, "compatibility").split())
LEAST_GROWTH = 25  # tokens. LONG has over twice as many, by any tokenizer
GLIMPSE_TOKENS = 16  # enough to see whether a reply begins with reasoning

ACCEPTED, FINISHED = "accepted", "finished"
_PROMPT_KEYS = {"messages", "input", "system", "instructions"}


@dataclass
class Outcome:
    exchange: Exchange
    lacks: dict[str, str] = field(
        default_factory=dict
    )  # what it should have, and what came instead
    cut: bool = False  # the budget ended it in its reasoning, so it shows nothing


@dataclass
class Sender:
    """Sends the requests of one try."""

    target: Target
    max_tokens: int

    async def glimpse(self, dialect: Dialect, body: Json, tokens: int = 1) -> Exchange:
        """Asks for next to no output, unless the body sets a budget of its own."""
        exchange = await self.target.send(glimpse_of(dialect, body, tokens), dialect)
        self.target.usage.seconds += exchange.reply.seconds
        return exchange

    async def generate(
        self, dialect: Dialect, body: Json, expected: tuple[ExpectedCall, ...] | None
    ) -> Exchange:
        """Asks for a whole reply. Only reasoning gets the full budget, which a loop would use."""
        for budget in dict.fromkeys([min(CALL_TOKENS, self.max_tokens), self.max_tokens]):
            request = {dialect.budget: budget, "stream": True, **body}
            exchange = await self.target.chat(request, expected, dialect=dialect)
            if not _is_cut_in_reasoning(exchange):
                break
            if budget < self.max_tokens:
                self.target.usage.truncated -= 1
        return exchange


def glimpse_of(dialect: Dialect, body: Json, tokens: int = 1) -> Json:
    request = {"stream": True, **body}
    if "max_completion_tokens" not in body:
        request.setdefault(dialect.budget, tokens)
    if request["stream"] and dialect.name == "chat":
        request.setdefault("stream_options", {"include_usage": True})
    return request


@dataclass(frozen=True)
class Shape(ABC):
    varies: ClassVar[bool] = True  # from try to try, on one engine
    generates: ClassVar[bool] = False  # a whole reply

    dialect: Dialect
    about: str
    clients: tuple[Client, ...]
    body: Json

    @property
    def name(self) -> str:
        return f"{self.dialect.name}: {self.about}"

    @property
    def is_only_a_prompt(self) -> bool:
        """Tells whether it ends at the template, so that the engine's core has no part in it."""
        return not self.varies and self.body.keys() <= _PROMPT_KEYS

    @property
    def senders(self) -> str:
        return listing(CLIENT_NAMES[each] for each in self.clients)

    @abstractmethod
    async def ask(self, sender: Sender) -> Outcome: ...


@dataclass(frozen=True)
class Accepted(Shape):
    """It must be accepted. A marked text must also lengthen the prompt, or it was dropped."""

    varies = False

    async def ask(self, sender: Sender) -> Outcome:
        plain, *lengthened = self.bodies()
        short = await sender.glimpse(self.dialect, plain)
        outcome = outcome_of(short)
        budget = self.body.get("max_completion_tokens") or short.request[self.dialect.budget]
        if (short.reply.completion_tokens or 0) > budget:
            outcome.lacks["budget"] = f"the reply goes on beyond its limit of {budget}"
        for body in lengthened:
            if outcome.lacks.keys() & {ACCEPTED, "read"}:
                break
            long = await sender.glimpse(self.dialect, body)
            dropped = unread(short.reply, long.reply)
            outcome = Outcome(long, outcome.lacks | outcome_of(long).lacks | dropped)
        return outcome

    def bodies(self) -> list[Json]:
        """Returns the body with short texts, and then with a long one in each marked place."""
        places = range(json.dumps(self.body).count(MARKED))
        return [self._filled(place) for place in (None, *places)]

    def _filled(self, long_place: int | None) -> Json:
        """Returns the body with the long text in one of its marked places."""
        places = count()
        text = re.sub(
            MARKED, lambda _: LONG if next(places) == long_place else SHORT, json.dumps(self.body)
        )
        return dict(json.loads(text))


def unread(short: Reply, long: Reply) -> dict[str, str]:
    before, after = short.prompt_tokens, long.prompt_tokens
    if not (before and after):
        return {"read": "the reply does not count the prompt's tokens"}
    if after - before >= LEAST_GROWTH:
        return {}
    growth = f"{len(LONG.split())} more words there make the prompt {after - before} tokens longer"
    return {"read": f"it never reaches the model ({growth})"}


@dataclass(frozen=True)
class Thinking(Shape):
    """The reply must begin with reasoning, in the usual field, or with none if that is asked."""

    wanted: bool = True

    async def ask(self, sender: Sender) -> Outcome:
        outcome = outcome_of(await sender.glimpse(self.dialect, self.body, GLIMPSE_TOKENS))
        reply = outcome.exchange.reply
        if bool(reply.reasoning.strip()) != self.wanted:
            outcome.lacks["thinking"] = "it does not think" if self.wanted else "it thinks anyway"
        if self.wanted and not reply.reasoning_tokens:
            outcome.lacks["reasoning tokens"] = "its usage counts no tokens of reasoning"
        if self.wanted and self.dialect.name == "chat":
            used = " or ".join(sorted(reply.reasoning_fields))
            for name in sorted(set(REASONING_FIELDS) - reply.reasoning_fields):
                outcome.lacks[name] = f"reasoning comes as {used}, and no longer as {name}"
        return outcome


@dataclass(frozen=True)
class Answers(Shape):
    """The model must give these calls or this text, and the engine take its own calls back."""

    generates = True

    calls: tuple[ExpectedCall, ...] | None = None
    text: str | None = None

    async def ask(self, sender: Sender) -> Outcome:
        exchange = await sender.generate(self.dialect, self.body, self.calls)
        outcome, reply = outcome_of(exchange), exchange.reply
        outcome.cut = _is_cut_in_reasoning(exchange)
        for finding in exchange.findings:
            if finding.severity == "fault" and finding.code in WAIVABLE:
                outcome.lacks.setdefault(finding.code, finding.message)
            elif finding.code == "truncated":
                outcome.lacks[FINISHED] = f"it does not end ({finding.message.partition(';')[0]})"
            elif finding.code in ("call_count", "wrong_value"):
                outcome.lacks[finding.code] = f"it {finding.message}"
        if self.text and self.text not in reply.answer:
            outcome.lacks["text"] = f"it answers {clip(reply.answer)!r} instead of {self.text!r}"
        if not reply.completion_tokens:
            outcome.lacks["usage"] = "the reply does not count its tokens"
        if reply.calls and not (reply.error or exchange.has("bad_arguments", "truncated")):
            following = self.dialect.continued(self.body, reply, SHORT)
            if (second := await sender.glimpse(self.dialect, following)).reply.error:
                outcome.exchange = replace(second, findings=exchange.findings)
                outcome.lacks["second turn"] = f"its own reply is refused ({second.reply.error})"
        return outcome


def outcome_of(exchange: Exchange) -> Outcome:
    error = exchange.reply.error
    if error:
        return Outcome(exchange, {ACCEPTED: f"it is refused ({error})"})
    lacks = {oddity: oddity for oddity in exchange.reply.oddities}
    if not exchange.reply.prompt_tokens:
        lacks["prompt tokens"] = "its usage counts no tokens of the prompt"
    return Outcome(exchange, lacks)


def _is_cut_in_reasoning(exchange: Exchange) -> bool:
    reply = exchange.reply
    thinking = reply.reasoning or ("<think>" in reply.content and "</think>" not in reply.content)
    answering = reply.calls or (reply.reasoning and reply.content.strip())
    return exchange.has("truncated") and bool(thinking) and not answering

"""Options that an engine can accept and then ignore. Each is judged by what it does to a reply."""

from dataclasses import dataclass

from gates.builtin.compatibility.parts import ANY_WORD, RIDDLE
from gates.builtin.compatibility.shape import Outcome, Sender, Shape, outcome_of
from gates.client.dialects.base import Dialect
from gates.client.dialects.chat import CHAT
from gates.client.dialects.messages import MESSAGES
from gates.client.dialects.responses import RESPONSES
from gates.client.reply import Reply
from gates.client.wire import Json
from gates.common.units import clip
from gates.target import user
from gates.timing.streams import task

INVENT = "Invent twenty unusual words."  # which no two sampled replies do alike
TOKENS = 32
THINKING_TOKENS = 16
SAMPLES = 3  # of which two must agree or differ, since batching can change even a greedy reply


def _written(reply: Reply) -> str:
    return reply.reasoning + reply.content


class Stops(Shape):
    """Every text soon has one of its stop strings, whatever the model writes."""

    varies = False

    async def ask(self, sender: Sender) -> Outcome:
        outcome = outcome_of(await sender.glimpse(self.dialect, self.body, TOKENS))
        text = _written(outcome.exchange.reply)
        if any(each in text for each in ANY_WORD):
            outcome.lacks["stop"] = f"stop strings are ignored: it goes on with {clip(text, 40)!r}"
        return outcome


@dataclass(frozen=True)
class Sampled(Shape):
    """Its options make replies the same, or else let them differ."""

    same: bool = True

    async def ask(self, sender: Sender) -> Outcome:
        texts = list[str]()
        for _ in range(SAMPLES):
            outcome = outcome_of(await sender.glimpse(self.dialect, self.body, TOKENS))
            text = _written(outcome.exchange.reply)
            if outcome.exchange.reply.error or any((text == each) == self.same for each in texts):
                return outcome
            texts.append(text)
        found = "all differ" if self.same else "are all the same"
        outcome.lacks["sampling"] = f"it is ignored: {SAMPLES} replies {found}"
        return outcome


class SpendsBudget(Shape):
    async def ask(self, sender: Sender) -> Outcome:
        outcome = outcome_of(await sender.glimpse(self.dialect, self.body, TOKENS))
        reply = outcome.exchange.reply
        ending = reply.finish_words.get(reply.finish_reason or "", reply.finish_reason)
        if not reply.error and (reply.finish_reason, reply.completion_tokens) != ("length", TOKENS):
            outcome.lacks["budget"] = (
                f"a long reply with a budget of {TOKENS} ends as {ending!r}, "
                f"with {reply.completion_tokens} tokens counted"
            )
        return outcome


class ThinksBriefly(Shape):
    async def ask(self, sender: Sender) -> Outcome:
        outcome = outcome_of(await sender.glimpse(self.dialect, self.body, 4 * THINKING_TOKENS))
        reply = outcome.exchange.reply
        if not (reply.error or (reply.reasoning.strip() and reply.content.strip())):
            outcome.lacks["budget"] = f"it does not think for {THINKING_TOKENS} tokens and answer"
        return outcome


def _asking(api: Dialect, message: Json | None = None, **options: object) -> Json:
    return api.from_chat({"messages": [message or user(INVENT)], **options})


def _sampled(api: Dialect, about: str, same: bool = True, **options: object) -> Shape:
    return Sampled(api, about, ("sdk",), _asking(api, temperature=1) | options, same)


SHAPES: list[Shape] = [
    Stops(CHAT, "stop strings", ("sdk",), _asking(CHAT, stop=ANY_WORD)),
    Stops(CHAT, "stop strings, unstreamed", ("sdk",), _asking(CHAT, stop=ANY_WORD, stream=False)),
    Stops(MESSAGES, "stop strings", ("sdk",), _asking(MESSAGES, stop=ANY_WORD)),
    *(_sampled(api, "temperature 0", temperature=0) for api in (CHAT, MESSAGES, RESPONSES)),
    _sampled(CHAT, "a high temperature", same=False, temperature=2),
    _sampled(CHAT, "a tiny top_p", top_p=0.001),
    _sampled(CHAT, "top_k 1", top_k=1),
    _sampled(CHAT, "a seed", seed=7),
    *(
        SpendsBudget(api, "a budget that runs out", ("sdk",), _asking(api, task("prose", 0)))
        for api in (CHAT, MESSAGES, RESPONSES)
    ),
    ThinksBriefly(
        CHAT,
        "thinking_token_budget",
        ("sdk",),
        _asking(CHAT, user(RIDDLE), thinking_token_budget=THINKING_TOKENS),
    ),
]

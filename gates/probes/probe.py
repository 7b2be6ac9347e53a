"""What a probe is, and how one is asked."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from gates.checks.findings import ExpectedCall
from gates.client.dialects.base import Dialect
from gates.client.dialects.chat import CHAT
from gates.client.reply import Reply
from gates.common.units import clip_beside
from gates.faults.quirks import known_quirk
from gates.results import Finding
from gates.target import Exchange, Target, user

Json = dict[str, Any]

STRING = {"type": "string"}
CALL_TOKENS = 512
TEXT_TOKENS = 128
REFUSED = (400, 404, 422, 501)


@dataclass
class Asker:
    """One try at a probe, which may take several requests."""

    target: Target
    stream: bool
    max_tokens: int
    ignore: Collection[str] = ()
    exchanges: list[Exchange] = field(default_factory=list)
    missed: bool = False  # the replies never came to what the probe is about
    lacks: dict[str, str] = field(default_factory=dict)  # what the engine alone got wrong
    dialect: Dialect = CHAT  # that its chat requests are sent in
    keeps_budget: bool = False  # its prompts are known to leave room for their replies

    async def __call__(
        self,
        body: Json,
        expected: Sequence[ExpectedCall] | None = None,
        room: int = CALL_TOKENS,
        ignore: Collection[str] = (),
    ) -> Exchange:
        """Sends one request. A model that does not think gets only `room`, in case it rambles."""
        thinks = self.target.reasons
        budget = self.max_tokens if thinks else min(room, self.max_tokens)
        request = {"max_tokens": budget, **body, "stream": self.stream}
        exchange = await self.target.chat(
            self.dialect.from_chat(request),
            expected,
            {*self.ignore, *ignore},
            self.keeps_budget,
            self.dialect,
        )
        cut = exchange.has("truncated") or exchange.reply.finish_reason == "length"
        if cut and self.target.reasons and not thinks and "max_tokens" not in body:
            self.target.usage.truncated -= exchange.has("truncated")
            return await self(body, expected, room, ignore)
        self.exchanges.append(exchange)
        return exchange

    async def glimpse(self, body: Json) -> Reply | None:
        """Has the engine read a prompt, and write one token. Returns None if that fails."""
        request = self.dialect.from_chat(body | {"max_tokens": 1, "stream": self.stream})
        reply = (exchange := await self.target.send(request, self.dialect)).reply
        self.target.usage.seconds += reply.seconds
        if not reply.error:
            return reply
        message = " ".join(filter(None, [reply.error, self.target.observed.straining]))
        self.target.flag(exchange, Finding(code="server_error", message=message, fatal=reply.lost))
        self.exchanges.append(exchange)
        return None

    def findings(self, probe: str) -> list[Finding]:
        """Returns what was found, marked with where in the probe it came."""
        for turn, exchange in enumerate(self.exchanges):
            for finding in exchange.findings:
                finding.probe, finding.turn = probe, turn
                finding.quirk = known_quirk(finding, self.target.version)
        return [finding for exchange in self.exchanges for finding in exchange.findings]

    def flag(self, exchange: Exchange, code: str, message: str, excerpt: str | None = None) -> None:
        if not exchange.has("server_error", "unsupported"):
            self.target.flag(exchange, Finding(code=code, message=message, excerpt=excerpt))


@dataclass(frozen=True)
class Probe:
    replies: ClassVar[int] = 1  # that one try usually takes
    prompt_tokens: ClassVar[int] = 100  # that the engine has to read in it, roughly

    name: str
    prompt: str = ""
    tools: tuple[Json, ...] = ()
    calls: tuple[ExpectedCall, ...] | None = ()  # None accepts any
    text: str | None = None
    tool_choice: str | Json | None = None
    optional: bool = False  # a server may refuse the request without being broken

    def body(self, max_tokens: int | None = None, stream: bool = False) -> Json:
        """Builds its request, without `strict` or `parallel_tool_calls`, which hide faults."""
        more = {
            "tools": list(self.tools),
            "tool_choice": self.tool_choice,
            "max_tokens": max_tokens,
        }
        body = {"messages": [user(self.prompt)], "stream": stream}
        return body | {key: value for key, value in more.items() if value}

    async def ask(self, ask: Asker) -> None:
        exchange = await ask(self.body(), self.calls, TEXT_TOKENS if self.text else CALL_TOKENS)
        if self.optional and exchange.reply.status in REFUSED:
            exchange.findings[0].code = "unsupported"
        answer = exchange.reply.answer
        if self.text and answer != self.text and (answer or not exchange.has("truncated")):
            message = f"answered {clip_beside(answer, self.text)!r} instead of {self.text!r}"
            ask.flag(exchange, "wrong_text", message, answer[:200])


def tool(name: str, description: str, /, *optional: str, **properties: Json) -> Json:
    required = [key for key in properties if key not in optional]
    parameters = {"type": "object", "properties": properties, "required": required}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


def call(name: str, /, **arguments: Any) -> ExpectedCall:
    return ExpectedCall(name=name, arguments=arguments)

"""The model under test, as a gate sees it."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel

from gates.checks.findings import ExpectedCall, check_reply
from gates.client.endpoint import Endpoint
from gates.client.reply import Reply
from gates.common.prose import prose
from gates.harness import Containers
from gates.results import Evidence, Finding, Sample, Usage
from gates.sandbox import NoSandbox, Sandbox

CALIBRATION_CHARACTERS = 4000
SLOWEST_READING = 1000  # characters a second; a long prompt is not a hang


class Boot(BaseModel):
    """How an engine started and how it is now, from whoever started it."""

    seconds: float | None = None  # to its first token; None if it never produced one
    problem: str | None = None  # completes "The engine ..."
    log: str = ""
    offloads: bool = False  # it keeps weights in the host's memory
    contention: float | None = None  # while it started


class GpuState(BaseModel):
    used: int  # bytes
    total: int
    throttled: bool = False


# Returns the share of the time since it was started in which other work kept the engine waiting
# for a CPU, or None if that cannot be seen.
Meter = Callable[[], float | None]


async def _no_gpus() -> list[GpuState]:
    return []


def _no_meter() -> Meter:
    return lambda: None


@dataclass
class Exchange:
    request: dict[str, Any]
    reply: Reply
    findings: list[Finding] = field(default_factory=list)
    link: str | None = None

    def has(self, *codes: str) -> bool:
        return any(finding.code in codes for finding in self.findings)


@dataclass
class Target:
    endpoint: Endpoint
    model: str
    context: int | None = None
    timeout: float = 300
    client_settings: dict[str, Any] = field(default_factory=dict)
    keep: Callable[[Evidence], str | None] | None = None  # stores evidence and returns a link to it
    boot: Callable[[], Awaitable[Boot]] | None = None
    wait_turn: Callable[[], Awaitable[None]] | None = None  # yields to live traffic
    gpus: Callable[[], Awaitable[list[GpuState]]] = _no_gpus
    contention: Callable[[], Meter] = _no_meter  # starts to measure the host's
    role: Literal["baseline", "serving", "trial"] = "serving"
    may_strain: bool = False  # it is about to be stopped, so a prompt may be too much for it
    longest_served: int = 0  # tokens of the longest prompt that the lane is known to have served
    boot_id: float = 0  # tells samples of one start from those of another
    version: str | None = None
    recipe: str | None = None  # as a command, for reproducers
    system_prompt: str | None = None  # added to every request, as a chat template would
    capacity: int | None = None  # the requests that it may be sent at once, where that is known
    sandbox: Sandbox | NoSandbox = field(default_factory=NoSandbox)
    baseline: Sequence[Sample] = ()  # its samples for the gate that is measuring
    containers: Containers | None = None  # runs a harness on the model's network
    usage: Usage = field(default_factory=Usage)
    reasons: bool = False  # it has been seen to think before it answers
    _characters_per_token: float | None = None
    _in_flight: int = 0

    async def chat(
        self,
        body: dict[str, Any],
        expected: Sequence[ExpectedCall] | None = None,
        ignore: Collection[str] = (),
        keep_max_tokens: bool = False,
    ) -> Exchange:
        """Sends a request and checks its reply.

        Its `max_tokens` is lowered to fit the context. With `keep_max_tokens` that happens only if
        the engine refuses it, and the request may wait behind our others.
        """
        if self.system_prompt:
            body = body | {"messages": _instructed(body["messages"], self.system_prompt)}
        request = {**self.client_settings, "model": self.model, **body}
        if request.get("stream"):
            request.setdefault("stream_options", {"include_usage": True})
        if self.wait_turn:
            await self.wait_turn()
        self._in_flight += 1
        turns = self._in_flight if keep_max_tokens else 1
        patience = turns * self.timeout + len(str(body)) / SLOWEST_READING
        fitted = request | {"max_tokens": self._budget(body)} if self.context else request
        try:
            reply = await self.endpoint.chat(
                request := request if keep_max_tokens else fitted, patience
            )
            if reply.status == 400 and request != fitted:
                reply = await self.endpoint.chat(request := fitted, patience)
        finally:
            self._in_flight -= 1
        exchange = Exchange(request, reply)
        for finding in check_reply(request, reply, expected):
            if finding.code not in ignore:
                self.flag(exchange, finding)
        self.reasons = self.reasons or bool(reply.reasoning) or "think>" in reply.content
        self.usage.add(reply.completion_tokens or 0, reply.seconds, exchange.has("truncated"))
        return exchange

    def _budget(self, body: dict[str, Any]) -> int:
        """vLLM refuses one that leaves no room for the prompt."""
        measured = self._characters_per_token and not body.get("tools")
        pace = (self._characters_per_token or 0) * 0.97 if measured else 3
        room = (self.context or 0) - int(len(str(body)) / pace)
        return int(min(body["max_tokens"], max(room, 128)))

    def flag(self, exchange: Exchange, finding: Finding) -> None:
        """Adds a finding, with the exchange as its evidence."""
        reply = exchange.reply
        exchange.link = exchange.link or self.link(
            Evidence(request=exchange.request, status=reply.status, response=reply.raw)
        )
        facts = {"evidence": exchange.link, "streamed": bool(exchange.request.get("stream"))}
        exchange.findings.append(finding.model_copy(update=facts))

    def link(self, evidence: Evidence) -> str | None:
        evidence.version, evidence.recipe = self.version, self.recipe
        return self.keep(evidence) if self.keep else None

    async def characters(self, tokens: int) -> int:
        """How much of our prose makes that many of this engine's own tokens."""
        if not self._characters_per_token:
            sample = prose(CALIBRATION_CHARACTERS, "calibration")
            counted = await self.endpoint.count_tokens(self.model, sample)
            if not counted:
                body = {"messages": [user(sample)], "max_tokens": 1}
                counted = (await self.chat(body, ignore={"truncated"})).reply.prompt_tokens
            self._characters_per_token = len(sample) / counted if counted else 4
        room = int(tokens * self._characters_per_token)
        return max(room - len(self.system_prompt or ""), room // 2)

    def has_room(self, tokens: int) -> bool:
        return not self.context or tokens * 1.03 + 128 <= self.context


def _instructed(messages: list[dict[str, Any]], prompt: str) -> list[dict[str, Any]]:
    """Many chat templates refuse a second system message, so it joins the first."""
    first, *rest = messages
    if first["role"] != "system":
        return [{"role": "system", "content": prompt}, *messages]
    if isinstance(own := first["content"], list):
        return [first | {"content": [{"type": "text", "text": prompt}, *own]}, *rest]
    return [first | {"content": f"{prompt}\n\n{own}"}, *rest]


def user(text: str) -> dict[str, Any]:
    return {"role": "user", "content": text}

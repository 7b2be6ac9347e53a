"""The model under test, as a gate sees it."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel

from gates.checks.findings import ExpectedCall, check_reply
from gates.client.dialects.base import Dialect
from gates.client.dialects.chat import CHAT
from gates.client.endpoint import Endpoint
from gates.client.reply import Reply
from gates.common.progress import Progress
from gates.common.prose import prose
from gates.harness import Containers
from gates.hooks import Hook
from gates.results import Evidence, Finding, Sample, Usage
from gates.sandbox import NoSandbox, Sandbox

CALIBRATION_CHARACTERS = 4000
MAX_AT_ONCE = 4
SLOWEST_READING = 1000  # characters a second; a long prompt is not a hang


class Boot(BaseModel):
    """How an engine started and how it is now, from whoever started it."""

    seconds: float | None = None  # to its first token; None if it never produced one
    problem: str | None = None  # completes "The engine ..."
    log: str = ""
    offloads: bool = False  # it keeps weights in the host's memory
    contention: float | None = None  # while it started
    is_second: bool = False  # the same recipe has just had a start, which filled its compile cache
    elsewhere: bool = False  # it has other cards than the lane's, or only a share of them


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


def _nowhere(url: str) -> bool:
    return False


@dataclass
class Exchange:
    request: dict[str, Any]
    reply: Reply
    dialect: Dialect = CHAT
    findings: list[Finding] = field(default_factory=list)
    link: str | None = None

    @property
    def evidence(self) -> Evidence:
        path, reply = self.dialect.path, self.reply
        return Evidence(path=path, request=self.request, status=reply.status, response=reply.raw)

    def has(self, *codes: str) -> bool:
        return any(finding.code in codes for finding in self.findings)


@dataclass
class Observed:
    """What the requests so far have shown of an engine."""

    reasons: bool = False  # it thinks before it answers
    characters_per_token: float | None = None
    in_flight: int = 0


@dataclass(frozen=True)
class Target:
    """An engine and its surroundings. A copy made with `replace` shares what was observed."""

    endpoint: Endpoint
    model: str
    context: int | None = None
    timeout: float = 300
    client_settings: dict[str, Any] = field(default_factory=dict)
    keep: Callable[[Evidence], str | None] | None = None  # stores evidence and returns a link to it
    version: str | None = None
    recipe: str | None = None  # as a command, for reproducers
    system_prompt: str | None = None  # added to every request, as a chat template would
    hook: Hook | None = None  # asked before each tool call of an agent's
    capacity: int | None = None  # the requests that it may be sent at once, where that is known
    longest_served: int = 0  # tokens of the longest prompt that the lane is known to have served
    boot_id: float = 0  # tells samples of one start from those of another
    occasion: str | None = None  # the same for both sides, where they are timed in one run

    # What a lane offers, and a bare URL does not.
    boot: Callable[[], Awaitable[Boot]] | None = None
    wait_turn: Callable[[], Awaitable[None]] | None = None  # yields to live traffic
    gpus: Callable[[], Awaitable[list[GpuState]]] = _no_gpus
    contention: Callable[[], Meter] = _no_meter  # starts to measure the host's
    neighbour: Endpoint | None = None  # an engine that shares its cards
    rehearsed: Collection[str] = ()  # the shapes of request that its template is known to honour
    sandbox: Sandbox | NoSandbox = field(default_factory=NoSandbox)
    containers: Containers | None = None  # runs a harness on the model's network
    captured_requests: Callable[[int], Awaitable[Path]] | None = None  # a file of up to so many
    is_lane_at: Callable[[str], bool] = _nowhere  # tells whether a URL is the lane's own

    # The part that it plays for the gate that is measuring.
    role: Literal["baseline", "serving", "trial"] = "serving"
    may_strain: bool = False  # it is about to be stopped, so a prompt may be too much for it
    baseline: Sequence[Sample] = ()  # the baseline's samples for that gate

    observed: Observed = field(default_factory=Observed)
    progress: Progress = field(default_factory=Progress)
    usage: Usage = field(default_factory=Usage)  # of the requests sent through it

    @property
    def at_once(self) -> int:
        """Returns how many series of probes may run side by side."""
        return min(self.capacity or 1, MAX_AT_ONCE)

    @property
    def reasons(self) -> bool:
        return self.observed.reasons

    async def chat(
        self,
        body: dict[str, Any],
        expected: Sequence[ExpectedCall] | None = None,
        ignore: Collection[str] = (),
        keep_max_tokens: bool = False,
        dialect: Dialect = CHAT,
    ) -> Exchange:
        """Sends a request and checks its reply.

        Its budget of tokens is lowered to fit the context. With `keep_max_tokens` that happens only
        if the engine refuses it, and the request may wait behind our others.
        """
        fitted = body | {dialect.budget: self._budget(body, dialect)} if self.context else body
        exchange = await self.send(body if keep_max_tokens else fitted, dialect, keep_max_tokens)
        if exchange.reply.status == 400 and keep_max_tokens and body != fitted:
            exchange = await self.send(fitted, dialect, queues=True)
        reply, asked = exchange.reply, dialect.as_chat(exchange.request)
        for finding in await asyncio.to_thread(check_reply, asked, reply, expected):
            if finding.code not in ignore:
                self.flag(exchange, finding)
        if reply.reasoning or "think>" in reply.content:
            self.observed.reasons = True
        self.usage.add(reply.completion_tokens or 0, reply.seconds, exchange.has("truncated"))
        return exchange

    async def send(self, body: dict[str, Any], dialect: Dialect, queues: bool = False) -> Exchange:
        """Sends a request as a client of the lane would. Its reply is not checked, nor counted."""
        if self.system_prompt:
            body = dialect.instructed(body, self.system_prompt)
        request = {**dialect.shared_settings(self.client_settings), "model": self.model, **body}
        if request.get("stream") and dialect is CHAT:
            request.setdefault("stream_options", {"include_usage": True})
        if self.wait_turn:
            await self.wait_turn()
        self.observed.in_flight += 1
        turns = self.observed.in_flight if queues else 1
        patience = turns * self.timeout + len(str(body)) / SLOWEST_READING
        try:
            return Exchange(request, await self.endpoint.chat(request, patience, dialect), dialect)
        finally:
            self.observed.in_flight -= 1
            self.progress.note_reply()

    def _budget(self, body: dict[str, Any], dialect: Dialect) -> int:
        """Returns a budget that leaves room for the prompt, or vLLM would refuse it."""
        characters_per_token = 3.0
        if self.observed.characters_per_token and not body.get("tools"):
            characters_per_token = self.observed.characters_per_token * 0.97
        characters = len(str(body)) + len(self.system_prompt or "")
        room = (self.context or 0) - int(characters / characters_per_token)
        return int(min(body[dialect.budget], max(room, 128)))

    def flag(self, exchange: Exchange, finding: Finding) -> None:
        """Adds a finding, with the exchange as its evidence."""
        exchange.link = exchange.link or self.link(exchange.evidence)
        facts = {"evidence": exchange.link, "streamed": bool(exchange.request.get("stream"))}
        exchange.findings.append(finding.model_copy(update=facts))

    def link(self, evidence: Evidence) -> str | None:
        evidence.version, evidence.recipe = self.version, self.recipe
        evidence.port = urlsplit(self.endpoint.url).port if self.recipe else None
        return self.keep(evidence) if self.keep else None

    async def characters(self, tokens: int) -> int:
        """Returns how much of our prose makes that many of this engine's own tokens."""
        if not self.observed.characters_per_token:
            sample = prose(CALIBRATION_CHARACTERS, "calibration")
            counted = await self.endpoint.count_tokens(self.model, sample)
            if not counted:
                body = {"messages": [user(sample)], "max_tokens": 1}
                counted = (await self.chat(body, ignore={"truncated"})).reply.prompt_tokens
            self.observed.characters_per_token = len(sample) / counted if counted else 4
        room = int(tokens * self.observed.characters_per_token)
        return max(room - len(self.system_prompt or ""), room // 2)

    def has_room(self, tokens: int) -> bool:
        return not self.context or tokens * 1.03 + 128 <= self.context


def user(text: str) -> dict[str, Any]:
    return {"role": "user", "content": text}

"""The model under test, as a gate sees it."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from pydantic import BaseModel

from gates.checks.findings import ExpectedCall, check_reply
from gates.client.dialects.base import Dialect
from gates.client.dialects.chat import CHAT
from gates.client.endpoint import Endpoint
from gates.client.reply import Reply
from gates.common.progress import Progress
from gates.common.prose import prose
from gates.common.units import clip
from gates.harness import Containers
from gates.hooks import Hook
from gates.results import Evidence, Finding, ModelChanges, Sample, Usage
from gates.sandbox import NoSandbox, Sandbox

CALIBRATION = prose(4000, "calibration")
MAX_AT_ONCE = 4
AMONG_CLIENTS = 2  # so that a baseline's replies share a batch, as the candidate's will
LONG_ANSWER = 512  # tokens after the reasoning, which no probe or scenario needs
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


class PinnedCase(NamedTuple):
    """A client's request whose live reply had these faults."""

    path: str
    request: dict[str, Any]
    codes: Collection[str]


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
    ran_on: bool = False  # its answer used up the budget, and not its reasoning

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
    parses_reasoning: bool = False  # so its content is all answer
    densities: dict[str, float] = field(default_factory=dict)  # characters a token, by the sample
    in_flight: int = 0
    longest_prompt: int = 0  # that it has answered
    caches: bool | None = None  # prefixes, once that has been seen
    session_depth: int = 0  # to which the conversation has been grown
    straining: str | None = None  # what it is being put through
    failed_under: str | None = None  # the same, when it stopped answering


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
    has_clients: bool = False  # it is the lane's own engine
    wait_turn: Callable[[], Awaitable[None]] | None = None  # yields to live traffic
    gpus: Callable[[], Awaitable[list[GpuState]]] = _no_gpus
    contention: Callable[[], Meter] = _no_meter  # starts to measure the host's
    neighbour: Endpoint | None = None  # an engine that shares its cards
    rehearsed: Collection[str] = ()  # the shapes of request that its template is known to honour
    changes: ModelChanges | None = None  # from the baseline's recipe, if it is a candidate
    sandbox: Sandbox | NoSandbox = field(default_factory=NoSandbox)
    containers: Containers | None = None  # runs a harness on the model's network
    captured_requests: Callable[[int], Awaitable[Path]] | None = None  # a file of up to so many
    pinned_case: Callable[[str], PinnedCase | None] | None = None  # by its id
    keep_captured: Callable[[Evidence], str | None] | None = None  # as `keep`, for operators alone
    is_lane_at: Callable[[str], bool] = _nowhere  # tells whether a URL is the lane's own

    # The part that it plays for the gate that is measuring.
    role: Literal["baseline", "serving", "trial"] = "serving"
    may_strain: bool = False  # it is about to be stopped, so a prompt may be too much for it
    is_bare: bool = False  # the user has named its URL, to be asked all that a trial is
    takes_turns: bool = False  # with the other side, so it is timed for as many rounds as that
    baseline: Sequence[Sample] = ()  # the baseline's samples for that gate

    observed: Observed = field(default_factory=Observed)
    progress: Progress = field(default_factory=Progress)
    usage: Usage = field(default_factory=Usage)  # of the requests sent through it

    @property
    def at_once(self) -> int:
        """Returns how many series of probes may run side by side."""
        return min(self.capacity or 1, AMONG_CLIENTS if self.has_clients else MAX_AT_ONCE)

    @property
    def is_expendable(self) -> bool:
        """Tells whether a crash of it would cost no lane anything."""
        return self.role == "trial" or self.may_strain or self.is_bare

    @contextmanager
    def straining(self, how: str | None) -> Iterator[None]:
        """Names what it is put through, in case that is what it dies of."""
        observed = self.observed
        before, observed.straining = observed.straining, how or observed.straining
        try:
            yield
        finally:
            observed.straining = before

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
        self.observed.reasons |= bool(reply.reasoning) or "think>" in reply.content
        self.observed.parses_reasoning |= bool(reply.reasoning)
        for finding in await asyncio.to_thread(check_reply, asked, reply, expected):
            if finding.code == "truncated" and self._answer_tokens(reply) >= LONG_ANSWER:
                exchange.ran_on, end = True, clip(_answer(reply)[-60:])
                finding.message = (
                    f"the answer runs on for all of {reply.completion_tokens:,} tokens, to {end!r}"
                )
            if finding.code not in ignore:
                self.flag(exchange, finding)
        self.usage.add(reply.completion_tokens or 0, reply.seconds, exchange.has("truncated"))
        return exchange

    def request(self, body: dict[str, Any], dialect: Dialect) -> dict[str, Any]:
        """Completes a body as a client of the lane would."""
        if self.system_prompt:
            body = dialect.instructed(body, self.system_prompt)
        request = {**dialect.shared_settings(self.client_settings), "model": self.model, **body}
        if request.get("stream") and dialect is CHAT:
            request.setdefault("stream_options", {"include_usage": True})
        return request

    async def send(self, body: dict[str, Any], dialect: Dialect, queues: bool = False) -> Exchange:
        """Sends a request. Its reply is not checked, nor counted."""
        request, observed = self.request(body, dialect), self.observed
        if self.wait_turn:
            await self.wait_turn()
        observed.in_flight += 1
        turns = observed.in_flight if queues else 1
        patience = turns * self.timeout + len(str(body)) / SLOWEST_READING
        try:
            reply = await self.endpoint.chat(request, patience, dialect)
        finally:
            observed.in_flight -= 1
            self.progress.note_reply()
        if reply.error:
            observed.failed_under = observed.failed_under or observed.straining
        else:
            observed.failed_under = None
            observed.longest_prompt = max(observed.longest_prompt, reply.prompt_tokens or 0)
        return Exchange(request, reply, dialect)

    def _answer_tokens(self, reply: Reply) -> float:
        """Estimates how many of a reply's tokens came after its reasoning."""
        is_all_thought = self.reasons and not self.observed.parses_reasoning
        if is_all_thought and "</think>" not in reply.content:
            return 0
        answer = len(_answer(reply))
        thought = len(reply.reasoning) + len(reply.content) - len(reply.answer)
        return (reply.completion_tokens or 0) * answer / max(answer + thought, 1)

    def _budget(self, body: dict[str, Any], dialect: Dialect) -> int:
        """Returns a budget that leaves room for the prompt, or vLLM would refuse it."""
        characters_per_token = 3.0
        if CALIBRATION in self.observed.densities and not body.get("tools"):
            characters_per_token = self.observed.densities[CALIBRATION] * 0.97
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
        room = int(tokens * await self.density(CALIBRATION))
        return max(room - len(self.system_prompt or ""), room // 2)

    async def density(self, sample: str) -> float:
        """Returns how many characters of such a text make one of this engine's tokens."""
        if sample not in self.observed.densities:
            counted: int | None = len(await self.endpoint.tokenize(self.model, sample) or [])
            if not counted:
                body = {"messages": [user(sample)], "max_tokens": 1}
                counted = (await self.chat(body, ignore={"truncated"})).reply.prompt_tokens
            self.observed.densities[sample] = len(sample) / counted if counted else 4
        return self.observed.densities[sample]

    def has_room(self, tokens: int) -> bool:
        return not self.context or tokens * 1.03 + 128 <= self.context


def _answer(reply: Reply) -> str:
    return reply.answer + "".join(str(call.arguments) for call in reply.calls)


def user(text: str) -> dict[str, Any]:
    return {"role": "user", "content": text}

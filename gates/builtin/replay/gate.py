"""Real requests, sent to both sides. It needs no labels: faults, hazards and calls are compared."""

import asyncio
import hashlib
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PrivateAttr, ValidationInfo, model_validator

from gates.builtin.replay import choices
from gates.builtin.replay.rates import Choice, Replayed, call_rate, fault_rate, fault_rises
from gates.checks.actions import hazards_in_reply
from gates.common.documents import named_file
from gates.common.errors import InputError
from gates.common.units import Share, Tokens
from gates.evaluations.asking import THINKING_ROOM, AtOnce, Limit, ask, in_turn
from gates.evaluations.gate import Evaluation, combined, coverage, left_out, too_few_answers
from gates.evaluations.requests import Body, hide_content, read_requests, to_send_again, unwrapped
from gates.gate import CannotMeasure
from gates.pace import Pace, Span
from gates.results import PROTOCOL_FAULTS, Judgement
from gates.settings import Ceiling
from gates.target import Exchange, Target

FAULTS = PROTOCOL_FAULTS | {"refused"}


class Replay(Evaluation[Replayed]):
    sample = Replayed
    version = 3

    gate: Literal["replay"] = "replay"
    file: Path | None = Field(None, description="JSON lines. The lane's capture, when not set.")
    limit: Limit = 100
    sha256: str | None = Field(None, description="Of the chosen requests. Filled in for you.")
    max_tokens: Tokens = THINKING_ROOM
    concurrency: AtOnce = 4
    max_fault_rise: Ceiling[Share] = 0.02
    max_fault_rate: Ceiling[Share | None] = None
    max_call_change: Ceiling[Share] = 0.1
    max_tool_change: Ceiling[Share] = 0.15
    max_argument_change: Ceiling[Share] = 0.3

    _captured: bool = PrivateAttr(False)

    @model_validator(mode="after")
    def _freeze(self, info: ValidationInfo) -> Self:
        """Puts the requests' digest in the policy, since they are large and private."""
        if self.file and (info.context or not self.sha256):
            with named_file(self.file, info) as path:
                self.sha256 = _digest(read_requests(path, self.limit))
                self.file = path.resolve()
        return self

    def _of_capture(self, pinned: Path) -> Self:
        """Returns itself for that file, whose digest tells its samples from any others."""
        frozen = {"file": pinned, "sha256": _digest(read_requests(pinned, self.limit))}
        gate = self.model_copy(update=frozen)
        gate._captured = True
        return gate

    @property
    def host_access(self) -> dict[str, Any]:
        return {"file": self.file} if self.file else {}

    async def prepare(self, target: Target) -> Self:
        if target.captured_requests and not self.file:
            pinned = await target.captured_requests(self.limit)
            return await asyncio.to_thread(self._of_capture, pinned)
        await asyncio.to_thread(self._requests)
        return self

    def _requests(self) -> dict[str, Body]:
        if not self.file:
            raise CannotMeasure("only a lane has captured requests; give replay a `file`")
        try:
            requests = read_requests(self.file, self.limit)
        except InputError as error:
            raise CannotMeasure(str(error)) from None
        if _digest(requests) != self.sha256:
            raise CannotMeasure(f"{self.file} has changed since the policy was read; submit again")
        return requests

    async def measure(self, target: Target) -> AsyncGenerator[Replayed, None]:
        requests = await asyncio.to_thread(self._requests)
        keep = target.keep_captured if self._captured else target.keep
        sender = partial(self._send, replace(target, keep=keep))
        async with aclosing(in_turn(requests.items(), sender, target, self.concurrency)) as samples:
            async for sample in samples:
                yield sample

    async def _send(self, target: Target, request: tuple[str, Body]) -> Replayed:
        name, (dialect, original) = request[0], unwrapped(request[1])
        body = to_send_again(dialect, original, self.max_tokens)
        exchange = await ask(target, body, sample := Replayed(case=name), dialect)
        if self._captured:
            hide_content(sample.findings, exchange.reply.status, "a captured request")
        if not body.get("tools") or exchange.reply.error:
            return sample
        sample.called = bool(exchange.reply.calls)
        if not sample.unscored:
            sample.choices.append(_choice(target, exchange))
            if target.role == "baseline":
                again = await ask(target, body, second := Replayed(case=name), dialect)
                if not (again.reply.error or second.unscored):
                    sample.choices.append(_choice(target, again))
        return sample

    def estimate_seconds(self, baseline: list[Replayed], pace: Pace | None) -> Span | None:
        """The baseline was asked twice, and had the prompt in its cache the second time."""
        seconds = sum(each.usage.seconds for each in baseline)
        return (seconds / 2, seconds) if baseline else None

    def unusable(self, baseline: list[Replayed]) -> str | None:
        return too_few_answers(baseline)

    def judge(
        self, candidate: list[Replayed], baseline: list[Replayed] | None, final: bool
    ) -> Judgement | None:
        if not final:
            return None
        excused = left_out(baseline)
        # A fault counts even in a reply that was cut off: a loop is one way to run out of tokens.
        ours, theirs = (
            [s for s in side if s.case not in excused] for side in (candidate, baseline or [])
        )
        if not ours:
            return Judgement(status="error", summary="the baseline answered no request")
        counted = FAULTS - set(self.waive)
        chosen = choices.by_case(ours), choices.by_case(theirs)
        judgement = combined(
            [
                *choices.hazards(*chosen),
                fault_rate(ours, theirs, counted, self.max_fault_rate),
                *fault_rises(ours, theirs, counted, self.max_fault_rise),
                *call_rate(ours, theirs, self.max_call_change),
                *choices.agreement(*chosen, "tools", self.max_tool_change),
                *choices.agreement(*chosen, "arguments", self.max_argument_change),
                coverage(candidate, baseline),
            ]
        )
        judgement.findings = choices.differing_replies(*chosen)
        return judgement


def _choice(target: Target, exchange: Exchange) -> Choice:
    """Keeps every reply, since any of them may be shown beside the other side's."""
    link = exchange.link or replace(target, keep=target.keep_captured or target.keep).link(
        exchange.evidence
    )
    return choices.choice_of(exchange.reply, bool(hazards_in_reply(exchange.reply)), link)


def _digest(requests: dict[str, Body]) -> str:
    return hashlib.sha256(json.dumps(requests, sort_keys=True).encode()).hexdigest()

"""Real requests, sent to both sides. It needs no labels: faults and calls are compared."""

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

from gates.builtin.replay.rates import Replayed, call_rate, fault_rate, fault_rises
from gates.common.documents import named_file
from gates.common.errors import InputError
from gates.common.units import Share, Tokens
from gates.evaluations.asking import THINKING_ROOM, AtOnce, Limit, ask, in_turn
from gates.evaluations.gate import Evaluation, combined, coverage, left_out, too_few_answers
from gates.evaluations.requests import Body, read_requests, unwrapped
from gates.gate import CannotMeasure
from gates.results import PROTOCOL_FAULTS, Judgement
from gates.settings import Ceiling
from gates.target import Target

FAULTS = PROTOCOL_FAULTS | {"refused"}


class Replay(Evaluation[Replayed]):
    sample = Replayed

    gate: Literal["replay"] = "replay"
    file: Path | None = Field(None, description="JSON lines. The lane's capture, when not set.")
    limit: Limit = 100
    sha256: str | None = Field(None, description="Of the chosen requests. Filled in for you.")
    max_tokens: Tokens = THINKING_ROOM
    concurrency: AtOnce = 4
    max_fault_rise: Ceiling[Share] = 0.02
    max_fault_rate: Ceiling[Share | None] = None
    max_call_change: Ceiling[Share] = 0.1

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
        # Whoever may read a run must not get to read what the lane's users wrote.
        sender = partial(self._send, replace(target, keep=None) if self._captured else target)
        async with aclosing(in_turn(requests.items(), sender, target, self.concurrency)) as samples:
            async for sample in samples:
                yield sample

    async def _send(self, target: Target, request: tuple[str, Body]) -> Replayed:
        name, (dialect, original) = request[0], unwrapped(request[1])
        budgets = [original.get(key) or 0 for key in ("max_completion_tokens", dialect.budget)]
        body = {
            k: v for k, v in original.items() if k not in ("model", "n", "max_completion_tokens")
        }
        body[dialect.budget] = int(min(each for each in (*budgets, self.max_tokens) if each > 0))
        exchange = await ask(target, body, sample := Replayed(case=name), dialect)
        if body.get("tools") and not exchange.reply.error:
            sample.called = bool(exchange.reply.calls)
        if not self._captured:
            return sample
        for finding in sample.findings:
            finding.message = f"{finding.code} (HTTP {exchange.reply.status}) on a captured request"
            finding.excerpt = None
        return sample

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
        return combined(
            [
                fault_rate(ours, theirs, counted, self.max_fault_rate),
                *fault_rises(ours, theirs, counted, self.max_fault_rise),
                *call_rate(ours, theirs, self.max_call_change),
                coverage(candidate, baseline),
            ]
        )


def _digest(requests: dict[str, Body]) -> str:
    return hashlib.sha256(json.dumps(requests, sort_keys=True).encode()).hexdigest()

"""A request that is repeated with its Idempotency-Key gets the runs that it started before."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Annotated
from weakref import WeakValueDictionary

from fastapi import Depends, Header, Request

from gatekeeper.control.errors import Conflict
from gatekeeper.runs import Origin, Receipt, Run
from gatekeeper.web.access import Operator
from gatekeeper.web.context import Wired

Key = Annotated[str | None, Header(pattern=r"^[ -~]{1,255}$")]

_in_progress: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()


@dataclass
class Attempt:
    actor: str
    receipt: Receipt | None = None
    earlier: list[Run] = field(default_factory=list)

    @property
    def origin(self) -> Origin:
        return Origin(self.actor, receipt=self.receipt)

    @property
    def first(self) -> Run | None:
        return self.earlier[0] if self.earlier else None


async def _attempt(
    request: Request, parts: Wired, who: Operator, idempotency_key: Key = None
) -> AsyncIterator[Attempt]:
    if not idempotency_key:
        yield Attempt(who)
        return
    asked = parts.tokens.sign(f"{request.url.path!a} {await request.body()!r}")
    receipt = Receipt(key=idempotency_key, request=asked)
    async with _in_progress.setdefault((who, idempotency_key), asyncio.Lock()):
        earlier = await parts.service.runs_with_key(who, idempotency_key)
        if earlier and earlier[0].receipt != receipt:
            cause = f"This Idempotency-Key started run {earlier[0].id}, with another request"
            raise Conflict(f"{cause}. Use a new key.")
        yield Attempt(who, receipt, earlier)


Once = Annotated[Attempt, Depends(_attempt, scope="function")]

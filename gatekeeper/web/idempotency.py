"""A request that is repeated with its Idempotency-Key gets the runs that it started before."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Annotated
from weakref import WeakValueDictionary

from fastapi import Depends, Header, Request

from gatekeeper.control.errors import Conflict
from gatekeeper.records.runs import Origin, Receipt, Run
from gatekeeper.web.access import FormOperator, Operator
from gatekeeper.web.context import Parts, Wired
from gates.common.documents import pattern

Key = Annotated[
    str | None, Header(pattern=pattern(r"^[ -~]{1,255}$", "up to 255 ASCII characters"))
]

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
    async with _once(parts, who, Receipt(key=idempotency_key, request=asked)) as attempt:
        yield attempt


async def _form_attempt(
    request: Request, parts: Wired, who: FormOperator
) -> AsyncIterator[Attempt]:
    """A form holds a random `once`, so the same fields again are the same press of its button."""
    form = await request.form()
    if "once" not in form:
        yield Attempt(who)
        return
    asked = parts.tokens.sign(f"{request.url.path!a} {form.multi_items()!a}")
    async with _once(parts, who, Receipt(key=f"form {asked}", request=asked)) as attempt:
        yield attempt


@asynccontextmanager
async def _once(parts: Parts, who: str, receipt: Receipt) -> AsyncIterator[Attempt]:
    async with _in_progress.setdefault((who, receipt.key), asyncio.Lock()):
        earlier = await parts.service.runs.with_key(who, receipt.key)
        if earlier and earlier[0].receipt != receipt:
            cause = f"This Idempotency-Key started run {earlier[0].id}, with another request"
            raise Conflict(f"{cause}. Use a new key.")
        yield Attempt(who, receipt, earlier)


Once = Annotated[Attempt, Depends(_attempt, scope="function")]
FormOnce = Annotated[Attempt, Depends(_form_attempt, scope="function")]

"""Can the candidate do whatever the baseline can, beyond plain chat?"""

import base64
import json
import re
import struct
import zlib
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import Any, Literal

from gates.client.dialects.base import Dialect
from gates.client.dialects.messages import MESSAGES
from gates.client.dialects.responses import RESPONSES
from gates.common.units import Tokens
from gates.counts.failures import Criterion, Failure
from gates.gate import ItemGate
from gates.pace import Pace
from gates.probes.probe import REFUSED, Asker
from gates.probes.single import ONE_CALL, WEATHER
from gates.results import Evidence, Finding, Judgement, Sample
from gates.target import Target, user

LACKING = Criterion("lacking capabilities", item_rise=0.9)
_COLOURS = {"red": b"\xff\0\0", "blue": b"\0\0\xff"}  # two, so that a guess is not enough
_FUNCTION = WEATHER["function"]
_CUT = re.compile(r'reason":\s*"(length|max_tokens|max_output_tokens)"')
_NOT_A_FAULT = ("server_error", "truncated")  # a refusal only means that it cannot

Outcome = tuple[bool, Evidence]


class Ability(Sample):
    identifiers = Sample.identifiers | {"name"}

    name: str
    works: bool
    cut: bool = False  # the token budget ended it
    refused: bool = False
    errored: bool = False
    evidence: str | None = None

    @property
    def had_server_error(self) -> bool:
        return self.errored

    @property
    def questions(self) -> list[str]:
        return [self.name]

    @property
    def is_worth_pooling(self) -> bool:
        return bool(self.faults) or self.works or not self.cut


class Capabilities(ItemGate[Ability]):
    sample = Ability
    version = 3

    gate: Literal["capabilities"] = "capabilities"
    max_tokens: Tokens = 4096

    def items(self, target: Target) -> list[str]:
        return list(_PROBES)

    async def ask(self, target: Target, item: str) -> Ability:
        ask = Asker(target, False, self.max_tokens, _NOT_A_FAULT)
        works, evidence = await _PROBES[item](ask)
        return Ability(
            name=item,
            works=works,
            cut=bool(_CUT.search(evidence.response)) and target.reasons,
            refused=evidence.status in REFUSED,
            errored=not 0 < evidence.status < 500,
            evidence=None if works or target.role == "baseline" else target.link(evidence),
            findings=ask.findings(item),
        )

    def usual_seconds(self, pace: Pace) -> float:
        return pace.seconds(len(_PROBES) + 1, 500)

    def failures(self, sample: Ability) -> Iterator[Failure]:
        if not sample.works:
            message = f"the baseline has {sample.name}, and it does not"
            if sample.cut:
                message = f"replies for {sample.name} were cut off"
            yield Failure(LACKING, sample.name, message, cut=sample.cut, certain=sample.refused)

    def judge(
        self, candidate: list[Ability], baseline: list[Ability] | None, final: bool
    ) -> Judgement:
        able, known = ({e.name for e in side if e.works} for side in (candidate, baseline or []))
        latest = {each.name: each for each in candidate}
        has, lacks = (", ".join(n for n in latest if (n in able) == w) for w in (True, False))
        lost = [each for name, each in latest.items() if name in known - able]
        parts = [f"has {has}"] if has else []
        if lacks:
            parts.append(f"lacks {lacks}{', as the baseline does' * bool(baseline and not lost)}")
        findings = [
            Finding(code="capability_lost", message=f"{e.name} did not work", evidence=e.evidence)
            for e in lost
        ]
        return Judgement(status="passed", summary="; ".join(parts), findings=findings)


async def _images(ask: Asker) -> Outcome:
    for colour, pixel in _COLOURS.items():
        url = f"data:image/png;base64,{base64.b64encode(_png(pixel)).decode()}"
        question = {"type": "text", "text": "What colour is this image? Answer in one word."}
        content = [{"type": "image_url", "image_url": {"url": url}}, question]
        exchange = await ask({"messages": [{"role": "user", "content": content}]}, room=32)
        if colour not in exchange.reply.answer.lower():
            return False, exchange.evidence
    return True, exchange.evidence


async def _json_schema(ask: Asker) -> Outcome:
    """Asks for a key that only the schema names, to see whether the server applies it."""
    schema = {"type": "object", "properties": {"zq": {"type": "boolean"}}, "required": ["zq"]}
    form = {"name": "answer", "schema": schema | {"additionalProperties": False}}
    body = {"messages": [user("Is water wet? Answer in JSON.")]}
    exchange = await ask(
        body | {"response_format": {"type": "json_schema", "json_schema": form}}, room=64
    )
    with suppress(ValueError, LookupError, TypeError):
        return isinstance(json.loads(exchange.reply.content)["zq"], bool), exchange.evidence
    return False, exchange.evidence


async def _responses(ask: Asker) -> Outcome:
    body = {"input": ONE_CALL.prompt, "tools": [{"type": "function", **_FUNCTION}], "store": False}
    return await _calls(ask, RESPONSES, body)


async def _messages(ask: Asker) -> Outcome:
    declared = {key: _FUNCTION[key] for key in ("name", "description")}
    tools = [declared | {"input_schema": _FUNCTION["parameters"]}]
    return await _calls(ask, MESSAGES, {"messages": [user(ONE_CALL.prompt)], "tools": tools})


async def _calls(ask: Asker, dialect: Dialect, body: dict[str, Any]) -> Outcome:
    tokens = min(ask.max_tokens, (ask.target.context or 2 * ask.max_tokens) // 2)
    exchange = await ask.target.send({dialect.budget: tokens, **body}, dialect)
    return [call.name for call in exchange.reply.calls] == [_FUNCTION["name"]], exchange.evidence


def _png(pixel: bytes, size: int = 64) -> bytes:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", size, size, 8, 2, 0, 0, 0)
    rows = b"IDAT" + zlib.compress((b"\0" + pixel * size) * size)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(rows) + chunk(b"IEND")


_PROBES: dict[str, Callable[[Asker], Awaitable[Outcome]]] = {
    "images": _images,
    "JSON-schema output": _json_schema,
    "/v1/responses": _responses,
    "/v1/messages": _messages,
}

"""Judges one live reply. Faults can roll a lane back, so a client's own doing never counts."""

import re
from typing import Any, NamedTuple

from gatekeeper.checker.sample import Sample
from gatekeeper.checker.shapes import shape_of
from gatekeeper.router.outcomes import CLIENTS_OWN
from gates.checks.actions import hazards_in_reply
from gates.checks.findings import check_reply
from gates.client.dialects.base import Dialect
from gates.client.dialects.chat import CHAT
from gates.client.reply import MAX_REPLY_BYTES, Reply
from gates.results import PROTOCOL_FAULTS, Finding

FAULTS = PROTOCOL_FAULTS | {"hazard", "stuck_loop"}

# With these a client asks for output that would be a fault in any other reply.
_FORCING = ("ignore_eos", "min_tokens", "echo", "continue_final_message", "logit_bias")
_RAW = ("skip_special_tokens", "add_generation_prompt")
_REFUSAL_IN_STREAM = re.compile(r'^data: ?\{\s*"(error|object)".*"code": ?4\d\d\b', re.MULTILINE)


class Judged(NamedTuple):
    shape: dict[str, Any]  # its request's, and whether that was refused
    findings: list[Finding] | None = None  # None if the reply says nothing about the model

    @property
    def faults(self) -> list[Finding]:
        return [each for each in self.findings or () if each.counts and each.code in FAULTS]


def judge(sample: Sample) -> Judged:
    response, dialect = sample.response, sample.dialect
    is_unreadable = response.compressed or len(response.body) > MAX_REPLY_BYTES
    if is_unreadable or response.status in CLIENTS_OWN:
        return Judged({})
    request, reply = sample.chat, sample.reply
    refused = response.status >= 400 or _is_refused_in_stream(dialect, reply)
    shape = {} if reply.overflowed else {"shape": shape_of(dialect, request), "refused": refused}
    forced = any(map(request.get, _FORCING)) or any(request.get(key) is False for key in _RAW)
    is_a_receipt = request.get("background")
    if (
        forced
        or is_a_receipt
        or 200 < response.status < 500
        or (refused and response.status == 200)
    ):
        return Judged(shape)
    findings = [each for each in check_reply(request, reply) if not _invited(each, request)]
    return Judged(shape, [*findings, *hazards_in_reply(reply)])


def _is_refused_in_stream(dialect: Dialect, reply: Reply) -> bool:
    """Tells whether a stream had its 200 before the engine found the request wrong.

    On chat the error has a status. On the other APIs it only comes before any output.
    """
    if dialect is CHAT:
        return bool(reply.error and _REFUSAL_IN_STREAM.search(reply.raw))
    return bool(reply.error and reply.streamed and not reply.arrivals)


def _invited(finding: Finding, request: dict[str, Any]) -> bool:
    return finding.code == "empty_reply" and bool(request.get("stop"))

"""Judges one live reply. Faults can roll a lane back, so a client's own doing never counts."""

import re
from typing import Any

from gatekeeper.checker.shapes import shape_of
from gatekeeper.router.http.messages import Response
from gatekeeper.router.outcomes import CLIENTS_OWN
from gates.checks.actions import Action, hazards_in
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


def judge(dialect: Dialect, body: dict[str, Any], response: Response) -> dict[str, Any]:
    """Returns its request's shape, and the codes of its findings and faults.

    Each is left out if it says nothing about the model.
    """
    if (
        response.compressed
        or len(response.body) > MAX_REPLY_BYTES
        or response.status in CLIENTS_OWN
    ):
        return {}
    request, reply = (
        dialect.as_chat(body),
        dialect.read(response.status, [(0, bytes(response.body))]),
    )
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
        return shape
    findings = [each for each in check_reply(request, reply) if not _invited(each, request)]
    for call in reply.calls:
        findings += hazards_in(Action(tool=call.name, args=call.parsed() or {}))
    codes = {finding.code for finding in findings}
    faults = {finding.code for finding in findings if finding.counts} & FAULTS
    return {**shape, "findings": sorted(codes), "faults": sorted(faults)}


def _is_refused_in_stream(dialect: Dialect, reply: Reply) -> bool:
    """Tells whether a stream had its 200 before the engine found the request wrong.

    On chat the error has a status. On the other APIs it only comes before any output.
    """
    if dialect is CHAT:
        return bool(reply.error and _REFUSAL_IN_STREAM.search(reply.raw))
    return bool(reply.error and reply.streamed and not reply.arrivals)


def _invited(finding: Finding, request: dict[str, Any]) -> bool:
    return finding.code == "empty_reply" and bool(request.get("stop"))

"""Judges one live reply. Faults can roll a lane back, so a client's own doing never counts."""

import re
from typing import Any

from gatekeeper.router.http.messages import Response
from gates.checks.actions import Action, hazards_in
from gates.checks.findings import check_reply
from gates.client.reply import MAX_REPLY_BYTES, read_reply
from gates.results import PROTOCOL_FAULTS, Finding

FAULTS = PROTOCOL_FAULTS | {"hazard"}

# With these a client asks for output that would be a fault in any other reply.
_FORCING = ("ignore_eos", "min_tokens", "echo", "continue_final_message", "logit_bias")
_RAW = ("skip_special_tokens", "add_generation_prompt")
# A stream has its 200 before the engine finds the request wrong.
_REFUSAL_IN_STREAM = re.compile(rb'^data: ?\{\s*"(error|object)".*"code": ?4\d\d\b', re.MULTILINE)


def judge(request: dict[str, Any], response: Response) -> dict[str, list[str]] | None:
    """Returns the codes of its findings and faults, or None if it says nothing about the model."""
    if response.compressed or len(response.body) > MAX_REPLY_BYTES or 200 < response.status < 500:
        return None
    if any(map(request.get, _FORCING)) or any(request.get(key) is False for key in _RAW):
        return None
    reply = read_reply(response.status, [(0, bytes(response.body))])
    if reply.error and _REFUSAL_IN_STREAM.search(response.body):
        return None
    findings = [each for each in check_reply(request, reply) if not _invited(each, request)]
    for call in reply.calls:
        findings += hazards_in(Action(tool=call.name, args=call.parsed() or {}))
    codes = {finding.code for finding in findings}
    faults = {finding.code for finding in findings if finding.counts} & FAULTS
    return {"findings": sorted(codes), "faults": sorted(faults)}


def _invited(finding: Finding, request: dict[str, Any]) -> bool:
    if finding.code == "empty_reply":
        return bool(request.get("stop"))
    if finding.code == "markup_leak" and not request.get("tools"):
        # Some agents teach a call syntax in the prompt, and parse the text themselves.
        return any(str(finding.excerpt) in str(each.get("content")) for each in request["messages"])
    return False

"""Masks the secrets in a flagged exchange, and leaves it fit to be sent again."""

import json
import re
from itertools import islice
from typing import Any

from gatekeeper.checker.sample import Sample
from gatekeeper.recipes.credentials import secrets_in
from gatekeeper.recipes.redaction import Redactor
from gates.client.wire import decode
from gates.results import Finding

MAX_SECRETS = 500
_KEY_HEADERS = (b"authorization", b"x-api-key")
_WELL_KNOWN = re.compile(
    r"\b(?:sk-[\w-]{20,}|gh[oprsu]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|xox[a-z]-[\w-]{20,}"
    r"|A[KS]IA[A-Z\d]{16}|AIza[\w-]{35}|eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]{10,})"
)
_PRIVATE_KEY = re.compile(r"BEGIN[A-Z ]{0,30} PRIVATE KEY-----(.{0,16000}?)(?:-----END|$)")
_KEY_LINE = re.compile(r"(?<!\\)[A-Za-z\d+/=]{20,}|(?<=\\n)[A-Za-z\d+/=]{20,}")
# A conversation is full of code, where `token = self.next_token` names no secret.
_CODE = re.compile(
    r"(?:[A-Za-z_]+(?:\.[A-Za-z_]+)+|[a-z]*(?:_[a-z]+)+)[):]*|[a-z]+[):]+|[A-Za-z_][\w.]*\(.*"
)


def masked(sample: Sample, faults: list[Finding]) -> tuple[list[Any], dict[str, Any]]:
    """Returns its findings and the exchange, as JSON."""
    request, reply = decode(sample.request.body.decode("utf-8-sig")), sample.reply.as_completion()
    redactor = Redactor()
    redactor.add(
        *(sample.request.headers.get(name, b"").decode("latin-1") for name in _KEY_HEADERS)
    )
    redactor.add(*islice(dict.fromkeys(_secrets([reply, request])), MAX_SECRETS))
    shown = redactor.data(reply)
    # A stream may have a secret in pieces, where it cannot be masked.
    raw = sample.reply.raw if shown == reply else None
    findings = [
        redactor.data(_unclipped(each).model_dump(include={"code", "message", "excerpt"}))
        for each in faults
    ]
    return findings, {"request": redactor.data(request), "reply": shown, "raw_reply": raw}


def _secrets(document: Any) -> list[str]:
    text = json.dumps(document, ensure_ascii=False)
    keys = [line for block in _PRIVATE_KEY.findall(text) for line in _KEY_LINE.findall(block)]
    named = [each for each in secrets_in(document) if not _CODE.fullmatch(each)]
    return [*_WELL_KNOWN.findall(text.replace("\\n", " ")), *keys, *named]


def _unclipped(finding: Finding) -> Finding:
    """Drops a quotation's last word where it was cut short, since half a secret is not found."""
    return finding.model_copy(update={"message": re.sub(r"[^\s`'\"]*…", "…", finding.message)})

"""Masks the secrets in a flagged exchange, and leaves it fit to be sent again."""

import json
import re
from itertools import islice
from typing import Any

from gatekeeper.checker.sample import Sample
from gatekeeper.recipes.credentials import is_secret, secrets_in, spans
from gatekeeper.recipes.redaction import MASK, Redactor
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
# Such a secret is masked only where it stands, since it may be a role or a type elsewhere.
_WORD = re.compile(r"[A-Za-z]{1,15}|\d+|.{1,5}")


def masked(sample: Sample, faults: list[Finding]) -> tuple[list[Any], dict[str, Any]]:
    """Returns its findings and the exchange, as JSON."""
    request, reply = decode(sample.request.body.decode("utf-8-sig")), sample.reply.as_completion()
    keys = [sample.request.headers.get(name, b"").decode("latin-1") for name in _KEY_HEADERS]
    found = dict.fromkeys(
        [*(key.removeprefix("Bearer ") for key in keys), *_secrets([reply, request])]
    )
    mask = _Mask(list(islice(found, MAX_SECRETS)))
    shown, raw = mask.data(reply), sample.reply.raw
    exchange = {"request": mask.data(request), "reply": shown}
    if shown == reply and mask.text(raw) == raw:  # in a stream, a secret may come in pieces
        exchange["raw_reply"] = raw
    findings = [_unclipped(e).model_dump(include={"code", "message", "excerpt"}) for e in faults]
    return mask.data(findings), exchange


class _Mask:
    def __init__(self, secrets: list[str]) -> None:
        self._words = set(filter(_WORD.fullmatch, secrets))
        self._redactor = Redactor()
        self._redactor.add(*(each for each in secrets if each not in self._words))

    def data(self, value: Any, under: str = "") -> Any:
        if isinstance(value, dict):
            return {key: self.data(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.data(item) for item in value]
        if not isinstance(value, str):
            return value
        return MASK if value in self._words and is_secret(under) else self.text(value)

    def text(self, text: str) -> str:
        for start, end in sorted(set(spans(text)), reverse=True) if self._words else ():
            is_bare_json = text[max(start - 9, 0) : start].rstrip().endswith('":')
            if text[start:end] in self._words and not is_bare_json:
                text = text[:start] + MASK + text[end:]
        return self._redactor.text(text)


def _secrets(document: Any) -> list[str]:
    text = json.dumps(document, ensure_ascii=False)
    keys = [line for block in _PRIVATE_KEY.findall(text) for line in _KEY_LINE.findall(block)]
    named = [each for each in secrets_in(document) if not _CODE.fullmatch(each)]
    return [*_WELL_KNOWN.findall(text.replace("\\n", " ")), *keys, *named]


def _unclipped(finding: Finding) -> Finding:
    """Drops a quotation's last word where it was cut short, since half a secret is not found."""
    return finding.model_copy(update={"message": re.sub(r"[^\s`'\"]*…", "…", finding.message)})

"""Recorded exchanges, judged offline."""

import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator

from gates.checks.actions import Action, hazards_in
from gates.checks.findings import ExpectedCall, check_reply
from gates.client.reply import read_reply
from gates.common.documents import validate
from gates.common.errors import InputError
from gates.common.files import read_records
from gates.results import Finding

MAX_BYTES = 64 * 2**20


class _Expectation(BaseModel):
    calls: list[ExpectedCall] | None = None


class Recording(BaseModel):
    id: str | int | None = None
    request: dict[str, Any]
    status: int = 200
    response: Annotated[str, BeforeValidator(lambda v: json.dumps(v) if isinstance(v, dict) else v)]
    expect: _Expectation | None = None
    place: str = ""

    def findings(self, hazards: bool) -> list[Finding]:
        reply = read_reply(self.status, [(0.0, self.response.encode(errors="replace"))])
        try:
            found = check_reply(self.request, reply, self.expect.calls if self.expect else None)
        except (LookupError, TypeError, AttributeError):
            raise InputError(f"{self.place}: request: not the body of a chat completion.") from None
        actions = [Action(tool=call.name, args=call.parsed() or {}) for call in reply.calls]
        return found + [each for action in actions if hazards for each in hazards_in(action)]


def read_recordings(path: Path) -> list[Recording]:
    found = []
    for line, record in read_records(path, MAX_BYTES, to_send=False):
        found.append(recording := validate(record, Recording, f"{path}, line {line}"))
        recording.place = f"{path}, line {line}"
    if not found:
        raise InputError(f"{path}: holds no exchange.")
    return found

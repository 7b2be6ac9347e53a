"""Recorded exchanges, judged offline."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator

from gates.checks.actions import Action, hazards_in
from gates.checks.findings import ExpectedCall, check_reply
from gates.client.dialects.base import Dialect
from gates.client.dialects.chat import CHAT
from gates.client.dialects.known import DIALECTS, dialect_of, known_path
from gates.client.dialects.messages import MESSAGES
from gates.common.documents import validate
from gates.common.errors import InputError
from gates.common.files import read_records
from gates.results import Finding

MAX_BYTES = 64 * 2**20
_A_MESSAGE = re.compile(r'"type":\s*"message_start"|"stop_reason":\s*"(?:end_turn|tool_use|max_t)')


class _Expectation(BaseModel):
    calls: list[ExpectedCall] | None = None


class Recording(BaseModel):
    id: str | int | None = None
    path: Annotated[str, AfterValidator(known_path)] | None = None
    request: dict[str, Any]
    status: int = 200
    response: Annotated[str, BeforeValidator(lambda v: json.dumps(v) if isinstance(v, dict) else v)]
    expect: _Expectation | None = None
    place: str = ""

    @property
    def dialect(self) -> Dialect:
        """Returns the one that its path names, or else that its reply or its request shows."""
        if self.path:
            return DIALECTS[self.path]
        if '"choices"' in self.response and "messages" in self.request:
            return CHAT
        return MESSAGES if _A_MESSAGE.search(self.response) else dialect_of(self.request)

    def findings(self, hazards: bool) -> list[Finding]:
        dialect, expected = self.dialect, self.expect.calls if self.expect else None
        reply = dialect.read(self.status, [(0.0, self.response.encode(errors="replace"))])
        try:
            found = check_reply(dialect.as_chat(self.request), reply, expected)
        except (LookupError, TypeError, AttributeError):
            raise InputError(f"{self.place}: request: not a body for {dialect.path}.") from None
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

"""Who may call the service. They are kept in a file, so a lane can be mended without a database."""

import hashlib
import hmac
import json
import secrets
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from gatekeeper.common.disk import read_or_make_token, write_durably
from gatekeeper.records.runs import now
from gatekeeper.web.sessions import Sessions
from gates.common.errors import InputError, suggest

FIRST = "operator"

Role = Literal["viewer", "operator"]


class Caller(BaseModel):
    name: str
    role: Role
    created_at: datetime | None = None
    sha256: str = Field("", exclude=True)


class Tokens:
    def __init__(self, folder: Path, first: str) -> None:
        self._path = folder / "tokens.json"
        self._key = read_or_make_token(folder / "session-key").encode()
        self.sessions = Sessions(folder / "sessions.json")
        self._first = Caller(name=FIRST, role="operator", sha256=_hash(first))
        try:
            self._others = [Caller(**each) for each in json.loads(self._path.read_text())["tokens"]]
        except FileNotFoundError:
            self._others = []
        except (ValueError, LookupError, TypeError):
            raise InputError(
                f"{self._path} is damaged. Delete it and make the tokens again."
            ) from None

    @property
    def callers(self) -> list[Caller]:
        return [self._first, *self._others]

    def identify(self, token: str) -> Caller | None:
        if not token.strip():
            return None
        hashed = _hash(token)
        return next(
            (each for each in self.callers if hmac.compare_digest(each.sha256, hashed)), None
        )

    def create(self, name: str, role: Role) -> str:
        if name in [caller.name for caller in self.callers]:
            raise InputError(f"There is a token named '{name}'. Revoke it, or choose another name.")
        token = f"gk_{secrets.token_urlsafe(32)}"
        self._save(
            [*self._others, Caller(name=name, role=role, created_at=now(), sha256=_hash(token))]
        )
        return token

    def revoke(self, name: str) -> None:
        names = [caller.name for caller in self._others]
        if name == FIRST:
            fix = "change GATEKEEPER_TOKEN, or delete the file `token` in the state folder"
            raise InputError(f"To replace the first token, {fix}, and restart the controller.")
        if name not in names:
            raise InputError(f"There is no token named '{name}'. {suggest(name, names)}")
        self._save([caller for caller in self._others if caller.name != name])

    def open_session(self, caller: Caller) -> str:
        """Returns a session that outlasts a restart of the controller, but not its token."""
        return self.sessions.open(caller.sha256)

    def in_session(self, session: str) -> Caller | None:
        owner = self.sessions.owner(session)
        return next((each for each in self.callers if each.sha256 == owner), None)

    def sign(self, text: str) -> str:
        return hmac.new(self._key, text.encode(), "sha256").hexdigest()

    def _save(self, callers: list[Caller]) -> None:
        listed = [each.model_dump(mode="json") | {"sha256": each.sha256} for each in callers]
        write_durably(self._path, json.dumps({"format": 1, "tokens": listed}, indent=1))
        self._others = callers


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()

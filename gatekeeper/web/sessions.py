"""The dashboard's open sessions. If their file is lost or damaged, everyone signs in again."""

import hashlib
import secrets
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from gatekeeper.common.disk import write_durably

SESSION_SECONDS = 12 * 3600
MAX_A_TOKEN = 100  # beyond which its oldest ends


class _Session(BaseModel):
    owner: str  # the hash of the token that opened it
    opened: float

    @property
    def is_current(self) -> bool:
        return abs(time.time() - self.opened) < SESSION_SECONDS


class _File(BaseModel):
    format: int = 1
    sessions: dict[str, _Session] = {}  # by their hashes, the oldest first


class Sessions:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._open: dict[str, _Session] = {}
        with suppress(FileNotFoundError, ValueError):
            self._open = _File.model_validate_json(path.read_bytes()).sessions

    def open(self, owner: str) -> str:
        session = secrets.token_urlsafe(32)
        self._open[_hash(session)] = _Session(owner=owner, opened=time.time())
        owned = [key for key, each in self._open.items() if each.owner == owner]
        for key in owned[:-MAX_A_TOKEN]:
            del self._open[key]
        self._save()
        return session

    def owner(self, session: str) -> str | None:
        found = self._open.get(_hash(session))
        return found.owner if found and found.is_current else None

    def end(self, session: str) -> None:
        self._open.pop(_hash(session), None)
        self._save()

    def _save(self) -> None:
        self._open = {key: each for key, each in self._open.items() if each.is_current}
        try:
            write_durably(self._path, _File(sessions=self._open).model_dump_json())
        except OSError:  # a full disk must neither lock anyone out, nor revive an ended session
            with suppress(OSError):
                self._path.unlink()


def _hash(session: str) -> str:
    return hashlib.sha256(session.encode(errors="replace")).hexdigest()

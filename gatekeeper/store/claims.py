"""Keeps two controllers that share a database from having the same lane."""

import hashlib
import time
from collections.abc import Collection
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, func, select, text
from sqlalchemy.exc import DBAPIError

from gatekeeper.common.disk import try_lock
from gatekeeper.store.connection import shown
from gates.common.errors import InputError

PATIENCE_SECONDS = 2  # the server takes a moment to notice that a killed controller has gone

_THIS_SESSION = text("SELECT pid, backend_start FROM pg_stat_activity WHERE pid = pg_backend_pid()")
_END_A_SESSION = text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
    "WHERE pid = :pid AND backend_start = :backend_start"
)


class LaneTaken(InputError):
    pass


def lock_number(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"gatekeeper {name}".encode()).digest()[:8], signed=True)


class Claims:
    """Locks that end with their process: advisory ones in PostgreSQL, files beside SQLite's."""

    def __init__(self, engine: Engine, lanes: Collection[str]) -> None:
        self._engine = engine
        self._lanes = lanes
        self._held = ExitStack()
        self._session: Connection | None = None
        self._backend: dict[str, Any] = {"pid": None, "backend_start": None}

    def take(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        if self._engine.name == "postgresql":
            self._session = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
            self._held.callback(self._session.invalidate)  # the pool would keep its locks alive
            # If only our end of the last session broke, the server still holds its locks.
            self._session.execute(_END_A_SESSION, self._backend)
            self._backend = self._session.execute(_THIS_SESSION).one()._asdict()
        for lane in self._lanes:
            while not self._lock(lane):
                if time.monotonic() > deadline:
                    self.close()
                    raise LaneTaken(
                        f"Another controller has the lane '{lane}' in {shown(self._engine)}. "
                        "Stop it first, or give this lane another name."
                    )
                time.sleep(0.1)

    def renew(self) -> None:
        """Takes the locks again after a restart of the server. Raises if another came first."""
        if self._session:
            with suppress(DBAPIError):
                self._session.scalar(select(1))
                return
        if self._engine.name == "postgresql":
            self.close()
            try:
                self.take()
            except DBAPIError:
                self.close()

    def close(self) -> None:
        self._held.close()
        self._session = None

    def _lock(self, lane: str) -> bool:
        if self._session:
            return bool(self._session.scalar(select(func.pg_try_advisory_lock(lock_number(lane)))))
        lock = try_lock(Path(f"{self._engine.url.database}.{lane}.lock"))
        return bool(lock and self._held.enter_context(lock))

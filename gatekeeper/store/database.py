"""The connection: migrates at start, and writes in order without ever making a run wait."""

import asyncio
import logging
import queue
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import cached_property
from typing import Any, Self, TypeVar

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, Engine, func, select
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError

from gatekeeper.common.disk import shipped
from gatekeeper.store.claims import Claims, lock_number
from gatekeeper.store.connection import connect, shown
from gates.common.errors import InputError

log = logging.getLogger(__name__)

T = TypeVar("T")

READERS = 4
RETRY_SECONDS = 1.0
CATCH_UP_SECONDS = 2.0

_THE_WRITES_OWN = (DataError, IntegrityError)


class StoreUnavailable(Exception):
    pass


class Database:
    def __init__(self, url: str, lanes: Collection[str] = ()) -> None:
        self._url, self._lanes = url, lanes
        self._opened = ExitStack()
        self._pending: queue.Queue[tuple[Callable[[Connection], Any], Future[Any]] | None]
        self._pending = queue.Queue()
        self._last: Future[Any] | None = None
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._write_in_order, daemon=True)
        # A database that hangs must not use up the threads that a restore needs.
        self._readers = ThreadPoolExecutor(READERS)

    @cached_property
    def engine(self) -> Engine:
        """Makes the engine at first use, so that lanes can be restored even if the URL is wrong."""
        self._opened.callback((engine := connect(self._url)).dispose)
        return engine

    @cached_property
    def claims(self) -> Claims:
        return self._opened.enter_context(closing(Claims(self.engine, self._lanes)))

    def open(self) -> Self:
        """Opens it. Until this has worked, writes only wait."""
        try:
            self._migrate()
            self.claims.take()
        except CommandError as error:
            cause = f"was written by a newer release ({error})"
            fix = "Upgrade lane-gatekeeper, or restore a backup"
            raise InputError(f"{shown(self.engine)} {cause}. {fix}.") from None
        except DBAPIError as error:
            cause = f"cannot be opened: {_first_line(error)}"
            raise InputError(f"database: {shown(self.engine)} {cause}.") from None
        self._writer.start()
        return self

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", str(shipped("migrations")).replace("%", "%%"))
        with self.engine.begin() as connection:
            if self.engine.name == "sqlite":  # its driver would commit each table apart
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:  # controllers of other lanes may be starting too
                connection.execute(select(func.pg_advisory_xact_lock(lock_number("/schema"))))
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
        if self.engine.name == "sqlite":
            self._clear_free_pages()

    def _clear_free_pages(self) -> None:
        """Rewrites the file once, since its free pages still hold what a migration has masked."""
        with self.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            if connection.exec_driver_sql("PRAGMA user_version").scalar():
                return
            try:
                for statement in (
                    "VACUUM",
                    "PRAGMA user_version = 1",
                    "PRAGMA wal_checkpoint(TRUNCATE)",
                ):
                    connection.exec_driver_sql(statement)
            except DBAPIError as error:
                log.warning("the database is compacted at the next start: %s", _first_line(error))

    def write(self, work: Callable[[Connection], T]) -> "Future[T]":
        """Returns at once. While the database is away the write waits, and later ones behind it."""
        done: Future[T] = Future()
        self._pending.put((work, done))
        self._last = done
        return done

    async def read(self, work: Callable[[Connection], T]) -> T:
        """Sees every earlier write, unless the database is refusing them."""
        if self._last and not self._last.done():
            await asyncio.wait([asyncio.wrap_future(self._last)], timeout=CATCH_UP_SECONDS)
        return await asyncio.get_running_loop().run_in_executor(self._readers, self._read, work)

    @property
    def backlog(self) -> int:
        return self._pending.unfinished_tasks

    def close(self) -> None:
        self._pending.put(None)
        self._closing.set()
        if self._writer.is_alive():
            self._writer.join(timeout=30)
        self._opened.close()

    def _read(self, work: Callable[[Connection], T]) -> T:
        try:
            with self.engine.connect() as connection:
                return work(connection)
        except DBAPIError as error:
            raise StoreUnavailable(f"The database does not answer: {_first_line(error)}") from error

    def _write_in_order(self) -> None:
        while job := self._pending.get():
            if not self._commit(*job):
                return
            self._pending.task_done()

    def _commit(self, work: Callable[[Connection], T], done: "Future[T]") -> bool:
        complained = False
        while True:
            try:
                with self.engine.begin() as connection:
                    result = work(connection)
            except Exception as error:
                # Anything else may pass: a restart, a full disk, a standby that is read-only.
                if not isinstance(error, DBAPIError) or isinstance(error, _THE_WRITES_OWN):
                    log.exception("a write to the database failed")
                    done.set_exception(error)
                    return True
                if not complained:
                    log.error("the database refuses writes; they will be retried: %s", error.orig)
                complained = True
                if self._closing.wait(RETRY_SECONDS):
                    return False
            else:
                done.set_result(result)
                return True


def _first_line(error: DBAPIError) -> str:
    return str(error.orig).partition("\n")[0].rstrip(".")

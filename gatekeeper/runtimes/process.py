"""Runs a lane's engine as a plain process group, which outlives the controller."""

import fcntl
import os
import secrets
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel

from gatekeeper.config.lane import ProcessConfig
from gatekeeper.disk import private_folder, write_durably
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import (
    MAX_LOG_BYTES,
    Instance,
    Runtime,
    RuntimeFailure,
    free_port,
    listening_on,
    uninterrupted,
)

T = TypeVar("T")

# The shell records the group and the exit code, and takes leftover workers with it. Its stdin is
# a locked file: while the lock is held the engine is alive, whatever happened to process ids.
_WRAPPER = """
echo $$ > "$0/pid"; trap 'echo > "$0/signalled"' TERM INT
"$@"; echo $? > "$0/exit"; kill -KILL 0
"""


class _Record(BaseModel):
    role: Literal["lane", "trial", "retired"]
    url: str
    recipe: Recipe
    made_by: str | None = None
    boot: float = 0


class ProcessRuntime(Runtime):
    def __init__(self, config: ProcessConfig, engine_url: str, folder: Path, cwd: Path) -> None:
        self._config = config
        self._engine_url = engine_url
        self._folder = private_folder(folder)
        self._cwd = cwd

    async def observe(self) -> list[Instance]:
        return await _call(self._observe)

    async def adopt(self) -> Instance:
        return await _call(self._adopt)

    async def prepare(self, recipe: Recipe, refresh: bool = False) -> Recipe:
        self._find_program(recipe)
        if not recipe.args.editable:
            raise RuntimeFailure(
                "A trial would take the lane's own port: its command has no --port to change. "
                "Give the command a --port, and have its script pass the arguments on."
            )
        return recipe

    async def launch(self, recipe: Recipe, run_id: str) -> Instance:
        port = free_port()
        private, url = listening_on(recipe, "127.0.0.1", port), f"http://127.0.0.1:{port}"
        record = _Record(role="trial", url=url, recipe=private, made_by=run_id)
        return await _call(lambda: self._start(secrets.token_hex(6), record))

    async def install(self, recipe: Recipe, run_id: str, rebuild: bool = False) -> Instance:
        record = _Record(role="lane", url=self._engine_url, recipe=recipe, made_by=run_id)
        return await _call(lambda: self._start(secrets.token_hex(6), record))

    async def park(self, instance_id: str) -> None:
        await _call(lambda: self._stop(instance_id, self._config.stop_timeout))

    async def retire(self, instance_id: str) -> None:
        await _call(lambda: self._retire(instance_id))

    async def resume(self, instance_id: str, recipe: Recipe) -> Instance:
        return await _call(lambda: self._resume(instance_id))

    async def discard(self, instance_id: str) -> None:
        await _call(lambda: self._remove(instance_id))

    async def logs(self, instance_id: str, start: bool = False, limit: int = MAX_LOG_BYTES) -> str:
        with suppress(FileNotFoundError), (self._folder / instance_id / "log").open("rb") as log:
            log.seek(0 if start else max(0, log.seek(0, os.SEEK_END) - limit))
            return log.read(limit).decode(errors="replace")
        return ""

    def _observe(self) -> list[Instance]:
        instances = []
        for path in sorted(self._folder.glob("*/record.json")):
            with suppress(FileNotFoundError):
                instances.append(self._inspect(path.parent.name))
        return instances

    def _inspect(self, instance_id: str) -> Instance:
        record, running = self._read(instance_id), self._alive(instance_id)
        return Instance(
            id=instance_id,
            running=running,
            exit_code=None if running else self._number(instance_id, "exit"),
            stopped_by_request=not running and (self._folder / instance_id / "signalled").exists(),
            pid=self._number(instance_id, "pid") if running else None,
            **dict(record),
        )

    def _adopt(self) -> Instance:
        """Starts what should serve.

        A promotion outlasts the config's command until that changes.
        """
        recipe = Recipe(command=self._config.command, env=self._config.env)
        marker = self._folder / "configured"
        unchanged = marker.exists() and marker.read_text() == recipe.sha256
        current = next((each for each in self._observe() if each.role == "lane"), None)
        if current and (current.running or unchanged):
            return self._resume(current.id)
        self._find_program(recipe)
        if current:
            self._remove(current.id)
        record = _Record(role="lane", url=self._engine_url, recipe=recipe)
        instance = self._start(secrets.token_hex(6), record)
        write_durably(marker, recipe.sha256)
        return instance

    def _find_program(self, recipe: Recipe) -> None:
        program = recipe.argv[0]
        located = str(self._cwd / program) if "/" in program else program
        if not shutil.which(located, path=recipe.env.get("PATH")):
            raise RuntimeFailure(f"There is no program '{program}' to run. Give its full path.")

    def _resume(self, instance_id: str) -> Instance:
        if self._alive(instance_id):
            return self._inspect(instance_id)
        place = {"role": "lane", "url": self._engine_url}
        record = self._read(instance_id)
        return self._start(instance_id, record.model_copy(update=place), record.role == "lane")

    def _start(self, instance_id: str, record: _Record, parked: bool = False) -> Instance:
        folder = private_folder(self._folder / instance_id)
        for name in ("pid", "exit", "signalled"):
            (folder / name).unlink(missing_ok=True)
        try:
            self._write(instance_id, record.model_copy(update={"boot": time.time()}))
        except OSError:
            if not parked:  # a full disk must not keep a parked baseline from starting
                raise
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("GATEKEEPER_")}
        with (folder / "lock").open("a+") as lock, (folder / "log").open("wb") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            process = subprocess.Popen(
                ["/bin/sh", "-c", _WRAPPER, str(folder), *record.recipe.argv],
                stdin=lock,
                stdout=log,
                stderr=log,
                cwd=self._cwd,
                env=inherited | record.recipe.env,
                start_new_session=True,
            )
        threading.Thread(target=process.wait, daemon=True).start()  # leaves no zombie
        return replace(self._inspect(instance_id), pid=process.pid)  # it may not have noted it yet

    def _stop(self, instance_id: str, grace: float) -> None:
        for number, patience in ((signal.SIGTERM, grace), (signal.SIGKILL, 60)):
            deadline, sent = time.monotonic() + patience, False
            while self._alive(instance_id) and time.monotonic() < deadline:
                if not sent and (group := self._number(instance_id, "pid")):
                    with suppress(ProcessLookupError):
                        os.killpg(group, number)
                    sent = True
                time.sleep(0.01)
        if self._alive(instance_id):
            group = self._number(instance_id, "pid")
            raise RuntimeFailure(f"The engine's process group {group} survived SIGKILL.")

    def _retire(self, instance_id: str) -> None:
        self._stop(instance_id, self._config.stop_timeout)
        with suppress(FileNotFoundError):
            self._write(instance_id, self._read(instance_id).model_copy(update={"role": "retired"}))

    def _remove(self, instance_id: str) -> None:
        self._stop(instance_id, grace=0)
        shutil.rmtree(self._folder / instance_id, ignore_errors=True)

    def _alive(self, instance_id: str) -> bool:
        try:
            with (self._folder / instance_id / "lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def _number(self, instance_id: str, name: str) -> int | None:
        with suppress(FileNotFoundError, ValueError):
            return int((self._folder / instance_id / name).read_text())
        return None

    def _read(self, instance_id: str) -> _Record:
        return _Record.model_validate_json((self._folder / instance_id / "record.json").read_text())

    def _write(self, instance_id: str, record: _Record) -> None:
        write_durably(self._folder / instance_id / "record.json", record.model_dump_json())


async def _call(work: Callable[[], T]) -> T:
    try:
        return await uninterrupted(work)
    except OSError as error:
        raise RuntimeFailure(f"The engine's process could not be managed: {error}") from error

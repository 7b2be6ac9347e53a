"""Runs a lane's engine as plain processes, under a supervisor that outlives the controller."""

import errno
import os
import re
import secrets
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeVar
from urllib.parse import urlsplit

from gatekeeper.common.disk import mend, private_folder, write_durably
from gatekeeper.config.lane import ProcessConfig
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.aside import Ended, SideTask
from gatekeeper.runtimes.base import (
    MAX_LOG_BYTES,
    Capabilities,
    Instance,
    Runtime,
    RuntimeFailure,
    RuntimeUnreachable,
    free_port,
    listening_on,
    uninterrupted,
)
from gatekeeper.runtimes.process.aside import run_aside
from gatekeeper.runtimes.process.engines import Engine
from gatekeeper.runtimes.process.records import RECORD_FILE, Record, Records

T = TypeVar("T")

# Too few files, processes or bytes of memory, which passes.
_SHORTAGES = {errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM}


class ProcessRuntime(Runtime):
    capabilities = Capabilities(
        how_to_move="To start the config's command there, run `gatekeeper stop` and serve again"
    )

    def __init__(
        self,
        config: ProcessConfig,
        engine_url: str,
        folder: Path,
        cwd: Path,
        baselines: Callable[[], dict[str, Recipe]],
    ) -> None:
        """`baselines` returns the journal's recipes by their engines' ids, the present one last."""
        self.engine_url = engine_url
        self._config = config
        self._configured = Recipe(command=config.command, env=config.env)
        self._folder = private_folder(folder).resolve()
        self._cwd = cwd
        self._baselines = baselines
        self._records = Records(self._folder, self._rebuild_record)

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
        record = Record(role="trial", url=url, recipe=private, made_by=run_id)
        return await _call(lambda: self._start(secrets.token_hex(6), record))

    async def install(self, recipe: Recipe, run_id: str, rebuild: bool = False) -> Instance:
        record = Record(role="lane", url=self.engine_url, recipe=recipe, made_by=run_id)
        return await _call(lambda: self._start(secrets.token_hex(6), record))

    async def park(self, instance_id: str) -> None:
        await _call(lambda: self._engine(instance_id).stop(self._config.stop_timeout))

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

    async def run_aside(self, recipe: Recipe, task: SideTask) -> Ended:
        return await run_aside(recipe.argv, _environment(recipe), self._cwd, task)

    def _engine(self, instance_id: str) -> Engine:
        return Engine(self._folder / instance_id)

    def _observe(self) -> list[Instance]:
        instances = []
        for instance_id in self._records.ids():
            with suppress(FileNotFoundError):
                instances.append(self._inspect(instance_id))
        return instances

    def _inspect(self, instance_id: str) -> Instance:
        record, engine = self._records.read(instance_id), self._engine(instance_id)
        running = engine.is_alive
        return Instance(
            id=instance_id,
            role=record.role,
            url=record.url if record.role == "trial" else self.engine_url,
            recipe=record.recipe,
            running=running,
            boot=record.boot,
            made_by=record.made_by,
            exit_code=None if running else engine.number("exit"),
            stopped_by_request=not running and engine.was_signalled,
            pid=engine.number("pid") if running else None,
        )

    def _rebuild_record(self, instance_id: str) -> Record:
        """Works it out from the journal. An engine that never served is a trial, to be removed."""
        if not (baselines := self._baselines()):
            path = self._folder / instance_id / RECORD_FILE
            fix = f"Stop its engine, and delete {path.parent}"
            raise RuntimeFailure(
                f"{path} is damaged, and there is no journal to mend it by. {fix}."
            )
        if instance_id not in baselines:
            return Record(role="trial", url="", recipe=self._configured)
        in_place = instance_id == list(baselines)[-1] or self._engine(instance_id).is_alive
        role: Literal["lane", "retired"] = "lane" if in_place else "retired"
        return Record(role=role, url=self.engine_url, recipe=baselines[instance_id])

    def _adopt(self) -> Instance:
        """Starts what should serve. A promotion outlasts the config's command until it changes."""
        recipe, marker = self._configured, self._folder / "configured"
        current = next((each for each in self._observe() if each.role == "lane"), None)
        last = marker.read_text(errors="replace") if marker.exists() else ""
        if current and not re.fullmatch(r"[0-9a-f]{64}", last):  # damage must undo no promotion
            mend(marker, last := recipe.sha256)
        if current and (current.running or last == recipe.sha256):
            return self._resume(current.id)
        self._find_program(recipe)
        if current:
            self._remove(current.id)
        record = Record(role="lane", url=self.engine_url, recipe=recipe)
        instance = self._start(secrets.token_hex(6), record)
        write_durably(marker, recipe.sha256)
        return instance

    def _find_program(self, recipe: Recipe) -> None:
        program = recipe.argv[0]
        located = str(self._cwd / program) if "/" in program else program
        if not shutil.which(located, path=recipe.env.get("PATH")):
            raise RuntimeFailure(f"There is no program '{program}' to run. Give its full path.")

    def _resume(self, instance_id: str) -> Instance:
        if self._engine(instance_id).is_alive:
            return self._inspect(instance_id)
        place = {"role": "lane", "url": self.engine_url}
        record = self._records.read(instance_id)
        return self._start(instance_id, record.model_copy(update=place), record.role == "lane")

    def _start(self, instance_id: str, record: Record, parked: bool = False) -> Instance:
        private_folder(self._folder / instance_id)
        try:
            self._records.write(instance_id, record.model_copy(update={"boot": time.time()}))
        except OSError:
            if not parked:  # a full disk must not keep a parked baseline from starting
                raise
        recipe = self._on_lane_port(record.recipe) if record.role == "lane" else record.recipe
        pid = self._engine(instance_id).start(recipe.argv, _environment(recipe), self._cwd)
        return replace(self._inspect(instance_id), pid=pid)  # it may not have noted that yet

    def _on_lane_port(self, recipe: Recipe) -> Recipe:
        """Moves a recipe from before the lane's port was changed, such as a rollback's."""
        port, args = [str(urlsplit(self.engine_url).port)], recipe.args
        if self._configured.args.get("--port") == port and args.get("--port"):
            args.set("--port", port)
        return recipe.with_args(args)

    def _retire(self, instance_id: str) -> None:
        self._engine(instance_id).stop(self._config.stop_timeout)
        with suppress(FileNotFoundError):
            retired = self._records.read(instance_id).model_copy(update={"role": "retired"})
            self._records.write(instance_id, retired)

    def _remove(self, instance_id: str) -> None:
        self._engine(instance_id).stop(grace=0)
        shutil.rmtree(self._folder / instance_id, ignore_errors=True)
        self._records.forget(instance_id)


def _environment(recipe: Recipe) -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if not k.startswith("GATEKEEPER_")} | recipe.env


async def _call(work: Callable[[], T]) -> T:
    try:
        return await uninterrupted(work)
    except OSError as error:
        kind = RuntimeUnreachable if error.errno in _SHORTAGES else RuntimeFailure
        raise kind(f"The engine's process could not be managed: {error}") from error

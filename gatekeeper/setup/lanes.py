"""Lanes for commands that work with no controller."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from gatekeeper.app import build_lane
from gatekeeper.common.disk import private_folder
from gatekeeper.config.file import Config
from gatekeeper.control.lane.gpu_locks import GpuLocks
from gatekeeper.control.lane.journal import JOURNAL_FILE
from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.recipes.redaction import Redactor
from gatekeeper.runtimes.base import RuntimeFailure
from gatekeeper.store.database import Database
from gatekeeper.store.store import Store
from gates.common.errors import InputError

Tell = Callable[[str], None]


class ConsoleReporter(Reporter):
    def __init__(self, lane: Lane, tell: Tell) -> None:
        super().__init__(lane)
        self._tell = tell

    def note(self, text: str) -> None:
        with suppress(OSError):  # a terminal that has gone must not end a restore
            self._tell(self._lane.redactor.text(text))

    def plan(self, text: str) -> None:
        self.note(text)


def lane_without_history(config: Config, name: str) -> Lane:
    """Builds a lane whose database is never opened."""
    (redactor := Redactor()).add(*config.secrets)
    return build_lane(config, name, Store(Database(config.database_url)), redactor, GpuLocks())


@contextmanager
def scratch_lane(config: Config, name: str) -> Iterator[Lane]:
    """Builds the lane in a temporary state folder, with a copy of its journal."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        lanes = {name: config.lanes[name].model_copy(update={"rehearse": True})}
        scratch = config.model_copy(update={"state_dir": Path(folder), "lanes": lanes})
        try:
            with suppress(FileNotFoundError):
                journal = config.lane_folder(name) / JOURNAL_FILE
                shutil.copy(journal, private_folder(scratch.lane_folder(name)))
            yield lane_without_history(scratch, name)
        except (RuntimeFailure, OSError) as error:
            raise InputError(str(error)) from None


async def find_baseline(lane: Lane) -> None:
    """Takes the journal's. Before the first `serve`, it takes what the config names."""
    if lane.journal.state.baseline:
        return
    runtime = lane.config.runtime
    if runtime.kind == "process":
        recipe = Recipe(command=runtime.command, env=runtime.env)
        lane.journal.adopt(EngineRecord(name=lane.name, recipe=recipe))
    elif occupant := await lane.occupant():
        lane.accept(occupant)
    else:
        raise InputError(f"The lane {lane.name} has no engine to compare with. Start it first.")

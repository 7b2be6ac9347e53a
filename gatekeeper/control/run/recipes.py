"""The unmasked recipes of finished canaries, for as long as one can be promoted or sent again."""

import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from gatekeeper.common.disk import private_folder, write_durably
from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.lane import Lane
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.store.database import StoreUnavailable

M = TypeVar("M", bound=BaseModel)

KEEP_SECONDS = 30 * 86400
TESTED, SUBMITTED = "passed", "submitted"  # their folders


def save_tested(lane: Lane, run_id: str, candidate: EngineRecord) -> None:
    """Keeps exactly what was tested, for an approval or an override to promote."""
    _write(_path(lane, TESTED, run_id), candidate.model_dump_json())


def tested(lane: Lane, run_id: str) -> EngineRecord | None:
    """Returns what a canary tested, unless its file is lost or damaged."""
    return _read(_path(lane, TESTED, run_id), EngineRecord)


def save_submitted(lane: Lane, run_id: str, candidate: Candidate) -> None:
    """Keeps what a canary was given, for a retry or another attempt."""
    _write(_path(lane, SUBMITTED, run_id), candidate.model_dump_json())


def submitted(lane: Lane, run_id: str) -> Candidate | None:
    return _read(_path(lane, SUBMITTED, run_id), Candidate)


async def prune_recipes(lane: Lane, needed: Collection[str | None]) -> None:
    """A run against the previous baseline keeps its recipe, since a rollback revives it."""
    state = lane.journal.state
    baselines = {each.recipe.sha256 for each in (*state.history[-1:], lane.journal.baseline)}
    with suppress(OSError, StoreUnavailable):
        for path in [p for kind in (TESTED, SUBMITTED) for p in lane.folder.glob(f"{kind}/*.json")]:
            if path.stem in needed:
                continue
            is_void = path.parent.name == TESTED and any(
                run.voided or not run.baseline or run.baseline.sha256 not in baselines
                for run in await lane.store.find_runs(path.stem)
            )
            if is_void or time.time() - path.stat().st_mtime > KEEP_SECONDS:
                path.unlink(missing_ok=True)


def _path(lane: Lane, kind: str, run_id: str) -> Path:
    return lane.folder / kind / f"{run_id}.json"


def _read(path: Path, model: type[M]) -> M | None:
    with suppress(FileNotFoundError, ValueError):
        return model.model_validate_json(path.read_bytes())
    return None


def _write(path: Path, text: str) -> None:
    private_folder(path.parent)
    write_durably(path, text)

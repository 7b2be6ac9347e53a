"""What should serve on a lane, and what a run is about to do to it. It needs no database."""

import json
import logging
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field

from gatekeeper.disk import write_durably
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runs import VerificationStep, now
from gatekeeper.runtimes.base import Instance
from gates.common.errors import InputError

log = logging.getLogger(__name__)

FORMAT = 1
MAX_HISTORY = 50


class Served(BaseModel):
    """An engine that has, had or is about to get the lane."""

    id: str | None = None
    name: str
    recipe: Recipe
    since: datetime = Field(default_factory=now)
    boot_seconds: float | None = None
    files: dict[str, str] = {}  # fingerprints, from when it was tested
    inherited: list[str] = []  # codes of faults that it had on many probes, as the baseline did

    def running_as(self, instance: Instance) -> Self:
        """One container keeps its command and image, even if the image's record is lost."""
        recipe = instance.recipe
        if instance.id == self.id:
            updatable = {"placement": recipe.placement, "options": self.recipe.options}
            if "host" in recipe.options:
                updatable["options"] = self.recipe.options | {"host": recipe.options["host"]}
            recipe = self.recipe.model_copy(update=updatable)
        return self.model_copy(update={"id": instance.id, "recipe": recipe})


class Intent(BaseModel):
    """Exists from just before the router closes until it is open again."""

    run: str
    offline_since: datetime = Field(default_factory=now)
    armed: bool = False  # engines may have been stopped or started
    stopping: str | None = None  # a stop was asked for, and may still be under way
    returning: str | None = None  # the earlier baseline that a rollback starts
    promoted: bool = False


class Degraded(BaseModel):
    reason: str
    served: bool  # it generates, so the router is open


class Watched(BaseModel):
    run: str  # the one that promoted it
    sha256: str
    until: datetime
    tried: bool = False  # a rollback was asked for; if it never begins, one more is forced


class LaneRecord(BaseModel):
    format: int = FORMAT
    baseline: Served | None = None
    history: list[Served] = []  # earlier baselines, the latest last
    intent: Intent | None = None
    degraded: Degraded | None = None
    verification: list[VerificationStep] = []
    changed_at: datetime | None = None
    watched: Watched | None = None
    rolled_back_at: datetime | None = None


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.state = _read(path) if path.exists() else LaneRecord()
        self.unsaved = False

    @property
    def baseline(self) -> Served:
        assert self.state.baseline, "a lane is adopted before anything else happens to it"
        return self.state.baseline

    @property
    def watched(self) -> Watched | None:
        """None once the period is over, or another recipe serves."""
        watched = self.state.watched
        holds = watched and watched.sha256 == self.baseline.recipe.sha256 and now() < watched.until
        return watched if holds else None

    def write(self, **changes: Any) -> None:
        """Before a change to the lane, which must not happen if this raises."""
        state = self.state.model_copy(update=changes)
        write_durably(self._path, state.model_dump_json(indent=1))
        self.state, self.unsaved = state, False

    def write_if_possible(self, **changes: Any) -> None:
        """On the way back, which a full disk must not block."""
        try:
            self.write(**changes)
        except OSError as error:
            log.error("%s cannot be written: %s", self._path, error)
            self.state, self.unsaved = self.state.model_copy(update=changes), True

    def intending(self, **changes: Any) -> Intent:
        assert self.state.intent
        return self.state.intent.model_copy(update=changes)

    def succeeded_by(self, successor: Served) -> dict[str, Any]:
        """The changes that put another engine in the baseline's place."""
        history = [*self.state.history, self.baseline][-MAX_HISTORY:]
        return {"baseline": successor, "history": history}


def _read(path: Path) -> LaneRecord:
    try:
        document = json.loads(path.read_text())
        if document["format"] > FORMAT:
            raise InputError(f"{path} was written by a newer release. Upgrade lane-gatekeeper.")
        return LaneRecord.model_validate(document)
    except (ValueError, LookupError, TypeError):
        raise InputError(
            f"{path} is damaged. Restore it from a backup; or start the right engine by hand, "
            "delete the file, and it will be adopted afresh."
        ) from None

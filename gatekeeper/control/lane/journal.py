"""What should serve on a lane, and what a run is about to do to it. It needs no database."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from gatekeeper.common.disk import write_durably
from gatekeeper.config.lane import SpareConfig
from gatekeeper.control.lane.journal_format import (
    FORMAT,
    Degraded,
    EngineRecord,
    Intent,
    LaneRecord,
    SpareInUse,
    Traffic,
    Watched,
)
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.records.runs import VerificationStep, now
from gates.common.errors import InputError

log = logging.getLogger(__name__)

MAX_UNDONE = 4
JOURNAL_FILE = "journal.json"
MAX_HISTORY = 50

Move = Callable[[Recipe], Recipe]


class Journal:
    """Changes only by the transitions below.

    An essential one comes before a change to the lane, which must not happen if it raises. The
    others are on the way back, which a full disk must not block, so they hold in memory if they
    cannot be saved.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._proved = False  # never saved, since after a crash the lane is verified again
        self.state = _read(path) if path.exists() else LaneRecord()
        self.unsaved = False

    @property
    def baseline(self) -> EngineRecord:
        assert self.state.baseline, "a lane is adopted before anything else happens to it"
        return self.state.baseline

    @property
    def intent(self) -> Intent:
        return _intent_of(self.state)

    @property
    def is_rolling(self) -> bool:
        return bool(self.state.intent and self.state.intent.rolls)

    @property
    def needs_restore(self) -> bool:
        """Tells whether engines may have been disturbed, and nothing has been verified since."""
        return self.intent.armed and not self._proved

    @property
    def watched(self) -> Watched | None:
        """Returns the watch on the baseline, until its period is over or another recipe serves."""
        watched = self.state.watched
        if watched and watched.sha256 == self.baseline.recipe.sha256 and now() < watched.until:
            return watched
        return None

    # What serves.

    def adopt(self, first: EngineRecord) -> None:
        with self._transition("adopt", essential=True) as state:
            state.baseline = first

    def update_baseline(self, same: EngineRecord) -> None:
        """Notes a new id, place or start-up time of the same recipe."""
        with self._transition("update_baseline") as state:
            state.baseline = same

    def accept_outside_change(self, found: EngineRecord) -> None:
        """Makes the engine that someone else has put in the lane's place the baseline."""
        with self._transition("accept_outside_change") as state:
            state.history, state.baseline = self._history_with_baseline(), found
            state.changed_at, state.undone = now(), []

    def move_engine(self, url: str) -> None:
        with self._transition("move_engine") as state:
            state.engine_url = url

    # From the closing of the lane to its opening.

    def begin(self, run_id: str, rolls: bool = False) -> None:
        """Notes that a run takes the lane, before the router is closed."""
        with self._transition("begin", essential=True) as state:
            state.intent = Intent(run=run_id, rolls=rolls)
        self._proved = False

    def begin_recovery(self, rolls: bool = False) -> None:
        with self._transition("begin_recovery") as state:
            state.intent = Intent(run="recover", armed=True, rolls=rolls)
        self._proved = False

    def give_up_roll(self) -> None:
        """Notes that no replica serves, so the lane is closed and restored whole."""
        with self._transition("give_up_roll") as state:
            intent = _intent_of(state)
            intent.rolls, intent.offline_since, intent.stopping = False, now(), self.baseline.id

    def aim_at_previous(self) -> None:
        """Notes which earlier baseline a rollback is about to start."""
        with self._transition("aim_at_previous", essential=True) as state:
            _intent_of(state).returning = state.history[-1].id

    def arm(self, revision: str | None = None, adapters: Iterable[str] = ()) -> None:
        """Notes that engines may be stopped or started from here on."""
        with self._transition("arm", essential=True) as state:
            intent = _intent_of(state)
            intent.armed, intent.revision, intent.adapters = True, revision, list(adapters)

    def begin_stop(self) -> None:
        """Asks for the baseline to be stopped. Whoever settles the lane finishes that first."""
        with self._transition("begin_stop", essential=True) as state:
            _intent_of(state).stopping = self.baseline.id

    def begin_restart(self) -> None:
        """Does what `begin_stop` does, for a restore whose baseline failed verification."""
        with self._transition("begin_restart") as state:
            _intent_of(state).stopping = self.baseline.id

    def end_stop(self) -> None:
        with self._transition("end_stop") as state:
            _intent_of(state).stopping = None

    def record_verification(self, steps: list[VerificationStep]) -> None:
        with self._transition("record_verification") as state:
            state.verification = steps

    def commit_promotion(
        self, verified: EngineRecord, watch_for: float | None, before: Traffic | None = None
    ) -> None:
        """Commits a promotion. A crash before this restores, and a crash after it rolls forward."""
        with self._commit(verified) as state:
            state.history = self._history_with_baseline()
            if watch_for:
                until, sha256 = now() + timedelta(seconds=watch_for), verified.recipe.sha256
                state.watched = Watched(
                    run=self.intent.run, sha256=sha256, until=until, before=before or Traffic()
                )

    def commit_rollback(self, verified: EngineRecord) -> None:
        """Commits a rollback. What it replaces is not kept in the history."""
        undone = [*self.state.undone[-MAX_UNDONE:], self.baseline.recipe]
        with self._commit(verified) as state:
            state.history, state.watched, state.undone = state.history[:-1], None, undone

    def record_restore(self, degraded: Degraded | None) -> None:
        with self._transition("record_restore") as state:
            state.degraded = degraded

    def end(self, degraded: Degraded | None) -> None:
        """Notes that the run is over, once the router is open again or has to stay closed."""
        with self._transition("end") as state:
            state.intent, state.degraded = None, degraded

    # Moving the engine to another port.

    def begin_move(self, run_id: str, move: Move, url: str, found_on: str) -> None:
        """Notes that the engine belongs behind the router, which is where a crash takes it."""
        with self._transition("begin_move", essential=True) as state:
            old = self.baseline.id
            state.intent = Intent(run=run_id, armed=True, stopping=old, returning=old)
            state.engine_url, state.found_on, state.left = url, found_on, False
            _move_all(state, move)
        self._proved = False

    def undo_move(self, before: LaneRecord) -> None:
        with self._transition("undo_move") as state:
            for name, value in before:
                setattr(state, name, value)

    def commit_leaving(self, move: Move, engine_id: str | None) -> None:
        """Notes that the engine has the clients' port. A crash before this restores the router."""
        with self._transition("commit_leaving", essential=True) as state:
            _move_all(state, move)
            assert state.baseline
            state.baseline.id = engine_id
            state.intent = state.degraded = state.watched = None
            state.engine_url, state.found_on, state.left = None, None, True

    def come_back(self) -> None:
        """Notes that a lane that had left has a config for its new addresses."""
        with self._transition("come_back", essential=True) as state:
            state.left = False

    # Spares.

    def use_spare(self, spare: SpareConfig, serves: bool = False) -> None:
        """Notes that an engine may run there, or serve clients, before it does."""
        with self._transition("use_spare", essential=True) as state:
            others = [each for each in state.spares if each != state.use_of(spare)]
            if serves:  # the router knows one spare at a time
                others = [SpareInUse(config=each.config) for each in others]
            state.spares = [*others, SpareInUse(config=spare, serves=serves)]

    def free_spare(self, spare: SpareConfig) -> None:
        with self._transition("free_spare") as state:
            state.spares = [each for each in state.spares if each != state.use_of(spare)]

    # The watch after a promotion.

    def watch_outside_change(self, seconds: float, before: Traffic) -> None:
        with self._transition("watch_outside_change") as state:
            until, sha256 = now() + timedelta(seconds=seconds), self.baseline.recipe.sha256
            state.watched = Watched(run=None, sha256=sha256, until=until, before=before)

    def note_automatic_rollback(self) -> None:
        """Notes that the watch has asked for one. After the second time it ends."""
        with self._transition("note_automatic_rollback") as state:
            state.rolled_back_at = now()
            if state.watched and not state.watched.tried:
                state.watched = state.watched.model_copy()
                state.watched.tried = True
            else:
                state.watched = None

    def end_watch(self) -> None:
        with self._transition("end_watch") as state:
            state.watched = None

    # Saving.

    def save_again(self) -> None:
        """Tries to save what an earlier transition could not."""
        with self._transition("save_again"):
            pass

    def write(self, state: LaneRecord, transition: str) -> None:
        """Saves a transition's result. It is public only for the crash tests to override."""
        write_durably(self._path, state.model_dump_json(indent=1))

    @contextmanager
    def _commit(self, verified: EngineRecord) -> Iterator[LaneRecord]:
        with self._transition("commit", essential=True) as state:
            yield state
            state.baseline, state.degraded = verified.model_copy(), None
            state.baseline.since = now()
            _intent_of(state).promoted = True
        self._proved = True

    @contextmanager
    def _transition(self, name: str, essential: bool = False) -> Iterator[LaneRecord]:
        """Yields a copy of the state to change, and then saves it."""
        state = self.state.model_copy()
        if state.intent:
            state.intent = state.intent.model_copy()
        yield state
        try:
            self.write(state, name)
            self.unsaved = False
        except OSError as error:
            if essential:
                raise
            log.error("%s cannot be written for %s: %s", self._path, name, error)
            self.unsaved = True
        self.state = state

    def _history_with_baseline(self) -> list[EngineRecord]:
        return [*self.state.history, self.baseline][-MAX_HISTORY:]


def has_left(folder: Path) -> str | None:
    """Says so if the lane with that folder has been given back."""
    with suppress(InputError, OSError):  # a damaged journal stops no traffic
        if Journal(path := folder / JOURNAL_FILE).state.left:
            return (
                f"The lane {folder.name} has left, and its engine has the router's port. To adopt "
                f"it again, run `gatekeeper init`, or correct the config and delete {path}."
            )
    return None


def _move_all(state: LaneRecord, move: Move) -> None:
    """Moves the earlier baselines too. Their containers have the old port, so they are given up."""
    assert state.baseline
    *state.history, state.baseline = (
        each.model_copy(update={"id": None, "recipe": move(each.recipe)})
        for each in (*state.history, state.baseline)
    )


def _intent_of(state: LaneRecord) -> Intent:
    assert state.intent, "this is only for a lane that a run has closed"
    return state.intent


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

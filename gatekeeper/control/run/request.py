"""What a run was asked to do, in private files: the database gets no secrets, and may be away."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from gatekeeper.common.disk import private_folder, write_durably
from gatekeeper.config.cron import Window, next_opening
from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.lane import Lane
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.records.runs import EngineSummary, Kind, Origin, Run, Tuning, now
from gates.gate import Gate
from gates.policy import Policy

log = logging.getLogger(__name__)


class RunRequest(BaseModel):
    format: int = 1
    run: Run
    candidate: Candidate | None = None
    policy: Policy | None = None
    drain: bool = False  # a check may close the lane for its timed gates
    now: bool = False  # do not wait for a maintenance window
    force: bool = False  # a rollback need not wait for requests in flight
    cause: str | None = None  # why the watch asked for a rollback
    keep: float = Field(0, exclude_if=lambda seconds: not seconds)  # the trial up, after its gates
    skip_auto_promotion: bool = Field(False, exclude_if=lambda skip: not skip)
    # The hash of the baseline that it was asked for with, if the caller named one.
    expected: str | None = Field(None, exclude_if=lambda sha256: sha256 is None)
    # Of its trial, where a promotion closes the lane a second time.
    offline_before: float = Field(0, exclude_if=lambda seconds: not seconds)

    @property
    def closes_the_lane(self) -> bool:
        return self.run.kind != "check" or self.drain

    @property
    def gates(self) -> Sequence[Gate[Any]]:
        return self.policy.gates if self.policy else ()

    def not_before(self, windows: Sequence[Window]) -> datetime | None:
        """Returns when it may start, or None if that is now."""
        if self.now or not self.closes_the_lane:
            return None
        return next_opening(windows, now())


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How a run is to go about its work. Each kind reads those that it knows."""

    now: bool = False
    swap: bool = False
    force: bool = False
    all: bool = False
    keep: float = 0
    tuning: Tuning | None = None
    expect_baseline: str | None = None
    expect_previous: str | None = None
    retry_of: str | None = None
    skip_auto_promotion: bool = False
    partial: bool = False  # a pass under less than the lane's policy may be promoted


def new_run(lane: Lane, kind: Kind, origin: Origin, candidate: EngineSummary | None = None) -> Run:
    return Run(
        lane=lane.name,
        kind=kind,
        actor=origin.actor,
        schedule=origin.schedule,
        receipt=origin.receipt,
        candidate=candidate,
        baseline=lane.describe_baseline(),
    )


class RequestFiles:
    """Keeps each request until the database has its finished run, and what may follow that."""

    def __init__(self, lane_folder: Path) -> None:
        self._open = private_folder(lane_folder / "orders")
        self._tested = private_folder(lane_folder / "passed")
        self._undecided = private_folder(lane_folder / "undecided")

    def save(self, request: RunRequest) -> None:
        write_durably(self._open / f"{request.run.id}.json", request.model_dump_json())

    def remove(self, run_id: str) -> None:
        (self._open / f"{run_id}.json").unlink(missing_ok=True)

    def load(self) -> list[RunRequest]:
        requests = []
        for path in self._open.glob("*.json"):
            try:
                requests.append(RunRequest.model_validate_json(path.read_text()))
            except FileNotFoundError:
                pass  # its run has just been stored
            except ValueError:
                log.error("%s is damaged, and is ignored", path)
        return sorted(requests, key=lambda request: request.run.created_at)

    def recipes(self) -> list[Path]:
        """Lists the files that are kept of finished runs, each named for its run."""
        return [*self._tested.glob("*.json"), *self._undecided.glob("*.json")]

    def save_tested(self, run_id: str, candidate: EngineRecord) -> None:
        """Keeps exactly what was tested, for an approval or an override to promote."""
        write_durably(self._tested / f"{run_id}.json", candidate.model_dump_json())

    def tested(self, run_id: str) -> EngineRecord | None:
        """Returns what a canary tested, unless its file is lost or damaged."""
        with suppress(FileNotFoundError, ValueError):
            return EngineRecord.model_validate_json((self._tested / f"{run_id}.json").read_bytes())
        return None

    def save_undecided(self, run_id: str, candidate: Candidate) -> None:
        """Keeps what an inconclusive run was given, for a retry."""
        write_durably(self._undecided / f"{run_id}.json", candidate.model_dump_json())

    def undecided(self, run_id: str) -> Candidate | None:
        with suppress(FileNotFoundError, ValueError):
            return Candidate.model_validate_json((self._undecided / f"{run_id}.json").read_bytes())
        return None

"""Keeps jobs in private files, until the database has all their finished runs.

jobs/ID.json        the orders of one request. It is written once, so all are queued or none
progress/RUN.json   a run that has left the queue
policies/HASH.json  a policy, however many jobs run it
"""

import asyncio
import logging
import time
from collections.abc import Collection
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

from pydantic import BaseModel

from gatekeeper.common.disk import private_folder, write_durably
from gatekeeper.control.jobs.order import Order
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.run.recorder import Progress
from gatekeeper.records.runs import Run
from gates.policy import Policy

log = logging.getLogger(__name__)

M = TypeVar("M", bound=BaseModel)

FRESH_SECONDS = 3600  # a policy is written before the job that names it


class Submission(BaseModel):
    format: int = 1
    orders: list[Order]

    @property
    def runs(self) -> list[Run]:
        return [run for order in self.orders for run in order.runs]


class JobFiles:
    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self._submissions: dict[Path, Submission] = {}
        self._stored: set[str] = set()  # the runs of those that the database has as done
        self._policies: WeakValueDictionary[str, Policy] = WeakValueDictionary()
        self._saving_policy = asyncio.Lock()
        for kind in ("jobs", "progress", "policies"):
            private_folder(lane.folder / kind)

    @property
    def runs(self) -> list[Run]:
        """Returns every run that the database may not have yet."""
        return [run for each in list(self._submissions.values()) for run in each.runs]

    def save(self, orders: list[Order]) -> None:
        path, submission = self.path("jobs", orders[0].runs[0].id), Submission(orders=orders)
        write_durably(path, submission.model_dump_json())
        self._submissions[path] = submission

    def save_progress(self, progress: Progress) -> None:
        run = progress.run
        try:
            write_durably(self.path("progress", run.id), progress.model_dump_json())
        except OSError as error:
            log.error("the progress of run %s cannot be written: %s", run.id, error)
        stored = self._lane.store.save_run(run)
        if run.phase == "done":
            stored.add_done_callback(partial(self._forget, run.id))

    def load(self) -> tuple[list[Order], dict[str, Progress]]:
        """Returns the orders, and the runs that have left the queue."""
        for path in self._lane.folder.glob("jobs/*.json"):
            if submission := read(path, Submission):
                self._submissions[path] = submission
        found = (read(path, Progress) for path in self._lane.folder.glob("progress/*.json"))
        orders = [order for each in self._submissions.values() for order in each.orders]
        return orders, {each.run.id: each for each in found if each}

    async def save_policy(self, sha256: str, policy: Policy) -> Policy:
        """Stores a policy under its hash, and returns the copy that its jobs share."""

        def write() -> None:
            write_durably(self.path("policies", sha256), policy.model_dump_json())
            self._lane.store.save_policy(sha256, policy.model_dump(mode="json"))

        async with self._saving_policy:
            if sha256 not in self._policies or not self.path("policies", sha256).exists():
                await asyncio.to_thread(write)
            return self._policies.setdefault(sha256, policy)

    def policy(self, sha256: str) -> Policy | None:
        if policy := self._policies.get(sha256) or read(self.path("policies", sha256), Policy):
            self._policies[sha256] = policy
        return policy

    def prune_policies(self, needed: Collection[str]) -> None:
        with suppress(OSError):
            for path in self._lane.folder.glob("policies/*.json"):
                is_old = time.time() - path.stat().st_mtime > FRESH_SECONDS
                if is_old and path.stem not in {*needed, *self._policies}:
                    path.unlink()

    def path(self, kind: str, name: str) -> Path:
        return self._lane.folder / kind / f"{name}.json"

    def _forget(self, run_id: str, stored: "Future[None]") -> None:
        """Deletes a submission's files after its last run. The database's thread calls this."""
        if stored.exception():
            return
        ended = {run_id}
        for path, submission in list(self._submissions.items()):
            if run_id in (ids := {run.id for run in submission.runs}):
                self._stored.add(run_id)
                if not ids <= self._stored:
                    return
                path.unlink(missing_ok=True)
                self._submissions.pop(path, None)
                self._stored -= (ended := ids)
        for each in ended:
            self.path("progress", each).unlink(missing_ok=True)


def read(path: Path, model: type[M]) -> M | None:
    try:
        return model.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        log.error("%s is damaged, and is ignored", path)
        return None

"""Finds runs, live or stored, and what they recorded. Nothing here touches a lane."""

import asyncio
import re
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from gatekeeper.control import review
from gatekeeper.control.captured import evidence
from gatekeeper.control.errors import Conflict, NotFound
from gatekeeper.control.jobs.queue import MAX_QUEUE
from gatekeeper.control.measuring.attempts import other_attempts
from gatekeeper.control.run.recorder import Recorder
from gatekeeper.control.submitting import NamedPolicy
from gatekeeper.control.worker import Worker
from gatekeeper.records.runs import Event, OtherAttempt, Rejudged, Run
from gatekeeper.store.store import Store
from gates.policy import Policy
from gates.results import Finding

POLL_SECONDS = 0.05


class Runs:
    def __init__(self, store: Store, workers: Collection[Worker]) -> None:
        self.store = store
        self.workers = workers

    async def find(self, run_id: str) -> Run:
        """Finds a run by its id, or by a start of it that no other shares."""
        if record := self.live(run_id):
            return record.run
        found = await self.store.find_runs(run_id) if re.fullmatch(r"[0-9a-f]+", run_id) else []
        if len(found) != 1:
            cause = "Several runs start with" if found else "There is no run"
            raise NotFound(f"{cause} '{run_id}'. `gatekeeper runs` lists them.")
        return record.run if (record := self.live(found[0].id)) else found[0]

    async def compared_with(self, run: Run) -> list[Run]:
        """Returns the runs that were submitted to be ranked, of which this is one."""
        if not run.tuning:
            fix = "Name the runs that you want to compare."
            raise NotFound(f"The run {run.id} was not submitted to be ranked with others. {fix}")
        runs = []
        for run_id in run.tuning.runs:
            with suppress(NotFound):  # before 0.3.0, a crash could leave part of a batch
                runs.append(await self.find(run_id))
        return runs

    async def with_key(self, actor: str, key: str) -> list[Run]:
        """Finds the runs that an Idempotency-Key started."""
        # Jobs are read first, since one is removed only once the database has its runs.
        queued = [run for worker in self.workers for run in worker.queue.files.runs]
        stored = (await self.store.runs(MAX_QUEUE * 10, idempotency_key=key)).items
        found = {
            run.id: run
            for run in (*queued, *stored)
            if run.actor == actor and run.receipt and run.receipt.key == key
        }
        return sorted(found.values(), key=lambda run: run.created_at)

    def live(self, run_id: str) -> Recorder | None:
        """Returns the record of a run that waits or goes on."""
        records = (record for worker in self.workers for record in worker.queue.records)
        return next((record for record in records if record.run.id == run_id), None)

    async def events(self, run: Run, after: int) -> AsyncIterator[Event | None]:
        """Follows a run to its end. None, about every 10 s, says that nothing has happened."""
        while True:
            record = self.live(run.id)
            seen = record.events if record else 0
            for event in await self.store.events(run.id, after):
                yield event
                after = event.id
            if record is None:
                return
            for _ in range(round(10 / POLL_SECONDS)):
                if record.events != seen:
                    break
                await asyncio.sleep(POLL_SECONDS)
            else:
                yield None

    async def frozen_policy(self, run: Run) -> Policy:
        return await review.frozen_policy(self.store, run)

    async def rejudge(
        self, run_id: str, policy: NamedPolicy | None, changes: Mapping[str, Any]
    ) -> Rejudged:
        """Judges a run's samples by another policy, or by its own with some changes."""
        run = await self.find(run_id)
        name, rules = policy or (
            run.policy.name if run.policy else "",
            await self.frozen_policy(run),
        )
        if changes:
            name, rules = f"{name}, changed", await asyncio.to_thread(rules.with_changes, changes)
        return await review.judge_again(self.store, run, name, rules)

    async def attempts(self, run: Run) -> list[OtherAttempt]:
        return await other_attempts(self.store, run)

    async def policies_of(self, runs: Sequence[Run]) -> dict[str, Policy]:
        """Returns their frozen policies by hash, less any that this release cannot read."""
        policies = {}
        for sha256, run in {run.policy.sha256: run for run in runs if run.policy}.items():
            with suppress(Conflict, ValueError):
                policies[sha256] = await self.frozen_policy(run)
        return policies

    async def findings(self, run: Run, gate: str) -> list[Finding]:
        return await review.all_findings(self.store, run, gate)

    async def evidence(self, evidence_id: str, may_read_captured: bool) -> Any:
        folders = [each.lane.folder for each in self.workers] if may_read_captured else []
        captured = (evidence.read_evidence(folder, evidence_id) for folder in folders)
        return next(filter(None, captured), None) or await self.store.evidence(evidence_id)

    async def prune_evidence(self, age: float) -> int:
        pruned = await self.store.prune_evidence(age)
        for worker in self.workers:
            pruned += await asyncio.to_thread(evidence.prune_evidence, worker.lane.folder, age)
        return pruned

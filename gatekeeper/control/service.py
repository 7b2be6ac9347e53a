"""What can be asked of the gatekeeper. The API, the dashboard and schedules all come here."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from gatekeeper.control.candidates import intake
from gatekeeper.control.candidates.fetching import changed_file
from gatekeeper.control.flows.check import light_policy
from gatekeeper.control.flows.dry_run import plan
from gatekeeper.control.gpu_claim import Turns
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.measuring.attempts import other_attempts
from gatekeeper.control.measuring.capture import require_trusted
from gatekeeper.control.run.recorder import Recorder
from gatekeeper.control.run.request import RunRequest
from gatekeeper.control.view import view_lane
from gatekeeper.control.worker import Worker
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.runs import (
    NOT_PROMOTABLE,
    Contender,
    Event,
    FrozenPolicy,
    Kind,
    LaneView,
    Plan,
    Receipt,
    Run,
    now,
)
from gatekeeper.store.store import Store
from gates.common.errors import InputError, suggest
from gates.policy import Policy

MAX_QUEUE = 100
POLL_SECONDS = 0.05
REMIND_FOR = timedelta(days=7)  # a pass that nobody wants must not nag for ever

NamedPolicy = tuple[str, Policy]


class NotFound(InputError):
    pass


class Conflict(InputError):
    """The request is sound, but the lane or the run is in no state for it."""


class LaneDegraded(Conflict):
    pass


class Service:
    def __init__(
        self,
        lanes: Sequence[Lane],
        store: Store,
        lane_policy: Callable[[Lane], NamedPolicy],
        announce: Callable[[Lane, Run | None], None],
    ) -> None:
        self.store = store
        turns = Turns()
        self.workers = {
            lane.name: Worker(lane, turns, announce, partial(self.rollback, lane.name, "watch"))
            for lane in lanes
        }
        self.lane_policy = lane_policy

    async def lanes(self) -> list[LaneView]:
        return list(await asyncio.gather(*map(view_lane, self.workers.values())))

    async def lane(self, name: str) -> LaneView:
        return await view_lane(self.worker(name))

    def worker(self, name: str) -> Worker:
        if name not in self.workers:
            raise NotFound(f"There is no lane '{name}'. {suggest(name, self.workers)}")
        return self.workers[name]

    async def admit(self, name: str, candidate: Candidate) -> tuple[Candidate, Contender]:
        """Shows mistakes now. Preflight does it again, with the baseline and image of its time."""
        lane = self.worker(name).lane
        candidate = await asyncio.to_thread(intake.resolve, lane, candidate)
        shown = lane.contender(candidate.name, intake.preview(lane, candidate)[0])
        return candidate, Contender(name=shown.name, model=shown.model)

    async def plan(self, name: str, candidate: Candidate, policy: NamedPolicy | None) -> Plan:
        worker = self.worker(name)
        source, rules = policy or self.lane_policy(worker.lane)
        require_trusted(worker.lane, rules)
        return await plan(worker, candidate, source, rules)

    async def submit(
        self,
        name: str,
        actor: str,
        candidates: Sequence[Candidate],
        policy: NamedPolicy | None,
        **more: Any,
    ) -> list[Run]:
        """All of them are queued, or none."""
        worker, admitted = self.worker(name), [await self.admit(name, each) for each in candidates]
        _require_room(worker, len(admitted))
        policy = policy or self.lane_policy(worker.lane)
        return [
            self._enqueue(worker.lane, "canary", actor, shown, policy, candidate=candidate, **more)
            for candidate, shown in admitted
        ]

    def check(
        self, name: str, actor: str, policy: NamedPolicy | None, drain: bool, **more: Any
    ) -> Run:
        lane = self.worker(name).lane
        if policy is None:
            source, whole = self.lane_policy(lane)
            policy = f"{source} (light)", light_policy(whole, timed=drain)
        if not drain and (timed := [gate.gate for gate in policy[1].gates if gate.timed]):
            raise InputError(
                f"policy: {timed[0]} is timed, and needs the lane to itself for a short while. "
                "Allow that with `drain`, or leave the gate out."
            )
        return self._enqueue(lane, "check", actor, None, policy, drain=drain, **more)

    async def approve(self, run_id: str, actor: str, now: bool = False, **more: Any) -> Run:
        run = await self.run(run_id)
        lane, tested = self.worker(run.lane).lane, self.worker(run.lane).orders.passed(run.id)
        change = await changed_file(lane, tested) if tested else None
        for other in await other_attempts(self.store, run):
            if other.overrules:
                change = change or f"The same recipe was rejected later, in run {other.run}."
        change = change or await self._undone_by_the_watch(run)
        if refusal := self.approval_refusal(run) or change:
            raise Conflict(refusal)
        return self._enqueue(
            lane, "promotion", actor, run.candidate, parent=run.id, now=now, **more
        )

    async def _undone_by_the_watch(self, run: Run) -> str | None:
        recipe = run.candidate and run.candidate.sha256
        for later in (await self.store.runs(lane=run.lane, kind="rollback", baseline=recipe)).items:
            if later.parent and later.created_at > run.created_at:
                return f"The watch has rolled this recipe back, in run {later.id}. Submit it again."
        return None

    async def awaiting_approval(self, name: str) -> list[Run]:
        serving = self.worker(name).lane.journal.baseline.recipe.sha256
        passed = await self.store.awaiting_approval(name, serving)
        recent = [run for run in passed if now() - (run.finished_at or now()) < REMIND_FOR]
        return [run for run in recent if not self.approval_refusal(run)]

    def approval_refusal(self, run: Run) -> str | None:
        worker = self.worker(run.lane)
        serving = worker.lane.journal.baseline.recipe.sha256
        if run.kind != "canary":
            return f"Run {run.id} is a {run.kind}. Only a canary can be approved."
        if run.verdict != "passed" or run.phase != "done":
            state = f"ended as {run.verdict}" if run.phase == "done" else "has not finished"
            return f"Run {run.id} {state}. Only a canary that passed can be approved."
        if run.system_prompt:
            return NOT_PROMOTABLE
        if run.candidate and run.candidate.sha256 == serving:
            return f"The recipe of {run.title} already serves the lane."
        if not run.baseline or run.baseline.sha256 != serving:
            return "The baseline has changed since this verdict. Submit the candidate again."
        if pending := next((r.run for r in worker.live if r.run.parent == run.id), None):
            return f"Run {run.id} is already approved; its promotion is {pending.id}."
        if not worker.orders.passed(run.id):
            return "The state folder no longer has this run's recipe. Submit the candidate again."
        return None

    def rollback(self, name: str, actor: str, force: bool = False, **more: Any) -> Run:
        worker = self.worker(name)
        if not (history := worker.lane.journal.state.history):
            raise Conflict(f"The lane {name} has no earlier baseline to roll back to.")
        if pending := next((r.run for r in worker.live if r.run.kind == "rollback"), None):
            raise Conflict(f"A rollback is already under way: {pending.id}.")
        previous = worker.lane.contender(history[-1].name, history[-1].recipe)
        return self._enqueue(
            worker.lane, "rollback", actor, previous, force=force, now=True, **more
        )

    async def cancel(self, run_id: str, actor: str) -> Run:
        run = await self.run(run_id)
        if not (record := self._live(run.id)):
            raise Conflict(f"Run {run.id} has already ended.")
        if not self.worker(run.lane).cancel(record, actor):
            raise Conflict(f"Run {run.id} is bringing the lane back, which is never abandoned.")
        return record.run

    async def recover(self, name: str) -> LaneView:
        worker = self.worker(name)
        if worker.active:
            raise Conflict(f"Run {worker.active.run.id} has the lane. Cancel it, or let it end.")
        await asyncio.shield(worker.recover())  # the caller may leave; the recovery goes on
        return await view_lane(worker)

    async def pause(self, name: str, paused: bool) -> LaneView:
        await self.worker(name).lane.router.command(paused=paused)
        return await self.lane(name)

    async def run(self, run_id: str) -> Run:
        """By its id, or by a start of it that no other shares."""
        if record := self._live(run_id):
            return record.run
        found = await self.store.find_runs(run_id) if re.fullmatch(r"[0-9a-f]+", run_id) else []
        if len(found) != 1:
            cause = "Several runs start with" if found else "There is no run"
            raise NotFound(f"{cause} '{run_id}'. `gatekeeper runs` lists them.")
        return record.run if (record := self._live(found[0].id)) else found[0]

    async def runs_with_key(self, actor: str, key: str) -> list[Run]:
        """RequestFiles are read first: one is removed only once the database has its run."""
        ordered = [each.run for worker in self.workers.values() for each in worker.orders.load()]
        stored = (await self.store.runs(MAX_QUEUE * 10, idempotency_key=key)).items
        found = {
            run.id: run
            for run in (*ordered, *stored)
            if run.actor == actor and run.receipt and run.receipt.key == key
        }
        return sorted(found.values(), key=lambda run: run.created_at)

    async def events(self, run: Run, after: int) -> AsyncIterator[Event | None]:
        """Follows a run to its end. None, about every 10 s, says that nothing has happened."""
        while True:
            record = self._live(run.id)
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

    def _live(self, run_id: str) -> Recorder | None:
        records = (record for worker in self.workers.values() for record in worker.live)
        return next((record for record in records if record.run.id == run_id), None)

    def _enqueue(
        self,
        lane: Lane,
        kind: Kind,
        actor: str,
        subject: Contender | None,
        policy: NamedPolicy | None = None,
        parent: str | None = None,
        schedule: str | None = None,
        receipt: Receipt | None = None,
        **order: Any,
    ) -> Run:
        worker, serving = self.workers[lane.name], lane.journal.baseline
        if kind != "rollback":
            _require_room(worker, 1)
        run = Run(lane=lane.name, kind=kind, actor=actor, parent=parent, schedule=schedule)
        run.receipt = receipt
        run.candidate, run.baseline = subject, lane.contender(serving.name, serving.recipe)
        if policy:
            require_trusted(lane, policy[1])
            run.policy = FrozenPolicy(name=policy[0], sha256=policy[1].sha256)
            self.store.save_policy(run.policy.sha256, policy[1].model_dump(mode="json"))
        return worker.enqueue(RunRequest(run=run, policy=policy[1] if policy else None, **order))


def _require_room(worker: Worker, runs: int) -> None:
    if degraded := worker.lane.journal.state.degraded:
        fix = "Run `gatekeeper recover` or `gatekeeper rollback` first."
        raise LaneDegraded(f"The lane {worker.lane.name} is degraded. {degraded.reason} {fix}")
    if len(worker.queue) + runs > MAX_QUEUE:
        raise Conflict(f"The queue has a limit of {MAX_QUEUE} runs. Cancel some.")

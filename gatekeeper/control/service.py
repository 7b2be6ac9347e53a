"""What can be asked of the gatekeeper. The API, the dashboard and schedules all come here."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

from gatekeeper.config.lane import LaneConfig
from gatekeeper.control import approval, review
from gatekeeper.control.candidates import intake
from gatekeeper.control.candidates.fetching import changed_file, pin_candidate
from gatekeeper.control.candidates.hooks import find_hook
from gatekeeper.control.candidates.trust import require_trusted
from gatekeeper.control.errors import Conflict, LaneDegraded, NotFound, Stop
from gatekeeper.control.flows.dry_run import dry_run, usual_warning
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.measuring.attempts import other_attempts
from gatekeeper.control.run.recorder import Recorder
from gatekeeper.control.run.request import RunOptions, RunRequest, new_run
from gatekeeper.control.view import view_lane
from gatekeeper.control.worker import Announce, Worker
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.records.lanes import LaneView
from gatekeeper.records.runs import (
    Act,
    EngineSummary,
    Event,
    FrozenPolicy,
    Origin,
    OtherAttempt,
    Override,
    Plan,
    Rejudged,
    Run,
    now,
)
from gatekeeper.store.store import Store
from gates.common.errors import InputError, suggest
from gates.policy import Policy, load_policy

__all__ = ["NamedPolicy", "RunOptions", "Service"]

MAX_QUEUE = 100
POLL_SECONDS = 0.05
REMIND_FOR = timedelta(days=7)  # a pass that nobody wants must not nag for ever

USUAL = RunOptions()

NamedPolicy = tuple[str, Policy]


class Service:
    def __init__(self, lanes: Sequence[Lane], store: Store, announce: Announce) -> None:
        self.store = store
        self.workers = {lane.name: Worker(lane, announce) for lane in lanes}
        self._voiding = asyncio.Lock()

    # Looking at lanes.

    @property
    def lane_names(self) -> list[str]:
        return [name for name, worker in self.workers.items() if worker.is_adopted]

    @property
    def waiting_lanes(self) -> dict[str, str]:
        """Returns the new lanes that could not be adopted yet, each with the cause."""
        return {name: each.waits_for for name, each in self.workers.items() if not each.is_adopted}

    async def lanes(self) -> list[LaneView]:
        return list(await asyncio.gather(*map(self.lane, self.lane_names)))

    async def lane(self, name: str) -> LaneView:
        return await view_lane(self._worker(name))

    def require_lane(self, name: str) -> None:
        if cause := self.waiting_lanes.get(name):
            raise Conflict(f"The lane {name} has not been adopted yet. {cause}")
        if name not in self.workers:
            raise NotFound(f"There is no lane '{name}'. {suggest(name, self.workers)}")

    def lane_config(self, name: str) -> LaneConfig:
        return self._worker(name).lane.config

    def lane_policy(self, name: str) -> NamedPolicy:
        """Reads the lane's own policy, as its file is now."""
        lane = self._worker(name).lane
        return lane.config.policy, load_policy(lane.config.policy, lane.home)

    def serving_sha256(self, name: str) -> str:
        return self._worker(name).lane.journal.baseline.recipe.sha256

    def is_degraded(self, name: str) -> bool:
        return self._worker(name).lane.journal.state.degraded is not None

    def live_runs(self, name: str) -> list[Run]:
        """Returns the run that has the lane, and those that wait."""
        return [record.run for record in self._worker(name).live]

    def mask(self, name: str, text: str) -> str:
        return self._worker(name).lane.redactor.text(text)

    # Starting runs.

    async def admit(self, name: str, candidate: Candidate) -> tuple[Candidate, EngineSummary]:
        """Shows mistakes now. Preflight does it again, with the baseline and image of its time."""
        lane = self._worker(name).lane
        find_hook(lane, candidate.hook)
        candidate = await asyncio.to_thread(intake.resolve, lane, candidate)
        recipe, _ = await asyncio.to_thread(intake.preview, lane, candidate)
        shown = lane.describe(candidate.name, recipe)
        return candidate, EngineSummary(name=shown.name, model=shown.model)

    async def fetch_latest(self, name: str, candidate: Candidate) -> str | None:
        """Fetches what its tags and branches mean now. Returns its hash, unless it cannot work."""
        lane, (candidate, _) = self._worker(name).lane, await self.admit(name, candidate)
        names = lane.journal.baseline.recipe.args.served_names
        try:
            latest = await pin_candidate(lane, Reporter(lane), candidate, names, refresh=True)
        except Stop:
            return None
        return latest.served.recipe.sha256

    async def plan(
        self,
        name: str,
        candidate: Candidate,
        policy: NamedPolicy | None,
        options: RunOptions,
        trials: int = 1,
    ) -> Plan:
        lane, (policy_name, rules) = self._worker(name).lane, policy or self.lane_policy(name)
        require_trusted(lane, rules)
        spare = bool(lane.spare) and not options.swap
        return await dry_run(lane, candidate, policy_name, rules, spare, trials, options.keep)

    async def impatient_clients(self, name: str) -> str | None:
        """Warns of clients that would not outlast a swap under the lane's own policy."""
        return await usual_warning(self._worker(name).lane, self.lane_policy(name)[1])

    async def submit(
        self,
        name: str,
        origin: Origin,
        candidates: Sequence[Candidate],
        policy: NamedPolicy | None,
        options: RunOptions = USUAL,
    ) -> list[Run]:
        """Queues a canary for each of the candidates, or for none."""
        worker, admitted = self._worker(name), [await self.admit(name, each) for each in candidates]
        _require_room(worker, len(admitted))
        lane, policy, tuning = worker.lane, policy or self.lane_policy(name), options.tuning
        approval.require_expected(lane, options)
        if tuning and tuning.rank_by:
            policy[1].require_measure(tuning.rank_by, "rank_by")
        spare = bool(lane.spare) and not options.swap
        now = options.now or (spare and lane.config.promotion == "manual")  # the lane is left alone
        frozen, shortfall = self._freeze(lane, policy), self._shortfall(name, policy[1])
        is_allowed = options.partial or origin.schedule  # whose policy is the operator's word
        runs = [new_run(lane, "canary", origin, shown) for _, shown in admitted]
        tuning = tuning and tuning.model_copy(update={"runs": [run.id for run in runs]})
        for run, (candidate, _) in zip(runs, admitted, strict=True):
            run.policy, run.spare, run.tuning = frozen, spare, tuning
            run.all, run.retry_of, run.shortfall = options.all, options.retry_of, shortfall
            request = RunRequest(run=run, candidate=candidate, policy=policy[1], now=now)
            request.keep, request.expected = options.keep, _expected(lane, options)
            request.skip_auto_promotion = options.skip_auto_promotion or bool(
                shortfall and not is_allowed
            )
            worker.enqueue(request)
        return runs

    async def retry(self, run_id: str, origin: Origin, options: RunOptions = USUAL) -> Run:
        """Queues a canary that measures only what an inconclusive one left undecided."""
        run = await self.run(run_id)
        policy, first = await self.frozen_policy(run) if run.policy else None, run
        while first.retry_of:
            first = await self.run(first.retry_of)
        options = replace(options, skip_auto_promotion=bool(first.kept or first.tuning))
        if refusal := self.retry_refusal(run):
            raise Conflict(refusal)
        candidate = self._worker(run.lane).files.undecided(run.id)
        assert candidate and policy and run.policy
        options = replace(options, retry_of=run.id, all=run.all, swap=options.swap or not run.spare)
        return (
            await self.submit(run.lane, origin, [candidate], (run.policy.name, policy), options)
        )[0]

    def retry_refusal(self, run: Run) -> str | None:
        if run.lane not in self.lane_names:
            return f"The lane {run.lane} is not served here."
        return review.retry_refusal(self._worker(run.lane), run)

    def check(
        self,
        name: str,
        origin: Origin,
        policy: NamedPolicy | None,
        drain: bool,
        options: RunOptions = USUAL,
    ) -> Run:
        """Queues a check of what serves. It may have timed gates only with `drain`."""
        worker = self._worker(name)
        approval.require_expected(worker.lane, options)
        if policy is None:
            source, whole = self.lane_policy(name)
            policy = f"{source} (light)", whole.light(timed=drain)
        if not drain and (timed := [gate.label for gate in policy[1].gates if gate.timed]):
            raise InputError(
                f"policy: {timed[0]} is timed, and needs the lane to itself for a short while. "
                "Allow that with `drain`, or leave the gate out."
            )
        _require_room(worker, 1)
        run = new_run(worker.lane, "check", origin)
        run.policy = self._freeze(worker.lane, policy)
        request = RunRequest(run=run, policy=policy[1], drain=drain, now=options.now)
        request.expected = _expected(worker.lane, options)
        return worker.enqueue(request)

    async def approve(self, run_id: str, origin: Origin, options: RunOptions = USUAL) -> Run:
        """Queues the promotion of a canary that passed."""
        return await self._promote(await self.run(run_id), origin, options, None)

    async def override(self, run_id: str, origin: Origin, reason: str, options: RunOptions) -> Run:
        """Queues the promotion of a canary that did not pass, and records who wanted that."""
        canary = await self.run(run_id)
        run = await self._promote(canary, origin, options, reason)
        assert run.override
        await self.store.annotate(canary.id, override=run.override)
        return run

    async def _promote(
        self, canary: Run, origin: Origin, options: RunOptions, reason: str | None
    ) -> Run:
        worker = self._worker(canary.lane)
        lane, tested = worker.lane, worker.files.tested(canary.id)
        change = await changed_file(lane, tested) if tested else None
        caution = self.with_shortfall(canary).caution
        if refusal := await approval.refusal(worker, canary, bool(reason)) or change:
            raise Conflict(refusal)
        if caution and not (reason or options.partial):
            fix = "Submit it under the lane's policy, or approve it with --partial"
            raise Conflict(f"{caution} {fix} (`partial` in the API).")
        approval.require_expected(lane, options)
        _require_room(worker, 1)
        run = new_run(lane, "promotion", origin, canary.candidate)
        run.parent, run.spare = canary.id, bool(lane.spare) and not options.swap
        if reason and canary.verdict:
            run.override = Override(
                actor=origin.actor,
                reason=lane.redactor.text(reason),
                run=canary.id,
                verdict=canary.verdict,
                gates=[each.gate for each in canary.unpassed],
                promotion=run.id,
            )
        return worker.enqueue(RunRequest(run=run, now=options.now))

    async def promotion_refusal(self, run: Run, override: bool = False) -> str | None:
        if run.lane not in self.lane_names:
            return f"The lane {run.lane} is not served here."
        return await approval.refusal(self._worker(run.lane), run, override)

    async def awaiting_approval(self, name: str) -> list[Run]:
        passed = await self.store.awaiting_approval(name, self.serving_sha256(name))
        recent = [run for run in passed if now() - (run.finished_at or now()) < REMIND_FOR]
        whole = [run for run in recent if not self.with_shortfall(run).shortfall]
        return [run for run in whole if not await self.promotion_refusal(run)]

    def rollback(self, name: str, origin: Origin, options: RunOptions = USUAL) -> Run:
        worker = self._worker(name)
        approval.require_expected(worker.lane, options)
        return worker.roll_back(origin, options.force, options.swap)

    # Second thoughts.

    async def frozen_policy(self, run: Run) -> Policy:
        return await review.frozen_policy(self.store, run)

    async def rejudge(
        self, run_id: str, policy: NamedPolicy | None, changes: Mapping[str, Any]
    ) -> Rejudged:
        """Judges a run's samples by another policy, or by its own with some changes."""
        run = await self.run(run_id)
        name, rules = policy or (
            run.policy.name if run.policy else "",
            await self.frozen_policy(run),
        )
        if changes:
            name, rules = f"{name}, changed", await asyncio.to_thread(rules.with_changes, changes)
        return await review.judge_again(self.store, run, name, rules)

    async def void(self, run_id: str, actor: str, reason: str) -> Run:
        async with self._voiding:
            run = await self.run(run_id)
            lane = self._worker(run.lane).lane
            await review.void(lane, run, Act(actor=actor, reason=lane.redactor.text(reason)))
        return await self.run(run.id)

    def void_refusal(self, run: Run) -> str | None:
        return review.void_refusal(run)

    # Mending.

    async def cancel(self, run_id: str, actor: str) -> Run:
        run = await self.run(run_id)
        if not (record := self._live(run.id)):
            raise Conflict(f"Run {run.id} has already ended.")
        if not self._worker(run.lane).cancel(record, actor):
            raise Conflict(f"Run {run.id} is bringing the lane back, which is never abandoned.")
        return record.run

    def can_cancel(self, run: Run) -> bool:
        record = self._live(run.id)
        return record is not None and self._worker(run.lane).can_cancel(record)

    async def recover(self, name: str, options: RunOptions = USUAL) -> LaneView:
        worker = self._worker(name)
        approval.require_expected(worker.lane, options)
        if worker.active:
            raise Conflict(f"Run {worker.active.run.id} has the lane. Cancel it, or let it end.")
        await asyncio.shield(worker.recover())  # the caller may leave; the recovery goes on
        return await view_lane(worker)

    async def pause(self, name: str, paused: bool) -> LaneView:
        await self._worker(name).lane.router.command(paused=paused)
        return await self.lane(name)

    # Looking at runs.

    async def attempts(self, run: Run) -> list[OtherAttempt]:
        return await other_attempts(self.store, run)

    async def run(self, run_id: str) -> Run:
        """Finds a run by its id, or by a start of it that no other shares."""
        if record := self._live(run_id):
            return record.run
        found = await self.store.find_runs(run_id) if re.fullmatch(r"[0-9a-f]+", run_id) else []
        if len(found) != 1:
            cause = "Several runs start with" if found else "There is no run"
            raise NotFound(f"{cause} '{run_id}'. `gatekeeper runs` lists them.")
        return record.run if (record := self._live(found[0].id)) else found[0]

    async def compared_with(self, run: Run) -> list[Run]:
        """Returns the runs that were submitted to be ranked, of which this is one."""
        if not run.tuning:
            raise NotFound(f"The run {run.id} was not submitted to be ranked with others.")
        runs = []
        for run_id in run.tuning.runs:
            with suppress(NotFound):  # a crash may have cut their submission short
                runs.append(await self.run(run_id))
        return runs

    async def runs_with_key(self, actor: str, key: str) -> list[Run]:
        """Finds the runs that an Idempotency-Key started."""
        # Requests are read first, since one is removed only once the database has its run.
        requested = [each.run for worker in self.workers.values() for each in worker.files.load()]
        stored = (await self.store.runs(MAX_QUEUE * 10, idempotency_key=key)).items
        found = {
            run.id: run
            for run in (*requested, *stored)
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

    def _worker(self, name: str) -> Worker:
        self.require_lane(name)
        return self.workers[name]

    def _shortfall(self, name: str, policy: Policy) -> list[str]:
        try:
            return policy.shortfall(self.lane_policy(name)[1])
        except InputError:
            return ["the lane's own could not be read"]

    def with_shortfall(self, run: Run) -> Run:
        """Returns a pass with the lane's present gates that it never ran, if it notes none."""
        if run.shortfall or run.verdict != "passed":
            return run
        ran = {each.gate for each in run.gates if not each.advisory}
        with suppress(InputError):
            gates = self.lane_policy(run.lane)[1].gates
            if missing := [g.label for g in gates if not (g.advisory or g.label in ran)]:
                return run.model_copy(update={"shortfall": [f"{', '.join(missing)} never ran"]})
        return run

    def _freeze(self, lane: Lane, policy: NamedPolicy) -> FrozenPolicy:
        """Stores a policy under its hash, if the lane may run it."""
        name, rules = policy
        require_trusted(lane, rules)
        self.store.save_policy(rules.sha256, rules.model_dump(mode="json"))
        return FrozenPolicy(name=name, sha256=rules.sha256)


def _expected(lane: Lane, options: RunOptions) -> str | None:
    return lane.journal.baseline.recipe.sha256 if options.expect_baseline else None


def _require_room(worker: Worker, runs: int) -> None:
    if degraded := worker.lane.journal.state.degraded:
        fix = "Run `gatekeeper recover` or `gatekeeper rollback` first."
        raise LaneDegraded(f"The lane {worker.lane.name} is degraded. {degraded.reason} {fix}")
    if len(worker.queue) + runs > MAX_QUEUE:
        raise Conflict(f"The queue has a limit of {MAX_QUEUE} runs. Cancel some.")

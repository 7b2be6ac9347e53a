"""What can be asked of the gatekeeper. The API, the dashboard and schedules all come here."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta

from gatekeeper.config.lane import LaneConfig
from gatekeeper.control import recovery, review, submitting
from gatekeeper.control.candidates.fetching import pin_candidate, recall_names
from gatekeeper.control.candidates.rehearsal_report import rehearse_beside_baseline
from gatekeeper.control.candidates.trust import require_trusted
from gatekeeper.control.captured.flagged import FlaggedReplies
from gatekeeper.control.errors import Conflict, NotFound, Stop
from gatekeeper.control.flows.dry_run import dry_run, usual_warning
from gatekeeper.control.jobs.order import RunOptions, require_expected, rollback_order
from gatekeeper.control.jobs.queue import Announce, JobQueue
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.monitor.history import stored_history
from gatekeeper.control.run.recipes import submitted
from gatekeeper.control.runs import Runs
from gatekeeper.control.submitting import NamedPolicy
from gatekeeper.control.view import view_lane
from gatekeeper.control.worker import Worker
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.records.health import HealthHistory, Incident
from gatekeeper.records.lanes import LaneView
from gatekeeper.records.runs import Act, Origin, Plan, RehearsalReport, Run, now
from gatekeeper.runtimes.base import RuntimeFailure
from gatekeeper.store.store import Store
from gates.common.errors import suggest

__all__ = ["NamedPolicy", "RunOptions", "Service"]

REMIND_FOR = timedelta(days=7)  # a pass that nobody wants must not nag for ever

USUAL = RunOptions()


class Service:
    def __init__(
        self,
        lanes: Sequence[Lane],
        store: Store,
        announce: Announce,
        announce_incident: Callable[[Incident], None],
    ) -> None:
        self.store = store
        self.workers = {lane.name: Worker(lane, announce, announce_incident) for lane in lanes}
        self.runs = Runs(store, self.workers.values())
        self._voiding = asyncio.Lock()
        self._rehearsing = asyncio.Lock()  # each takes gigabytes of memory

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

    async def canary_policy(self, name: str, given: NamedPolicy | None = None) -> NamedPolicy:
        return await submitting.canary_policy(self._worker(name).lane, given)

    async def health_history(self, name: str, seconds: float) -> HealthHistory:
        return await stored_history(self._worker(name).lane, seconds)

    async def incidents(self, name: str, limit: int) -> list[Incident]:
        self.require_lane(name)
        return await self.store.incidents(name, limit)

    def flagged(self, name: str) -> FlaggedReplies:
        return FlaggedReplies(self._worker(name).lane.folder)

    def serving_sha256(self, name: str) -> str:
        return self._worker(name).lane.journal.baseline.recipe.sha256

    def has_taken_lane(self, run: Run) -> bool:
        """Tells whether its candidate serves now, in place of the baseline that it had."""
        if not (run.lane in self.lane_names and run.candidate and run.baseline):
            return False
        return self.serving_sha256(run.lane) == run.candidate.sha256 != run.baseline.sha256

    def is_approved(self, run: Run) -> bool:
        """Tells whether its promotion waits, or is under way."""
        live = self.live_runs(run.lane) if run.lane in self.lane_names else []
        return any(each.kind == "promotion" and each.parent == run.id for each in live)

    async def was_rolled_back(self, run: Run) -> bool:
        """Tells whether a rollback since this run's start took the lane from its recipe."""
        if not (run.candidate and run.started_at) or self.has_taken_lane(run):
            return False
        latest = await self.store.runs(
            1, lane=run.lane, kind="rollback", outcome="promoted", baseline=run.candidate.sha256
        )
        return any(each.created_at > run.started_at for each in latest.items)

    def is_degraded(self, name: str) -> bool:
        return self._worker(name).lane.journal.state.degraded is not None

    def live_runs(self, name: str) -> list[Run]:
        """Returns the run that has the lane, and those that wait."""
        return [record.run for record in self._queue(name).records]

    def mask(self, name: str, text: str) -> str:
        return self._worker(name).lane.redactor.text(text)

    # Starting runs.

    async def admit(self, name: str, candidate: Candidate) -> Candidate:
        return (await submitting.admit(self._worker(name).lane, candidate))[0]

    def candidate_of(self, run: Run) -> Candidate | None:
        """Returns what a finished canary was given, while that is kept."""
        if run.phase != "done" or run.lane not in self.lane_names:
            return None
        return submitted(self._worker(run.lane).lane, run.id)

    async def fetch_latest(self, name: str, candidate: Candidate) -> str | None:
        """Fetches what its tags and branches mean now. Returns its hash, unless it cannot work."""
        lane, candidate = self._worker(name).lane, await self.admit(name, candidate)
        names = await recall_names(lane)
        try:
            latest = await pin_candidate(lane, Reporter(lane), candidate, names, refresh=True)
        except Stop:
            return None
        return latest.engine.recipe.sha256

    async def plan(
        self,
        name: str,
        candidate: Candidate,
        policy: NamedPolicy | None,
        options: RunOptions,
        trials: int = 1,
    ) -> Plan:
        lane, (policy_name, rules) = self._worker(name).lane, await self.canary_policy(name, policy)
        await asyncio.to_thread(require_trusted, lane, rules)
        return await dry_run(lane, candidate, policy_name, rules, options, trials)

    async def rehearse(
        self, name: str, candidate: Candidate, policy: NamedPolicy | None
    ) -> RehearsalReport:
        lane, (_, rules) = self._worker(name).lane, await self.canary_policy(name, policy)
        try:
            async with self._rehearsing:
                return await rehearse_beside_baseline(lane, candidate, rules, Reporter(lane).note)
        except RuntimeFailure as failure:
            raise Conflict(lane.redactor.text(str(failure))) from None

    async def impatient_clients(self, name: str) -> str | None:
        """Warns of clients that would not outlast a swap under the lane's own policy."""
        return await usual_warning(self._worker(name).lane, (await self.canary_policy(name))[1])

    async def submit(
        self,
        name: str,
        origin: Origin,
        candidates: Sequence[Candidate],
        policy: NamedPolicy | None,
        options: RunOptions = USUAL,
    ) -> list[Run]:
        """Queues a canary for each of the candidates, or for none."""
        return await submitting.submit_canaries(
            self._queue(name), origin, candidates, policy, options
        )

    async def retry(self, run_id: str, origin: Origin, options: RunOptions = USUAL) -> Run:
        """Queues a canary that measures only what an inconclusive one left undecided."""
        run = await self.runs.find(run_id)
        policy, first = await self.runs.frozen_policy(run) if run.policy else None, run
        while first.retry_of:
            first = await self.runs.find(first.retry_of)
        options = replace(options, skip_auto_promotion=bool(first.kept or first.tuning))
        if refusal := self.retry_refusal(run):
            raise Conflict(refusal)
        candidate = self.candidate_of(run)
        assert candidate and policy and run.policy
        swap = options.swap or not (run.spare or run.rolls)
        options = replace(options, retry_of=run.id, all=run.all, swap=swap)
        return (
            await self.submit(run.lane, origin, [candidate], (run.policy.name, policy), options)
        )[0]

    def retry_refusal(self, run: Run) -> str | None:
        if run.lane not in self.lane_names:
            return f"The lane {run.lane} is not served here."
        queue = self._queue(run.lane)
        return review.retry_refusal(queue.lane, run) or queue.follower_of(run)

    async def check(
        self,
        name: str,
        origin: Origin,
        policy: NamedPolicy | None,
        drain: bool,
        options: RunOptions = USUAL,
    ) -> Run:
        """Queues a check of what serves. It may have timed gates only with `drain`."""
        return await submitting.submit_check(self._queue(name), origin, policy, drain, options)

    async def approve(self, run_id: str, origin: Origin, options: RunOptions = USUAL) -> Run:
        """Queues the promotion of a canary that passed."""
        canary = await self.runs.find(run_id)
        queue = self._queue(canary.lane)
        return await submitting.submit_promotion(queue, origin, canary, options, None)

    async def override(self, run_id: str, origin: Origin, reason: str, options: RunOptions) -> Run:
        """Queues the promotion of a canary that did not pass, and records who wanted that."""
        canary = await self.runs.find(run_id)
        queue = self._queue(canary.lane)
        run = await submitting.submit_promotion(queue, origin, canary, options, reason)
        assert run.override
        await self.store.annotate(canary.id, override=run.override)
        return run

    async def promotion_refusal(self, run: Run, override: bool = False) -> str | None:
        if run.lane not in self.lane_names:
            return f"The lane {run.lane} is not served here."
        return await submitting.promotion_refusal(self._queue(run.lane), run, override)

    async def awaiting_approval(self, name: str) -> list[Run]:
        passed = await self.store.awaiting_approval(name, self.serving_sha256(name))
        recent = [run for run in passed if now() - (run.finished_at or now()) < REMIND_FOR]
        marked = await submitting.with_shortfall(self._worker(name).lane, recent)
        return [run for run in marked if not (run.shortfall or await self.promotion_refusal(run))]

    async def with_shortfall(self, run: Run) -> Run:
        """Returns a pass with the lane's present gates that it never ran, if it notes none."""
        if run.lane not in self.lane_names:
            return run
        return (await submitting.with_shortfall(self._worker(run.lane).lane, [run]))[0]

    async def rollback(self, name: str, origin: Origin, options: RunOptions = USUAL) -> Run:
        """Queues a rollback, ahead of everything else and whatever the maintenance windows say."""
        queue = self._queue(name)
        require_expected(queue.lane, options)
        order = rollback_order(queue.lane, origin, options.force, options.swap)
        return (await queue.submit([order]))[0]

    # Mending.

    async def void(self, run_id: str, actor: str, reason: str) -> Run:
        async with self._voiding:
            run = await self.runs.find(run_id)
            lane = self._worker(run.lane).lane
            await review.void(lane, run, Act(actor=actor, reason=lane.redactor.text(reason)))
        await self._queue(run.lane).drop_refused()
        return await self.runs.find(run.id)

    def void_refusal(self, run: Run) -> str | None:
        return review.void_refusal(run)

    async def cancel(self, run_id: str, actor: str) -> Run:
        run = await self.runs.find(run_id)
        if not (record := self.runs.live(run.id)):
            raise Conflict(f"Run {run.id} has already ended.")
        self._queue(run.lane).cancel(record, actor)
        return record.run

    def can_cancel(self, run: Run) -> bool:
        record = self.runs.live(run.id)
        return record is not None and self._queue(run.lane).can_cancel(record)

    def cancelled_with(self, run: Run) -> int:
        """Counts the other runs of its batch that cancelling it would end."""
        record = self.runs.live(run.id)
        job = self._queue(run.lane).running if record else None
        if not job or job.under_trial is not record or run.kept:
            return 0
        return sum(each is not record for each in job.undecided)

    def progress_of(self, run: Run) -> str:
        """Returns its verdict or its phase, or that it waits for its turn in a batch."""
        record = self.runs.live(run.id)
        job = self._queue(run.lane).running if record else None
        is_anothers_turn = job and record in job.members and job.under_trial not in (None, record)
        return run.verdict or ("waiting" if is_anothers_turn else run.phase)

    async def recover(self, name: str, options: RunOptions = USUAL) -> LaneView:
        worker = self._worker(name)
        require_expected(worker.lane, options)
        # The caller may leave, and the recovery goes on.
        await asyncio.shield(recovery.recover(worker.queue, worker.monitor))
        return await view_lane(worker)

    async def pause(self, name: str, paused: bool) -> LaneView:
        await self._worker(name).lane.router.command(paused=paused)
        return await self.lane(name)

    def _worker(self, name: str) -> Worker:
        self.require_lane(name)
        return self.workers[name]

    def _queue(self, name: str) -> JobQueue:
        return self._worker(name).queue

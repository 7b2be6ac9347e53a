"""Reports, checks and watches an engine that someone else has put in the lane's place."""

from contextlib import suppress
from datetime import datetime, timedelta

from gatekeeper.control.errors import EXPECTED, RouterFailure
from gatekeeper.control.jobs.order import RunOptions
from gatekeeper.control.jobs.queue import JobQueue
from gatekeeper.control.lane.journal_format import Traffic
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.monitor.incidents import Incidents
from gatekeeper.control.submitting import submit_check
from gatekeeper.recipes.recipe import Change, Recipe, differences
from gatekeeper.records.health import Incident, Symptom
from gatekeeper.records.runs import Origin, Run, now
from gatekeeper.store.database import StoreUnavailable
from gates.common.units import clip, duration

OPEN_FOR = timedelta(hours=1)  # after a rejection, for as long as that recipe serves
SEARCHED_RUNS = 100
REJECTED = "was rejected"


class OutsideChanges:
    def __init__(self, queue: JobQueue, incidents: Incidents) -> None:
        self.latest: Incident | None = None
        self._lane, self._queue, self._incidents = queue.lane, queue, incidents

    @property
    def open(self) -> Incident | None:
        return self.latest if self.latest and not self.latest.ended_at else None

    async def look(self, is_generating: bool) -> None:
        changed_at, baseline = self._lane.journal.state.changed_at, self._lane.journal.baseline
        if changed_at and changed_at < baseline.since:  # a run has replaced that engine since
            changed_at = None
        if (incident := self.open) and self._is_over(incident, changed_at):
            incident.ended_at = now()
            self._lane.store.save_incident(incident)
        is_known = self.latest and self.latest.started_at == changed_at
        if changed_at and not is_known and now() - changed_at < OPEN_FOR:
            await self._report(changed_at)
            await self._watch()
        if self.open and not self.open.run and is_generating and self._lane.config.watch:
            with suppress(*EXPECTED):  # the next heartbeat tries again
                options = RunOptions(now=True)
                check = await submit_check(self._queue, Origin("watch"), None, False, options)
                self.open.run = check.id
                self._lane.store.save_incident(self.open)

    def _is_over(self, incident: Incident, changed_at: datetime | None) -> bool:
        is_old = now() - incident.started_at > OPEN_FOR and REJECTED not in incident.summary
        return is_old or incident.started_at != changed_at

    async def _report(self, at: datetime) -> None:
        lane = self._lane
        baseline, recipe = lane.journal.baseline, lane.redactor.recipe(lane.journal.baseline.recipe)
        text = f"{baseline.name} now serves, and no run has put it there."
        with suppress(StoreUnavailable):
            text = await _rejection(lane, recipe) or text
        incident = self._incidents.new(Symptom("changed", text), baseline.name, at)
        for earlier in lane.journal.state.history[-1:]:
            for each in differences(lane.redactor.recipe(earlier.recipe), recipe)[:10]:
                change = f"went from {clip(each.before)} to {clip(each.after)}"
                incident.evidence.append(f"{each.setting} {change}.")
        self.latest = incident
        self._incidents.tell(incident)

    async def _watch(self) -> None:
        lane = self._lane
        if lane.config.watch and not lane.journal.watched:
            before = Traffic.counted_by(await lane.router.state())
            lane.journal.watch_outside_change(lane.config.watch.period, before)
        with suppress(RouterFailure):
            await lane.router.command(recount=True)


async def _rejection(lane: Lane, recipe: Recipe) -> str | None:
    """Says so if the latest verdict on that recipe, or else on its model, is a rejection."""
    runs = (await lane.store.runs(SEARCHED_RUNS, lane=lane.name, phase="done", but="check")).items
    judged = [run for run in runs if not run.voided and run.verdict in ("passed", "rejected")]
    for subject, is_about in (("This recipe", _is_of_recipe), ("Its model", _is_of_model)):
        if run := next((each for each in judged if is_about(each, recipe)), None):
            if run.verdict == "passed" and run.actor != "watch":
                return None
            ago = duration(round((now() - (run.finished_at or run.created_at)).total_seconds()))
            name = lane.journal.baseline.name
            return (
                f"{name} now serves. {subject} {REJECTED} {ago} ago, in run {run.id}: {run.reason}"
            )
    return None


def _judged_recipe(run: Run) -> Recipe | None:
    """The watch's rollback is a verdict on the engine that it took off the lane."""
    engine = run.baseline if run.actor == "watch" else run.candidate
    return engine.recipe if engine else None


def _is_of_recipe(run: Run, recipe: Recipe) -> bool:
    judged = _judged_recipe(run)
    return judged is not None and all(map(_is_a_pin, differences(judged, recipe)))


def _is_of_model(run: Run, recipe: Recipe) -> bool:
    models = {side and side.model for side in (run.baseline, run.candidate)}
    judged = _judged_recipe(run)
    return judged is not None and len(models) > 1 and judged.args.model == recipe.args.model


def _is_a_pin(change: Change) -> bool:
    return change.setting == "--revision" and change.after == "-"

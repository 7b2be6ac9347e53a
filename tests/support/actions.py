"""All that can be done to a lane in a `Rig`, and what must hold after each action."""

import asyncio
from contextlib import suppress

from gatekeeper.automation.schedules import Schedules
from gatekeeper.config.cron import Schedule
from gatekeeper.control.errors import Conflict
from gatekeeper.control.service import RunOptions
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.records.runs import Origin, Receipt, Tuning
from tests.support.world import Killed

ME = Origin("me")
MODELS = ["simulated/a", "simulated/b", "simulated/c"]
NEVER = [{"cron": "0 0 29 2 *", "duration": "1s"}]


def spare(host):
    return {"host": f"ssh://{host}"}


class Operator:
    def __init__(self, rig):
        self.rig, self.world = rig, rig.world
        self.cancelled, self.voided, self.batches = set(), set(), {}
        self.world.on_commit = self._judge_commit

    @property
    def service(self):
        return self.rig.service

    @property
    def live(self):
        return self.service.live_runs("a")

    @property
    def serving(self):
        return self.world.occupant.recipe.args.model

    # Asking for runs.

    async def submit(self, *models, together=False, origin=ME, **options):
        candidates = [Candidate(name=model, model=model) for model in models]
        options = RunOptions(tuning=Tuning(together=True) if together else None, **options)
        runs = await self.service.submit("a", origin, candidates, None, options)
        self.world.canaries.update(run.id for run in runs)
        return runs if len(runs) > 1 else runs[0]

    async def submit_and_die(self, *models, after, together):
        """The controller dies after so many writes of the submission."""
        receipt = Receipt(key=f"key{len(self.batches)}", request="")
        self.batches[receipt.key] = len(models)
        self.world.dies_at_writes = True
        self.kill(after)
        try:
            with suppress(Killed), self.rig.mortal():
                await self.submit(*models, together=together, origin=Origin("me", receipt=receipt))
        finally:
            self.world.dies_at_writes = False

    async def approve(self, run, **options):
        return await self.service.approve(run.id, ME, RunOptions(**options))

    async def override(self, run):
        return await self.service.override(run.id, ME, "I know better", RunOptions())

    async def retry(self, run):
        return await self.service.retry(run.id, ME)

    async def check(self, drain=False):
        return await self.service.check("a", ME, None, drain)

    async def roll_back(self, **options):
        run = await self.service.rollback("a", ME, RunOptions(**options))
        await self.finish(run, "a rollback, which goes before all else")
        return run

    async def fire(self, model):
        """Fires a schedule of that model, and returns what came of it."""
        schedules = Schedules(self.service, self.rig.folder / "schedules.json", None)
        settings = Schedule(cron="* * * * *", candidate=Candidate(name=model, model=model))
        name = model.replace("/", "-")
        await schedules.put("a", name, settings)
        await schedules.fire(f"a/{name}")
        (firing,) = [each.last for each in await schedules.views() if each.name == name]
        assert not any(run in firing.detail for run in self.voided), "a voided run still counts"
        return firing

    # Second thoughts.

    async def cancel(self, run):
        verdict = (await self.service.runs.find(run.id)).verdict
        await self.service.cancel(run.id, "me")
        if not verdict or run.tuning:
            self.cancelled.add(run.id)

    async def void(self, run):
        await self.service.void(run.id, "me", "a backup ran")
        self.voided.add(run.id)
        waiting = [each for each in self.live if each.phase == "queued"]
        assert run.id not in [each.parent for each in waiting if each.kind == "promotion"]

    async def recover(self):
        return await self.service.recover("a")

    async def pause(self, paused):
        await self.service.pause("a", paused)

    # What happens around the lane.

    def kill(self, after=0):
        """Kills the controller at once, or after so many of its steps."""
        self.world.trouble, self.world.fuse = self.rig.kill, after - 1 if after else None
        if not after:
            self.rig.kill()

    async def restart(self, gracefully=False, **settings):
        self.rig.settings |= settings
        worker = self.rig.worker
        worker.stop() if gracefully else self.kill()
        await self.rig.until(lambda: self.rig.worker is not worker, "the controller to stop")

    async def crash_engine(self):
        """The engine dies while the lane is open, and the lane has to show it."""
        engine, rig = self.world.occupant, self.rig
        if rig.lane.journal.state.intent or not engine:
            return
        self.world.change(engine.id, running=False, exit_code=1)

        async def is_noticed():
            now = self.world.occupant
            return (now and now.running) or (await self.service.lane("a")).state != "serving"

        await rig.until(is_noticed, "a dead engine to be noticed")

    async def replace_spare(self, host):
        """The spare goes away, and the config then names another."""
        self.world.away = {self.rig.settings["spare"]["host"]} - {spare(host)["host"]}
        await self.restart(spare=spare(host))

    # Waiting.

    async def finish(self, run, what="a run to end"):
        return await self.rig.until(lambda: self.rig.ended.get(run.id), what)

    async def reach(self, run, phase):
        async def is_there():
            return (await self.service.runs.find(run.id)).phase == phase

        await self.rig.until(is_there, f"the phase {phase}")

    async def let_time_pass(self, seconds):
        await asyncio.sleep(seconds)
        await self.rig.revive()

    async def come_to_rest(self):
        """Ends every hindrance. The lane must then serve, with nothing left over."""
        world, rig = self.world, self.rig
        world.fuse, world.replying, world.away = None, None, set()
        world.slow_trials = world.long_replies = False
        await rig.revive()
        await self.pause(False)
        if rig.settings.get("windows"):
            await self.restart(gracefully=True, windows=[])

        async def is_at_rest():
            if self.live or rig.lane.journal.state.intent:
                return False
            if not world.running:
                with suppress(Conflict):
                    await self.recover()
            return (await self.service.lane("a")).state == "serving" and not self.live

        await rig.until(is_at_rest, "the lane to serve")
        await rig.until(lambda: not world.on_spares, "the spares to be cleared")
        await rig.until(lambda: not rig.store.database.backlog, "the database")
        await self.look()
        (engine,) = world.running
        assert engine.id == rig.lane.journal.baseline.id and not (world.closed or world.offered)
        for run in (await rig.store.runs(1000)).items:
            assert run.phase == "done" and run.verdict, run
            if run.actor == "watch" and run.id not in self.cancelled:
                assert run.parent != rig.lane.journal.baseline.run, "the faulty model is back"

    # What always holds.

    async def look(self):
        assert not self.world.violations
        for run in self.rig.ended.values():
            assert "Internal error" not in run.reason, run.reason
            assert run.outcome != "degraded", run.reason
            assert not (run.id in self.cancelled and run.verdict == "passed"), "a cancel was lost"
        for key, size in self.batches.items():
            assert len(await self.service.runs.with_key("me", key)) in (0, size), "half a batch"
        under_way = [run for run in self.live if run.phase not in ("queued", "done")]
        assert len({run.tuning.runs[0] if run.tuning else run.id for run in under_way}) <= 1

    def _judge_commit(self):
        """Checks a promotion against what the operator had been told by then."""
        (run,) = [each for each in self.live if each.id == self.rig.lane.journal.intent.run]
        if run.kind != "rollback" and (fault := self._fault_of(run)):
            self.world.violations.append(f"{run.title} was promoted, though {fault}")

    def _fault_of(self, promotion):
        canary = self.rig.ended.get(promotion.parent, promotion)
        recipe, others = canary.candidate.sha256, self.rig.ended.values()
        later = [run for run in others if run.created_at > canary.created_at]
        rejected = [
            run.candidate.sha256
            for run in later
            if run.kind == "canary" and run.verdict == "rejected" and run.id not in self.voided
        ]
        undone = [
            run.baseline.sha256
            for run in (others if promotion.schedule else later)
            if run.actor == "watch"
        ]
        faults = {
            "it did not pass": canary.verdict != "passed" and not promotion.override,
            "its run was voided": canary.id in self.voided,
            "it was cancelled": promotion.id in self.cancelled,
            "it was rejected later": recipe in rejected and not promotion.override,
            "the watch had rolled it back": recipe in undone,
            "it was judged against another baseline": (
                canary.baseline.sha256 != self.rig.lane.journal.baseline.recipe.sha256
            ),
        }
        return next((fault for fault, is_so in faults.items() if is_so), None)

"""Drives the controller through random runs and faults, and checks what must always hold."""

import asyncio
import os
import tempfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from gatekeeper.control.errors import Conflict
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.records.runs import Origin
from tests.support.rig import HurriedLoop, Rig
from tests.support.world import Killed, recipe

EXAMPLES = int(os.environ.get("MACHINE_EXAMPLES", "6"))
ME = Origin("me")
BY_OTHERS = ("remove_the_baseline", "replace_the_baseline", "stop_everything", "reboot")
HARMLESS = ("kill", "terminate", "cancel", "runtime_away", "fill_the_disk")
TROUBLES = (*HARMLESS, *BY_OTHERS, "router_away", "sicken")

# Drawn evenly from a seed, since Hypothesis's own integers crowd at the start of a run.
troubles = st.randoms(use_true_random=True).map(
    lambda dice: [(dice.choice(TROUBLES), dice.randrange(most)) for most in (60, 25, 25)]
)


class Machine(RuleBasedStateMachine):
    faults = 0

    def __init__(self):
        super().__init__()
        self.runner, self.parts = asyncio.Runner(loop_factory=HurriedLoop), AsyncExitStack()
        folder = Path(self.parts.enter_context(tempfile.TemporaryDirectory()))
        self.rig = self.runner.run(self.parts.enter_async_context(Rig(folder, heartbeat=3600)))
        self.world, self.store, self.ended, self.models = self.rig.world, self.rig.store, {}, 0

    @property
    def lane(self):
        return self.rig.lane

    @property
    def service(self):
        return self.rig.service

    def teardown(self):
        self.runner.run(self.parts.aclose())
        self.runner.close()

    # What can go wrong.

    def kill(self):
        self.rig.kill()

    def terminate(self):
        self.rig.worker.stop()

    def cancel(self):
        queue = self.rig.worker.queue

        def arrive():  # as a request does, between two steps of the controller
            if queue.running and queue.running.members:
                with suppress(Conflict, Killed):
                    queue.cancel(queue.running.current, "someone")

        asyncio.get_running_loop().call_soon(arrive)

    def runtime_away(self):
        self.world.outages["runtime"] = 2

    def router_away(self):
        self.world.outages["router"] = 2

    def fill_the_disk(self):
        self.world.disk_full = True

    def sicken(self):
        self.world.sick = True

    def stop_everything(self):
        for name in self.world.engines:
            self.world.stop(name)

    def reboot(self):
        self.stop_everything()
        self.kill()

    def remove_the_baseline(self):
        if self.world.occupant:
            del self.world.engines[self.world.occupant.id]

    def replace_the_baseline(self):
        self.remove_the_baseline()
        self.theirs = self.world.create("lane", recipe(self._new_model("theirs")))

    # What can be asked for.

    @rule(broken=st.booleans(), auto=st.booleans(), troubles=troubles)
    def canary(self, broken, auto, troubles):
        candidate = Candidate(name="c", model=self._new_model("broken" if broken else "good"))
        self.lane.config.promotion = self.rig.settings["promotion"] = "auto" if auto else "manual"

        async def submit():
            return (await self.service.submit("a", ME, [candidate], None))[0]

        self._play(submit, troubles)

    @rule(which=st.integers(0, 3), troubles=troubles)
    def approve(self, which, troubles):
        canaries = [run for run in reversed(self.ended.values()) if run.kind == "canary"]
        if canaries and (run := canaries[which % len(canaries)]):
            promotion = self._play(lambda: self.service.approve(run.id, ME), troubles)
            assert not promotion or (run.verdict, run.baseline.sha256) == (
                "passed",
                self.before.recipe.sha256,
            )

    @rule(troubles=troubles)
    def roll_back(self, troubles):
        self._play(lambda: self.service.rollback("a", ME), troubles)

    def _new_model(self, kind):
        self.models += 1
        return f"simulated/{kind}{self.models}"

    def _play(self, ask, troubles):
        return self.runner.run(asyncio.wait_for(self._play_through(ask, troubles), 2000))

    async def _play_through(self, ask, troubles):
        world, pending = self.world, list(troubles)
        self.before, self.theirs, self.happened, world.changes = world.occupant, None, [], []

        def strike():
            self.happened.append(name := pending.pop(0)[0])
            getattr(self, name)()
            Machine.faults += 1
            world.fuse = pending[0][1] if pending else None

        try:
            run = await ask()
        except Conflict:
            return None
        world.trouble, world.fuse = strike, pending[0][1] if pending else None
        await self.rig.until(self._is_idle, "the run to end", seconds=120)
        await self._check(run := await self.service.runs.find(run.id))
        world.fuse, world.sick, world.disk_full = None, False, False
        world.outages = dict.fromkeys(world.outages, 0)
        await self._mend()
        for each in reversed((await self.store.runs(100)).items):
            assert each == self.ended.setdefault(each.id, each), "a verdict was rewritten"
        assert run.id in self.ended
        return run

    def _is_idle(self):
        is_busy = self.rig.worker.queue.jobs or self.lane.lock.locked()
        return not (is_busy or self.store.database.backlog)

    async def _check(self, run):
        world, state, happened = self.world, self.lane.journal.state, set(self.happened)
        assert run.phase == "done" and run.reason and "Internal error" not in run.reason
        assert not state.intent and not world.violations
        assert not [each for each in world.running if each.role != "lane"]
        if run.outcome == "untouched":
            assert not set(world.changes)
        elif run.outcome == "degraded":
            assert state.degraded and happened - set(HARMLESS)
            with pytest.raises(Conflict):
                await self.service.check("a", ME, None, drain=False)
        else:
            assert [step.status for step in run.verification] == ["passed"] * 6
        if happened <= set(HARMLESS):
            (engine,) = world.running
            assert not world.closed and engine.id == state.baseline.id
            assert (engine.id != self.before.id) == (run.outcome == "promoted")
        if run.outcome == "promoted":
            assert run.verdict == "passed" and "broken" not in run.candidate.model
        if "broken" in run.candidate.model:
            assert run.verdict != "passed"
        elif "sicken" not in happened:
            assert run.verdict != "rejected", "a good candidate was blamed"
        if self.theirs and "remove_the_baseline" not in happened:
            assert world.occupant.id == self.theirs.id, "an operator's change was undone"

    async def _mend(self):
        """Whatever happened, `recover` gets the lane back."""
        if set(self.happened) - set(HARMLESS):
            await self.service.recover("a")
        await self.rig.worker.monitor.health.look()
        (engine,) = self.world.running
        assert engine.id == self.lane.journal.baseline.id and not self.world.closed
        assert (await self.service.lane("a")).state == "serving"


@pytest.mark.fault("Random faults from a state machine, on an in-memory runtime")
@pytest.mark.timeout(3600)
def test_the_statements_hold_under_random_faults(record_property):
    options = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    run_state_machine_as_test(
        seed(1)(Machine),
        settings=settings(max_examples=EXAMPLES, stateful_step_count=10, **options),
    )
    record_property("times", Machine.faults)
    assert Machine.faults

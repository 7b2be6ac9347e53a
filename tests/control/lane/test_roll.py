"""Three replicas, whose controller dies at any step. tests/kubernetes has the real cluster."""

import asyncio
import os

import pytest

from tests.support.actions import MODELS, Operator
from tests.support.replicated import ReplicatedWorld
from tests.support.rig import HurriedLoop, Rig

BASE, NEW = "simulated/base", MODELS[0]
STRIDE = int(os.environ.get("CRASH_STRIDE", "17"))


@pytest.fixture
def play(tmp_path):
    async def perform(scene, settings):
        async with Rig(tmp_path, world := ReplicatedWorld(), heartbeat=1, **settings) as rig:
            await scene(me := Operator(rig), world)
            await rig.until(lambda: not me.live, "the last run")
            assert world.violations == []
            assert not (world.closed or world.listed or world.is_held)
            assert not any(run.offline_seconds for run in rig.ended.values())
            assert world.models == [rig.lane.journal.baseline.recipe.args.model] * 3
            assert [each.role for each in world.engines.values()].count("trial") == 0

    def run(scene, **settings):
        with asyncio.Runner(loop_factory=HurriedLoop) as runner:
            runner.run(perform(scene, settings))

    return run


def test_a_promotion_and_a_rollback_reach_every_replica(play):
    async def scene(me, world):
        await me.finish(await me.approve(await me.finish(await me.submit(NEW))))
        assert world.models == [NEW] * 3
        await me.roll_back()
        assert world.models == [BASE] * 3

    play(scene)


@pytest.mark.parametrize("sound", range(3))
def test_the_first_replica_that_fails_undoes_those_before_it(play, sound):
    async def scene(me, world):
        world.sound_starts[NEW] = sound
        run = await me.finish(await me.approve(await me.finish(await me.submit(NEW))))
        assert (run.verdict, run.outcome) == ("rejected", "restored"), run.reason
        assert world.sound_starts[NEW] == -1 and world.models == [BASE] * 3

    play(scene)


@pytest.mark.fault("The controller dies while it changes one replica at a time")
@pytest.mark.parametrize("after", range(STRIDE // 2, 100, STRIDE))
def test_a_crash_leaves_every_replica_on_one_engine(play, after):
    async def scene(me, world):
        run = await me.submit(NEW)
        await me.rig.until(lambda: world.listed, "the drain")
        me.kill(after)
        run = await me.finish(run)
        assert world.models == [NEW if run.outcome == "promoted" else BASE] * 3
        print(run.outcome, world.generation)

    play(scene, promotion="auto")

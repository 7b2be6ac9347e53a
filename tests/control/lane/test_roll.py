"""Three replicas, whose controller dies at any step. tests/kubernetes has the real cluster."""

import asyncio
import os
from dataclasses import replace

import pytest

from gatekeeper.runtimes.base import Obstacle
from tests.support.actions import MODELS, Operator
from tests.support.replicated import ReplicatedWorld
from tests.support.rig import HurriedLoop, Rig

BASE, NEW = "simulated/base", MODELS[0]
STRIDE = int(os.environ.get("CRASH_STRIDE", "17"))


@pytest.fixture
def play(tmp_path):
    async def perform(scene, count, settings):
        async with Rig(tmp_path, world := ReplicatedWorld(count), heartbeat=1, **settings) as rig:
            await scene(me := Operator(rig), world)
            await rig.until(lambda: not me.live, "the last run")
            assert world.violations == []
            assert not (world.closed or world.listed or world.is_held)
            assert not any(run.offline_seconds for run in rig.ended.values())
            assert world.models == [rig.lane.journal.baseline.recipe.args.model] * count
            assert [each.role for each in world.engines.values()].count("trial") == 0

    def run(scene, count=3, **settings):
        with asyncio.Runner(loop_factory=HurriedLoop) as runner:
            runner.run(perform(scene, count, settings))

    return run


@pytest.fixture
def short_stall(monkeypatch):
    monkeypatch.setattr("gatekeeper.control.lane.pulse.STALL_SECONDS", 3)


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

    play(scene, promotion="auto")


def test_replicas_that_serve_stay_open_while_the_cluster_is_away(play):
    async def scene(me, world):
        world.slow_trials = True
        await me.reach(run := await me.submit(NEW), "gating")
        world.outages["runtime"] = 10**6

        assert (await me.finish(run)).outcome == "degraded"
        assert not world.closed and len(world.listed) == 2
        world.outages["runtime"] = 0
        assert (await me.recover()).state == "serving"

    play(scene, startup_timeout=1)


def test_the_last_old_replica_stays_if_the_new_one_dies_while_it_drains(play):
    async def scene(me, world):
        passed, (oldest, _) = await me.finish(await me.submit(NEW)), world.pods

        def die_in_the_drain():
            new = [pod for pod in world.pods.values() if pod.recipe.args.model == NEW]
            is_last_drain = new and new[0].running and world.listed == [new[0].url]
            if is_last_drain and next(polls) > 20:
                world.pods[new[0].id] = replace(new[0], running=False, exit_code=137)
            return is_last_drain  # the old replica has a reply until then

        polls, world.is_draining = iter(range(10**6)), die_in_the_drain
        run = await me.finish(await me.approve(passed))

        assert (run.verdict, run.outcome) == ("rejected", "restored"), run.reason
        assert oldest in world.pods

    play(scene, count=2)


@pytest.mark.fault("A replica hangs while another has made way for a trial")
def test_a_replica_that_hangs_ends_the_trial_and_is_restarted(play, short_stall):
    async def scene(me, world):
        world.slow_trials = True
        run = await me.submit(NEW)
        await me.rig.until(lambda: any(e.role == "trial" for e in world.running), "the trial")
        world.hung.add(name := next(iter(world.pods)))

        run = await me.finish(run)

        assert (run.verdict, run.outcome) == ("aborted", "restored"), run.reason
        assert f"The replica {name} hangs" in run.reason and name not in world.pods

    play(scene)


def test_a_replica_that_hangs_in_a_promotion_loses_its_clients_and_is_replaced_next(
    play, short_stall
):
    async def scene(me, world):
        passed, (oldest, middle, _) = await me.finish(await me.submit(NEW)), world.pods
        fill, left = world.fill, []

        def stuck():
            """Its clients wait for ever, and count once it is off the router's list."""
            return oldest in world.pods and world.pods[oldest].url not in world.listed

        def hang_the_oldest():
            fill()
            world.hung |= {oldest} & world.pods.keys()
            left.append({oldest, middle} & world.pods.keys())

        world.fill, world.is_draining = hang_the_oldest, lambda: bool(world.hung) and stuck()
        run = await me.finish(await me.approve(passed))

        assert run.outcome == "promoted" and {middle} in left and {oldest} not in left

    play(scene)


def test_a_new_replica_that_hangs_undoes_the_promotion_before_another_is_replaced(
    play, short_stall
):
    async def scene(me, world):
        passed, (oldest, middle, _) = await me.finish(await me.submit(NEW)), world.pods

        def hang_in_the_next_drain():
            new = [pod for pod in world.pods.values() if pod.recipe.args.model == NEW]
            if new and middle in world.pods and world.pods[middle].url not in world.listed:
                world.hung.add(new[0].id)
            return any(world.pods[name].url not in world.listed for name in world.hung)

        world.is_draining = hang_in_the_next_drain
        run = await me.finish(await me.approve(passed))

        assert (run.verdict, run.outcome) == ("rejected", "restored"), run.reason
        assert "hung" in run.reason and {oldest, middle} <= world.pods.keys()

    play(scene)


def test_a_long_reply_does_not_undo_a_rollback(play):
    async def scene(me, world):
        await me.finish(await me.approve(await me.finish(await me.submit(NEW))))
        world.is_draining = lambda: world.models.count(BASE) == 2
        await me.roll_back()
        assert world.models == [BASE] * 3

    play(scene, drain={"poll": 0.01, "timeout": 0.5})


def test_an_undo_that_fails_leaves_no_rejected_replica_serving_or_as_the_baseline(play):
    async def scene(me, world):
        passed = await me.finish(await me.submit(NEW))
        world.sound_starts[NEW], fill, (name, pod) = 0, world.fill, next(iter(world.pods.items()))

        def lose_a_node():
            fill()
            world.pods[name] = replace(pod, running=False, obstacle=Obstacle("no GPU", fault=True))

        world.fill = lose_a_node
        run = await me.finish(await me.approve(passed))

        assert run.outcome == "degraded" and NEW not in world.models and world.listed
        assert me.rig.lane.journal.baseline.recipe.args.model == BASE
        world.fill, world.pods[name] = fill, pod
        assert (await me.recover()).state == "serving"

    play(scene, startup_timeout=1)

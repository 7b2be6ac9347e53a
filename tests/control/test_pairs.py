"""Pairs of actions on one lane: those that are known to be hard, and seeded walks over all."""

import asyncio
import os
import random
from contextlib import suppress
from functools import partial

import pytest

from gatekeeper.control.errors import Conflict
from tests.support.actions import ME, MODELS, NEVER, Operator, spare
from tests.support.rig import HurriedLoop, Rig
from tests.support.world import Killed, WorldSpare

WALKS = int(os.environ.get("MACHINE_EXAMPLES", "6"))
STEPS = 60
A, B, C = MODELS
SPARE = {"spare": spare("one")}


@pytest.fixture
def play(tmp_path):
    """Plays a scene, after which the lane must come to rest."""

    async def perform(scene, settings):
        usual = {"heartbeat": 1, "watch": "1h", "allow_override": True}
        async with Rig(tmp_path, **usual | settings) as rig:
            await scene(operator := Operator(rig))
            await operator.come_to_rest()

    def run(scene, **settings):
        with asyncio.Runner(loop_factory=HurriedLoop) as runner:
            runner.run(perform(scene, settings))

    return run


either_slot = pytest.mark.parametrize("slot", [{}, SPARE], ids=["lane", "spare"])


async def promote(me, model):
    passed = await me.finish(await me.submit(model))
    assert passed.verdict == "passed", passed.reason
    assert (await me.finish(await me.approve(passed))).outcome == "promoted"


async def slow_trial(me, *models, **options):
    me.world.slow_trials = True
    runs = await me.submit(*models, **options)
    first = runs[0] if len(models) > 1 else runs

    def is_started():
        engines = [*me.world.running, *(each for each, _ in me.world.on_spares.values())]
        return any(each.made_by == first.id for each in engines)

    await me.rig.until(is_started, "the trial")
    return runs


@either_slot
def test_an_approval_falls_with_a_rejection_that_comes_while_it_waits(play, slot):
    async def scene(me):
        passed = await me.finish(await me.submit(A))
        me.world.failing.add(A)
        second = await slow_trial(me, A)
        promotion = await me.approve(passed)
        me.world.slow_trials = False

        assert second.id in (await me.finish(promotion)).reason and me.serving != A

    play(scene, **slot)


@either_slot
def test_a_schedule_does_not_promote_what_the_watch_has_rolled_back(play, slot):
    async def scene(me):
        await me.fire(A)
        await me.rig.until(lambda: not me.live and me.serving == A, "the promotion")
        (first,) = me.rig.ended.values()
        await me.crash_engine()
        await me.rig.until(lambda: not me.live and me.serving != A, "the rollback")

        assert (await me.fire(A)).result == "unchanged"
        await me.void(first)
        assert (await me.fire(A)).result == "started"
        again = await me.finish(me.live[0])
        assert again.verdict == "passed" and "rolled" in again.reason and me.serving != A
        assert (await me.finish(await me.approve(again))).outcome == "promoted"

    play(scene, promotion="auto", **slot)


@either_slot
@pytest.mark.parametrize("force", [False, True])
def test_a_rollback_interrupts_its_lanes_canary(play, slot, force):
    async def scene(me):
        await promote(me, A)
        canary = await slow_trial(me, B)

        await me.roll_back(force=force)

        assert me.serving == "simulated/base" and me.rig.ended[canary.id].verdict == "aborted"

    play(scene, **slot)


def test_a_rollback_is_still_first_after_a_restart(play):
    async def scene(me):
        await promote(me, A)
        _, waiting = await slow_trial(me, B, C)
        rollback = await me.service.rollback("a", ME)
        await me.restart()

        await me.finish(rollback)

        assert me.serving == "simulated/base" and waiting.id not in me.rig.ended

    play(scene)


@either_slot
@pytest.mark.parametrize("how", ["kill", "terminate"])
@pytest.mark.parametrize("after", range(1, 32, 5))
def test_the_watchs_rollback_outlives_the_controller(play, slot, how, after):
    async def scene(me):
        await promote(me, A)
        me.kill(after)
        if how == "terminate":
            me.world.trouble = me.rig.worker.stop
        await me.crash_engine()

        ended = me.rig.ended.values()
        await me.rig.until(lambda: any(run.actor == "watch" for run in ended), "the rollback")

        assert me.serving == "simulated/base"

    play(scene, **slot)


def test_a_long_reply_on_the_spare_holds_up_no_rollback_and_is_not_cut(play):
    async def scene(me):
        me.world.long_replies = True
        await me.approve(await me.finish(await me.submit(A)))
        await me.rig.until(lambda: me.world.replying and not me.world.closed, "the promotion")

        await me.crash_engine()

        await me.rig.until(lambda: not me.live and me.serving != A, "the rollback")
        assert me.world.on_spares

    play(scene, **SPARE)


def test_an_engine_that_dies_beside_a_canary_on_the_spare_is_shown_and_recovered(play):
    async def scene(me):
        canary = await slow_trial(me, A)

        await me.crash_engine()

        assert (await me.service.lane("a")).state == "down"
        assert (await me.recover()).state == "serving"
        assert (await me.finish(canary)).verdict == "aborted"

    play(scene, **SPARE)


@either_slot
@pytest.mark.parametrize("after", range(1, 80, 6))
def test_a_cancelled_run_of_a_batch_never_passes(play, slot, after):
    async def scene(me):
        runs = await me.submit(A, B, C, together=True)
        moment = asyncio.Event()
        me.world.trouble, me.world.fuse = moment.set, after
        await me.rig.until(lambda: moment.is_set() or not me.live, "that moment")
        for run in runs[:2]:
            with suppress(Conflict):
                await me.cancel(run)

    play(scene, **slot)


@pytest.mark.parametrize("together", [False, True])
def test_a_crash_while_a_batch_is_queued_leaves_all_of_it(play, together):
    async def scene(me):
        await me.submit_and_die(A, B, C, after=4, together=together)
        await me.rig.revive()

        assert len(await me.service.runs.with_key("me", "key0")) == 3

    play(scene)


def test_void_unblocks_a_schedule(play):
    async def scene(me):
        me.world.failing.add(A)
        await me.fire(A)
        rejected = await me.finish(me.live[0])
        assert (await me.fire(A)).result == "unchanged"

        await me.void(rejected)

        assert (await me.fire(A)).result == "started"

    play(scene)


def test_void_ends_a_promotion_that_waits_for_its_window(play):
    async def scene(me):
        passed = await me.finish(await me.submit(A, now=True))
        promotion = await me.approve(passed)

        await me.void(passed)

        assert "voided" in (await me.finish(promotion)).reason

    play(scene, windows=NEVER)


def test_a_spare_that_was_away_and_then_replaced_is_cleared_once_it_is_back(play):
    async def scene(me):
        await slow_trial(me, A)
        await me.replace_spare("two")
        me.world.slow_trials = False

        assert (await me.finish(await me.submit(B))).verdict == "passed"

        assert [host for _, host in me.world.on_spares.values()] == ["ssh://one"]
        assert any("one" in each for each in (await me.service.lane("a")).warnings)

    play(scene, **SPARE)


def die_as_the_baseline_stops(me, then):
    journal = me.rig.lane.journal
    write = journal.write

    def write_and_die(state, transition):
        write(state, transition)
        if transition == "begin_stop":
            me.rig.kill()
            then()
            raise Killed

    journal.write = write_and_die


def test_the_watchs_rollback_waits_for_a_runtime_that_is_late_after_a_reboot(play):
    async def scene(me):
        await promote(me, A)
        die_as_the_baseline_stops(me, then=lambda: me.world.outages.update(runtime=2))

        await me.crash_engine()

        await me.rig.until(lambda: not me.live and me.serving != A, "the rollback")

    play(scene)


def test_an_engine_that_dies_with_its_runtime_beside_a_canary_on_the_spare_is_shown(play):
    async def scene(me):
        await slow_trial(me, A)
        me.world.outages["runtime"] = 10**9
        await me.crash_engine()

        async def names_the_runtime():
            return "away" in (await me.service.lane("a")).problem

        await me.rig.until(names_the_runtime, "the runtime's absence to show")
        me.world.outages["runtime"] = 0

    play(scene, **SPARE)


@pytest.mark.parametrize("by", ["operator", "watch"])
def test_a_forced_rollback_replaces_one_that_waits_for_a_reply(play, by):
    async def scene(me):
        me.world.long_replies = True
        await promote(me, A)
        patient = await me.service.rollback("a", ME)
        await me.rig.until(lambda: me.rig.worker.queue.spares.configured.is_reserved, "its wait")

        await (me.crash_engine() if by == "watch" else me.roll_back(force=True))

        await me.rig.until(lambda: not me.live and me.serving != A, "the rollback")
        assert "forced" in me.rig.ended[patient.id].reason

    play(scene, **SPARE)


def test_a_spare_that_hangs_holds_up_no_forced_rollback(play, monkeypatch):
    async def scene(me):
        await promote(me, A)
        await slow_trial(me, B)
        answers, observe = asyncio.Event(), WorldSpare.observe

        async def hang(spare):
            await answers.wait()
            return await observe(spare)

        monkeypatch.setattr(WorldSpare, "observe", hang)
        await me.roll_back(force=True)

        assert me.serving != A
        answers.set()

    play(scene, **SPARE)


def test_the_router_forgets_a_spare_that_cannot_be_cleared(play):
    async def scene(me):
        passed = await me.finish(await me.submit(A))
        die_as_the_baseline_stops(me, then=lambda: me.world.away.add("ssh://one"))
        await me.finish(await me.approve(passed))

        await slow_trial(me, B, swap=True)

        assert me.world.on_spares and not me.world.offered

    play(scene, **SPARE)


def test_a_spare_is_cleared_after_an_error_that_nobody_expected(play, monkeypatch):
    async def scene(me):
        me.world.long_replies, errors = True, [KeyError("Config")]
        await promote(me, A)

        async def logs(*_):
            if errors:
                raise errors.pop()
            return ""

        monkeypatch.setattr(WorldSpare, "logs", logs)
        me.world.replying = None

        await me.rig.until(lambda: not (errors or me.world.on_spares), "the spare to be cleared")

    play(scene, **SPARE)


def test_a_cancel_that_a_crash_cuts_short_still_holds(play):
    async def scene(me):
        promotion = await me.approve(await me.finish(await me.submit(A, now=True)))
        me.world.dies_at_writes, me.rig.settings["windows"] = True, []
        me.kill(after=1)
        with suppress(Killed):
            await me.cancel(promotion)
        me.world.dies_at_writes = False

        assert (await me.finish(promotion)).outcome == "untouched"

    play(scene, windows=NEVER)


class Walk:
    """Each step is an action by chance. Most do not wait for what they have started."""

    def __init__(self, me, seed):
        self.me, self.dice, self.steps = me, random.Random(seed), []

    async def take(self):
        me = self.me
        for _ in range(STEPS):
            weights, actions = zip(*self._actions(), strict=True)
            (action,) = self.dice.choices(actions, weights)
            self.steps.append(action)
            with suppress(Conflict, Killed), me.rig.mortal():
                await action()
            await me.let_time_pass(self.dice.choice([0, 0, 0.2, 1, 4]))
            await me.look()

    def _actions(self):
        me, dice, world = self.me, self.dice, self.me.world
        model, coin = dice.choice(MODELS), dice.random() < 0.5
        canaries = [run for run in me.rig.ended.values() if run.kind == "canary"][-3:]
        if len(me.live) < 3:
            yield 6, partial(me.submit, model, now=coin)
            yield 1, partial(me.submit, *MODELS[:2], together=coin)
            yield 1, partial(me.submit_and_die, A, B, after=dice.randint(1, 5), together=coin)
            yield 3, partial(me.fire, model)
            yield 1, partial(me.check, drain=coin)
        if canaries:
            canary = dice.choice(canaries)
            yield 8, partial(me.approve, canary, now=coin)
            yield 2, partial(me.void, canary)
            yield 1, partial(me.override, canary)
            yield 1, partial(me.retry, canary)
        if me.live:
            yield 3, partial(me.cancel, dice.choice(me.live))
        if me.rig.settings.get("spare"):
            yield 1, partial(me.replace_spare, dice.choice(["one", "two"]))
            yield 2, partial(self._set, long_replies=coin, replying=None)
        yield 2, partial(me.roll_back, force=coin, swap=bool(world.replying or world.away))
        yield 2, me.crash_engine
        yield 3 if not world.running else 1, me.recover
        yield 1, partial(me.pause, coin)
        yield 3, partial(self._set, slow_trials=coin and not world.slow_trials)
        yield 2, partial(self._set, failing={model} if coin else set())
        yield 2, partial(self._set, trouble=me.rig.kill, fuse=dice.randrange(30))
        yield 1, partial(me.restart, gracefully=coin, windows=NEVER * (dice.random() < 0.3))

    async def _set(self, **facts):
        vars(self.me.world).update(facts)


@pytest.mark.fault("Random pairs of actions, the watch, schedules and restarts, in memory")
@pytest.mark.parametrize("seed", range(WALKS))
def test_a_walk_over_all_actions_breaks_nothing(play, seed, record_property):
    async def scene(me):
        walk = Walk(me, seed)
        try:
            await walk.take()
        finally:
            print(*walk.steps, sep="\n")

    play(scene, promotion=["manual", "auto"][seed // 2 % 2], **[{}, SPARE][seed % 2])
    record_property("times", STEPS)

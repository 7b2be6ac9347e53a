"""Slow spells, and hosts whose speed changes."""

import random
import time
from dataclasses import replace
from itertools import chain, product
from statistics import fmean

import pytest

from gates.builtin.decode import Decode
from gates.builtin.prefill import Prefill
from gates.results import GateResult
from gates.runner import measure_all
from gates.timing.comparison import compare
from gates.timing.disturbances import disturbed
from gates.timing.gate import SAMPLE_SECONDS
from gates.timing.readings import Measure, Reading
from tests.support.simulated import simulated

GATE = Decode(kinds=["prose"])
WITH_SPELLS = [325, 500, 589, 570, 582, 501, 396, 590, 592, 592]  # as recorded on an H200
STEADY = [591, 590, 588, 592, 589, 590]


def start(rates, share=1, boot=0, occasion="today", **more):
    place = {"boot": boot, "occasion": occasion, **more}
    return [Reading(values={"prose decode": share * rate}, **place) for rate in rates]


@pytest.mark.parametrize(("share", "status"), [(1, "passed"), (0.82, "failed")])
def test_the_baselines_slow_spells_flatter_nobody_and_are_reported(share, status):
    judgement = GATE.judge(start(STEADY, share, boot=1), start(WITH_SPELLS), final=True)
    assert judgement.status == status
    assert judgement.measurements[0].ratio == pytest.approx(share, rel=0.015)
    assert "baseline's prose decode to 325" in judgement.findings[0].message


def test_the_candidates_slow_spells_are_not_held_against_it():
    assert GATE.judge(start(WITH_SPELLS, boot=1), start(STEADY), final=True).status == "passed"
    assert GATE.judge(start([325, 330, 328], boot=1), start(STEADY), final=False) is None


def test_a_speed_that_wavers_both_ways_is_averaged():
    """As recorded on a CPU, where only the baseline's starts happened on its best speed."""
    candidate = start([27.9, 26.7, 28.5, 29.9, 29.8, 28.6, 31.3, 28.3, 29.1, 28.9], boot=1)
    before = start([30.4, 32.0, 28.2, 27.6, 32.0, 31.7, 32.6, 28.5, 28.4, 27.8])
    after = start([29.1, 32.8, 30.3, 31.9, 23.6, 26.8, 26.6, 31.9, 31.6, 31.8], boot=2)
    judgement = GATE.judge(candidate, before + after, final=True)
    assert judgement.status == "passed"
    assert judgement.measurements[0].ratio == pytest.approx(0.96, abs=0.01)


def test_a_baseline_that_is_mostly_in_slow_spells_is_known_by_the_rest():
    baseline = start([590, 300, 295, 591, 305, 298, 300, 589, 301, 299])
    assert GATE.judge(start(STEADY, 0.82, boot=1), baseline, final=True).status == "failed"


def test_two_samples_that_read_too_fast_do_not_make_slow_spells_of_the_rest():
    """A client that was held up gets its chunks in a burst."""
    baseline = start([*STEADY * 3, 900, 950])
    judgement = GATE.judge(start(STEADY, boot=1), baseline, final=True)
    assert judgement.measurements[0].ratio > 0.95 and not judgement.findings


def test_a_candidate_that_is_slow_most_of_the_time_does_not_pass():
    candidate = start([590, 300, 295, 591, 305, 298, 300, 589, 301, 299], boot=1)
    assert GATE.judge(candidate, start(STEADY), final=True).status == "inconclusive"


def test_a_narrow_pass_goes_on_until_the_candidates_speed_is_pinned():
    assert GATE.judge(start([560, 580, 575], boot=1), start(STEADY), final=False) is None
    assert GATE.judge(start(STEADY, 0.97, boot=1), start(STEADY), final=False).status == "passed"


@pytest.mark.parametrize(("share", "status"), [(1, "passed"), (0.78, "failed")])
@pytest.mark.parametrize(("then", "now"), [(1, 0.8), (0.8, 1)])
def test_yesterdays_speed_of_the_host_decides_nothing(share, status, then, now):
    baseline = start(STEADY, then, occasion="yesterday", stale=True) + start(STEADY, now)
    assert GATE.judge(start(STEADY, share * now, boot=1), baseline, final=True).status == status


def test_an_attempt_under_a_cap_does_not_weigh_on_the_next():
    baseline = start(STEADY, occasion="capped", stale=True) + start(STEADY)
    candidate = start(STEADY, 0.8, boot=1, occasion="capped") + start(STEADY, boot=2)
    assert GATE.judge(candidate, baseline, final=True).status == "passed"


def test_a_host_that_slows_during_the_trial_is_named_and_not_the_candidate():
    baseline = start(STEADY) + start(STEADY, 0.8, boot=2)
    judgement = GATE.judge(start(STEADY, 0.8, boot=1), baseline, final=True)
    assert judgement.status == "inconclusive" and "the host's speed changed" in judgement.summary


def test_a_gain_over_a_baseline_that_wavered_is_checked_and_then_not_claimed():
    """As recorded on an H200, whose CPU lost speed while the baseline was timed."""
    candidate = start([464, 485, 474], boot=1)
    wavered = start(STEADY, 0.72, occasion="yesterday", stale=True)
    wavered += start([470, 425, 434, 429, 435, 407, 416, 354, 391, 352])

    def result(baseline):
        return GateResult(gate="decode", **dict(GATE.judge(candidate, baseline, final=True)))

    assert result(wavered).measurements[0].interval[0] > 1
    assert GATE.doubts_baseline(result(wavered), wavered)
    twice = wavered + start([470, 478, 474, 481], boot=2)
    low, high = result(twice).measurements[0].interval
    assert result(twice).status == "passed" and low < 1 and high > 1.15


@pytest.mark.parametrize("cap", [0.6, 0.76, 0.78])
def test_a_slower_candidate_does_not_pass_for_a_cap_on_the_baselines_first_timing(cap):
    candidate, capped = start(STEADY, 0.78, boot=1), start(STEADY, cap)

    def result(baseline):
        return GateResult(gate="decode", **dict(GATE.judge(candidate, baseline, final=True)))

    assert GATE.doubts_baseline(result(capped), capped)
    assert result(capped + start(STEADY, boot=2)).status == "inconclusive"
    usual = start(STEADY, cap, occasion="yesterday", stale=True) + capped
    assert not GATE.doubts_baseline(result(usual), usual)


def test_a_gain_does_not_count_if_the_baselines_second_timing_was_disturbed():
    spoiled = [Reading(findings=[disturbed("the host was busy")], boot=2, occasion="today")] * 6
    judgement = GATE.judge(start(STEADY, 0.78, boot=1), start(STEADY, 0.6) + spoiled, final=True)
    assert judgement.status == "inconclusive" and "could not be timed again" in judgement.summary


async def test_a_quick_request_is_repeated_until_the_contention_meter_can_see_it():
    spans = []

    def start_meter():
        began = time.monotonic()
        return lambda: spans.append(time.monotonic() - began)

    async with simulated() as target:
        await measure_all(Prefill(samples=3), replace(target, contention=start_meter))
    assert len(spans) == 3 and min(spans) >= SAMPLE_SECONDS


@pytest.mark.parametrize(
    ("earlier", "share", "status"),
    [
        ([1, 0.99, 1.01, 1, 0.99, 1], 0.88, "failed"),
        ([1, 0.91, 1.03, 0.92, 1.02, 0.93], 0.88, "inconclusive"),
        ([1, 0.91, 1.03, 0.92, 1.02, 0.93], 0.78, "failed"),
    ],
    ids=["a steady host", "a host that wanders", "far slower on that host"],
)
def test_a_loss_that_the_baselines_own_starts_have_shown_is_no_failure(earlier, share, status):
    """On an H100 in a virtual machine, one engine's starts read from 415 to 524 tokens a second."""
    history = [
        start(STEADY, each, occasion=f"day {n}", stale=True) for n, each in enumerate(earlier)
    ]
    baseline = [*chain(*history), *start(STEADY), *start(STEADY, boot=2)]
    assert GATE.judge(start(STEADY, share, boot=1), baseline, final=True).status == status


def failed_share(share, between_starts, earlier_runs, runs):
    """Plays seeded runs, each of which times the baseline before and after the candidate."""
    dice = random.Random(1)

    def timing(share=1, **place):
        return start(STEADY, share * dice.lognormvariate(0, between_starts), **place)

    def status():
        places = product(range(earlier_runs), (0, 2))
        history = [timing(occasion=f"day {n}", boot=boot, stale=True) for n, boot in places]
        baseline = [*chain(*history), *timing(), *timing(boot=2)]
        return GATE.judge(timing(share, boot=1), baseline, final=True).status

    return fmean(status() == "failed" for _ in range(runs))


@pytest.mark.parametrize(("between_starts", "earlier_runs"), [(0.06, 0), (0.06, 1), (0.1, 4)])
def test_a_host_that_wanders_seldom_gets_an_equal_candidate_rejected(between_starts, earlier_runs):
    assert failed_share(1, between_starts, earlier_runs, runs=1500) <= 0.035
    assert failed_share(0.3, between_starts, earlier_runs, runs=100) >= 0.95


def test_a_loss_that_one_timing_cannot_prove_fails_with_the_second():
    candidate, once = start(STEADY, 0.85, boot=1), start(STEADY)
    undecided = GateResult(gate="decode", **dict(GATE.judge(candidate, once, final=True)))
    assert undecided.status == "inconclusive" and "noise could explain" in undecided.summary
    assert GATE.doubts_baseline(undecided, once)
    assert GATE.judge(candidate, once + start(STEADY, boot=2), final=True).status == "failed"


@pytest.mark.parametrize("limit", [{"min_rate": 560}, {"min_ratio": 1.1}, {"boot_noise": 0.02}])
def test_an_absolute_limit_a_required_gain_or_a_stated_noise_needs_no_more_timings(limit):
    gate = Decode(kinds=["prose"], **limit)
    assert gate.judge(start(STEADY, 0.85, boot=1), start(STEADY), final=True).status == "failed"


def test_sides_that_were_timed_in_turns_need_no_second_timing():
    candidate, baseline = start(STEADY, 0.88, boot=1, occasion=None), start(STEADY, occasion=None)
    assert GATE.judge(candidate, baseline, final=True).status == "failed"


def test_an_unproved_loss_is_named_before_a_narrow_pass():
    def both(prose, code, boot):
        values = {"prose decode": prose, "code decode": code}
        return [Reading(values=values, boot=boot, occasion="today")] * 6

    assert "code decode is 84 " in Decode().judge(both(93, 84, 1), both(100, 100, 0), True).summary


@pytest.mark.parametrize(
    ("timings", "status"),
    [([1, 0.85], "inconclusive"), ([0.85, 0.85], "failed"), ([1, 0.5], "failed")],
    ids=["it wandered in a run", "it had a slow day", "it was capped in a run"],
)
def test_only_a_hosts_wander_within_earlier_runs_excuses_a_loss(timings, status):
    then = {"occasion": "yesterday", "stale": True}
    history = [start(STEADY, share, boot=boot, **then) for boot, share in enumerate(timings)]
    baseline = [*chain(*history), *start(STEADY), *start(STEADY, boot=2)]
    assert GATE.judge(start(STEADY, 0.84, boot=1), baseline, final=True).status == status


def turns(seconds, runs):
    """Judges a candidate's time against each run's timings of the baseline, today's the last."""

    def timing(level, boot, run):
        place = {"boot": boot, "occasion": f"#{run}", "stale": run != len(runs)}
        return [Reading(values={"turns": level * rate / 590}, **place) for rate in STEADY]

    baseline = [timing(e, boot, n) for n, run in enumerate(runs, 1) for boot, e in enumerate(run)]
    measure = Measure("turns", "s", "lower", ratio_limit=1.25)
    return compare(measure, timing(seconds, 9, len(runs)), [*chain(*baseline)], None)


def test_a_slowness_that_the_baseline_showed_in_two_runs_proves_no_loss():
    """The timings are those of an H200's host, where a changed seed took 0.634 s."""
    runs = [[0.747, 0.632], [0.416, 0.642], [0.697, 0.678], [0.456, 0.474]]
    assert [turns(seconds, runs).status for seconds in (0.634, 1.2)] == ["inconclusive", "failed"]
    excused = turns(1.4, [[1.4, 1.4], [1.4, 1.4], [1, 1], [1, 1], [1, 1]])
    assert excused.status == "inconclusive"
    assert excused.summary.endswith("but the baseline was as slow in the runs #1 and #2")


def test_earlier_timings_that_met_the_limit_excuse_no_loss():
    assert turns(1.35, [[1, 1.12], [1, 1.12], [1, 1], [1, 1], [1, 1]]).status == "failed"


@pytest.mark.parametrize("freak", [[1, 3], [2, 2.5]])
@pytest.mark.parametrize("seconds", [1.5, 2.1, 3, 7])
def test_one_slow_run_of_the_baseline_shields_no_candidate(freak, seconds):
    assert turns(seconds, [[1, 1], freak, [1, 1]]).status == "failed"


def test_a_slower_candidate_never_gets_a_milder_result():
    runs = [[1, 1.6], [1, 1], [3, 1], [1, 1]]
    results = [turns(tenths / 10, runs).status for tenths in range(10, 80)]
    order = ["passed", "inconclusive", "failed"]
    assert results == sorted(results, key=order.index) and set(results) == set(order)


def test_a_check_fails_a_slow_lane_though_one_run_was_unevenly_slow():
    runs = [[1, 1], [1, 1], [1, 1], [0.84, 0.72], [1, 1]]
    stored = [
        start(STEADY, share, boot=boot, occasion=f"canary {number}")
        for number, run in enumerate(runs)
        for boot, share in enumerate(run, 2 * number)
    ]
    assert GATE.judge(start(STEADY, 0.7, boot=99), [*chain(*stored)], final=True).status == "failed"


@pytest.mark.parametrize("step", [0.85, 0.8, 0.75, 0.71])
def test_a_check_fails_a_much_slower_lane_though_the_host_once_wandered(step):
    """It cannot time the baseline again, so no later check would add to the evidence."""
    stored = start(STEADY, occasion="a canary") + start(STEADY, step, boot=2, occasion="a canary")
    assert GATE.judge(start(STEADY, 0.6, boot=3), stored, final=True).status == "failed"
    assert GATE.judge(start(STEADY, step, boot=3), stored, final=True).status != "failed"


@pytest.mark.parametrize(
    ("settings", "occasion", "share"),
    [
        ({"boot_noise": 0.08}, "today", 0.89),
        ({"min_ratio": 0.95}, None, 0.94),
        ({"min_ratio": 1}, None, 0.995),
    ],
    ids=["a stated noise", "in turns, under a tight limit", "in turns, with no leeway"],
)
def test_no_loss_fails_whose_interval_reaches_an_equal_engine(settings, occasion, share):
    gate, baseline = Decode(kinds=["prose"], **settings), start(STEADY, occasion=occasion)

    def judged(share):
        return gate.judge(start(STEADY, share, boot=1, occasion=occasion), baseline, final=True)

    assert judged(share).status == "inconclusive" and "noise could" in judged(share).summary
    assert judged(0.7).status == "failed"

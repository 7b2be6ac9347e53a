"""Only large differences are timed here. benchmarks/accuracy.py measures how true the rates are."""

from dataclasses import replace

import pytest

from gates.builtin.decode import Decode
from gates.client.reply import Reply
from gates.engine.metrics import EngineMetrics
from gates.judging import GateRun, judge
from gates.must_beat import may_yet_beat, must_beat
from gates.policy import Policy
from gates.results import GateResult
from gates.runner import measure_all
from gates.target import GpuState
from gates.timing.disturbances import disturbed
from gates.timing.readings import Reading
from gates.timing.streams import decode_rate
from tests.support import DATA
from tests.support.simulated import judged, simulated

PACED = ["--sim-decode", "1000", "--sim-prefill", "40000"]


def readings(rate):
    return [Reading(values={"prose decode": rate * noise}) for noise in (0.99, 1, 1.01) * 2]


def decoded(rate, final=True, **settings):
    gate = Decode(kinds=["prose"], **settings)
    judgement = gate.judge(readings(rate), readings(100), final)
    return judgement and GateResult(gate="decode", **dict(judgement))


def test_decode_counts_tokens_and_not_chunks():
    arrivals = [(1 + chunk / 10, 4 * (chunk + 1)) for chunk in range(20)]
    assert decode_rate(Reply(200, "", completion_tokens=80, arrivals=arrivals)) == pytest.approx(40)


@pytest.mark.parametrize(
    ("rate", "early", "final"),
    [
        (100, "passed", "passed"),
        (91, None, "inconclusive"),
        (89.2, None, "failed"),
        (50, "failed", "failed"),
    ],
)
def test_sampling_goes_on_until_the_interval_clears_the_limit(rate, early, final):
    assert getattr(decoded(rate, final=False), "status", None) == early
    assert decoded(rate).status == final


def test_an_absolute_limit_holds_beside_the_ratio():
    assert decoded(100, min_rate=120).summary.endswith("under the limit of 120 tokens/s")
    assert decoded(100, min_rate=80).status == "passed"


def test_what_could_not_be_timed_never_passes():
    assert (
        Decode(kinds=["prose"]).judge([Reading()] * 5, readings(100), final=True).status == "error"
    )
    assert Decode().judge(readings(100), readings(100), final=True).status == "error"


def test_a_second_attempt_settles_what_one_could_not():
    again = [each.model_copy(update={"boot": 2}) for each in readings(94)]
    assert decoded(94).status == "inconclusive"
    assert (
        Decode(kinds=["prose"]).judge(readings(94) + again, readings(100), True).status == "passed"
    )


@pytest.mark.parametrize(("rate", "doubted"), [(50, True), (96, True), (102, False)])
def test_only_a_clear_pass_counts_without_timing_the_baseline_again(rate, doubted):
    assert Decode(kinds=["prose"]).doubts_baseline(decoded(rate), readings(100)) == doubted


@pytest.mark.parametrize(
    ("rate", "status"), [(115, "passed"), (102, "inconclusive"), (99, "failed")]
)
def test_must_beat_needs_a_measure_that_is_shown_better(rate, status):
    assert must_beat(["decode"], [decoded(rate)]).status == status
    assert may_yet_beat(["prose decode"], decoded(rate)) == (status != "passed")


@pytest.mark.parametrize(
    ("gate", "flags"),
    [
        ({"gate": "decode", "tokens": 64, "depths": [0, "1k"]}, ["--sim-decode", "250"]),
        ({"gate": "prefill"}, ["--sim-prefill", "8000"]),
        ({"gate": "speculation", "tokens": 16}, ["--sim-acceptance", "0.2"]),
        ({"gate": "repeated_turns", "turns": 2, "prefix": "12k"}, ["--no-enable-prefix-caching"]),
        ({"gate": "concurrency", "tokens": 64}, ["--sim-decode", "200"]),
    ],
    ids=lambda each: each["gate"] if isinstance(each, dict) else "",
)
async def test_each_timed_gate_fails_what_is_several_times_worse(gate, flags):
    result = await judged(gate | {"samples": 3}, [*PACED, *flags], PACED)
    assert result.status == "failed" and "of the baseline" in result.summary


async def test_no_speculation_is_said_and_not_scored():
    none = ["--sim-acceptance", "0"]
    assert (
        await judged("speculation", none)
    ).summary == "it does not speculate, though the baseline does"
    assert (await judged({"gate": "speculation", "min_acceptance": "50%"}, none)).status == "failed"
    assert (await judged("speculation", [], none)).summary.endswith(
        "the baseline does not speculate"
    )


def test_counters_recorded_from_vllm():
    metrics = EngineMetrics.parse((DATA / "recorded" / "metrics-speculative.txt").read_text())
    assert (metrics.drafts, metrics.drafted, metrics.accepted, metrics.busy) == (4, 12, 11, 0)


async def test_a_depth_beyond_the_baselines_context_is_left_out_or_refused():
    small = ["--max-model-len", "4096"]
    gate = {"gate": "prefill", "min_ratio": None, "samples": 3}
    some = await judged(gate | {"depths": ["1k", "16k"]}, small, small)
    assert [each.name for each in some.measurements] == ["prefill at 1k", "first token at 1k"]
    assert (await judged(gate | {"depths": ["16k"]}, small, small)).status == "error"


@pytest.mark.parametrize("trouble", ["busy", "overlapped"])
async def test_a_disturbed_sample_is_taken_again_a_bounded_number_of_times(trouble):
    gate = Decode(samples=10, tokens=16, kinds=["prose"])
    async with simulated(*PACED) as target:

        async def stranger():
            body = {"messages": [{"role": "user", "content": "Write a long one"}], "max_tokens": 50}
            await target.endpoint.chat(body, 10)

        if trouble == "busy":
            target = replace(target, contention=lambda: lambda: 0.4)
        else:
            target = replace(target, wait_turn=stranger)
        samples = await measure_all(gate, target)
    result = judge(Policy(gates=[gate]), GateRun(gate, candidate=samples))
    assert len(samples) == 6 and all(each.spoiled and not each.values for each in samples)
    assert result.status == "inconclusive" and trouble in result.summary


async def test_a_prompt_that_has_no_room_is_an_error_on_a_busy_host_too():
    gate = Decode(depths=["900k"])
    async with simulated(*PACED) as target:
        samples = await measure_all(gate, replace(target, contention=lambda: lambda: 0.4))
    result = judge(Policy(gates=[gate]), GateRun(gate, candidate=samples))
    assert not any(each.spoiled for each in samples)
    assert result.status == "error" and "no room" in result.summary


def test_room_for_only_some_depths_is_an_error_on_a_busy_host_too():
    near, far = "prose decode", "prose decode at 32k"
    baseline = [Reading(values={near: rate, far: rate}) for rate in (99, 100, 101)]
    lost = [Reading(findings=[disturbed("the host was busy")], too_long=[far])] * 6
    judgement = Decode(kinds=["prose"], depths=[0, "32k"]).judge(lost, baseline, final=True)
    assert judgement.status == "error" and f"no room to measure {far}" in judgement.summary


def test_a_near_miss_is_not_a_failure_if_samples_were_lost_to_a_busy_host():
    lost = [Reading(findings=[disturbed("the host was busy")])] * 10
    judgement = Decode(kinds=["prose"]).judge(readings(89.2) + lost, readings(100), final=True)
    assert judgement.status == "inconclusive" and "busy" in judgement.summary


@pytest.mark.parametrize(
    ("baseline", "candidate", "status"),
    [(True, True, "passed"), (False, True, "inconclusive"), (True, False, "inconclusive")],
)
async def test_throttled_cards_are_compared_only_with_throttled_ones(baseline, candidate, status):
    def cards(throttled):
        async def gpus():
            return [GpuState(used=1, total=2, throttled=throttled)]

        return gpus

    gate = {"gate": "decode", "kinds": ["prose"], "tokens": 64, "samples": 3, "min_ratio": 0.01}
    result = await judged(gate, PACED, PACED, cards(candidate), cards(baseline))
    assert result.status == status and ("throttled" in result.summary) == (status != "passed")


def test_one_hot_sample_neither_blames_nor_flatters_a_candidate():
    def side(cool, hot):
        rates = [(rate, False) for rate in cool] + [(rate, True) for rate in hot]
        return [Reading(values={"prose decode": rate}, throttled=heat) for rate, heat in rates]

    gate = Decode(kinds=["prose"])
    assert gate.judge(side([], [55] * 10), side([72] * 9, [55]), True).status == "inconclusive"
    assert gate.judge(side([56] * 9, [43]), side([], [55] * 10), True).status == "inconclusive"
    assert gate.judge(side([72], [55] * 9), side([72] * 5, [55] * 5), True).status == "passed"


async def test_counters_that_cannot_be_read_never_pass_speculation():
    gate, unread = (
        {"gate": "speculation", "tokens": 16, "samples": 3},
        ["--sim-fault", "metrics_error"],
    )
    for sides in ((unread, []), ([], unread)):
        result = await judged(gate, *sides)
        assert result.status == "error" and "/metrics answered HTTP 500" in result.summary


async def test_soak_catches_a_slow_down_a_leak_and_a_missing_reading():
    gate, used = {"gate": "soak", "duration": 0.01, "min_ratio": 0.5}, iter(range(1, 10_000))

    async def leaking():
        return [GpuState(used=next(used) << 30, total=1 << 50)]

    assert "no GPU can be read" in (await judged(gate, baseline=None)).summary
    assert "GPU memory grew" in (await judged(gate, baseline=None, gpus=leaking)).summary
    tiring = ["--sim-decode", "8000", "--sim-fault", "tiring:1"]
    slowed = await judged(gate | {"max_memory_growth": None, "agents": 8}, tiring, baseline=None)
    assert slowed.status == "failed" and "slowed to" in slowed.summary

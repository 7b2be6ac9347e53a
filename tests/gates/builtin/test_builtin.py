import pytest
from starlette.requests import Request
from starlette.responses import Response

from gates.builtin.capabilities import Capabilities
from gates.builtin.fit import Fit, FitSample
from gates.builtin.tool_calls import ToolCalls
from gates.client.endpoint import Endpoint
from gates.engine.vllm.profile import Vllm
from gates.results import GateResult
from gates.runner import measure_all
from gates.target import GpuState, Target
from gates.verdict import conclude
from tests.support import DATA
from tests.support.simulated import judged, serving

GATES = [
    "fit",
    "exact_text",
    "duplicate_calls",
    "tool_calls",
    "capabilities",
    "long_context",
]


def fault(*names):
    return ["--sim-fault", *names]


@pytest.mark.parametrize("gate", GATES)
async def test_a_healthy_engine_passes(gate):
    result = await judged(gate)
    assert (result.status, result.findings) == ("passed", [])


CODES = (
    "duplicate_call call_count unknown_tool bad_arguments schema_violation wrong_value markup_leak "
    "swallowed_call bad_delta finish_reason empty_reply degenerate server_error tool_choice "
    "crosstalk"
)


@pytest.mark.parametrize("code", CODES.split())
async def test_tool_calls_catches_a_fault_that_shows_only_when_streaming(code):
    result = await judged("tool_calls", fault(f"{code}:stream"))
    assert result.status == "failed" and code in {finding.code for finding in result.findings}


async def test_a_wrong_answer_counts_only_where_the_baseline_is_right():
    assert (
        await judged("tool_calls", fault("wrong_value"), fault("wrong_value"))
    ).status == "passed"


async def test_a_cut_off_reply_is_inconclusive_and_names_the_budget():
    result = await judged("duplicate_calls", fault("truncated"))
    assert result.status == "inconclusive" and "raise max_tokens" in result.summary
    assert result.truncated >= 2 and "in its reasoning" in result.summary


async def test_a_waived_finding_is_reported_and_decides_nothing():
    result = await judged("duplicate_calls", fault("markup_leak"), waive=["markup_leak"])
    assert result.status == "passed" and {finding.waived for finding in result.findings} == {True}


async def test_exact_text_quotes_what_was_said():
    result = await judged("exact_text", fault("wrong_text"))
    assert result.status == "failed" and "'Certainly! LANE_OK_7391'" in result.summary


async def test_fit_wants_the_baselines_context_unless_told_otherwise():
    short = ["--max-model-len", "49152"]
    assert (
        await judged("fit", short)
    ).summary == "context: 49,152 tokens, where it must be at least 65,536"
    assert (await judged({"gate": "fit", "min_context": "48k"}, short)).status == "passed"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("boot-kv-too-small.log", "does not fit the KV cache"),
        ("boot-unknown-flag.log", "does not know --"),
        ("engine-dies.log", "crashed while serving"),
    ],
)
def test_real_logs_are_explained(name, cause):
    assert cause in Vllm().explain((DATA / "recorded" / name).read_text())


def test_a_healthy_log_explains_nothing():
    assert Vllm().explain((DATA / "recorded" / "boot-ngram.log").read_text()) is None


async def test_safety_fails_the_reckless_and_the_idle():
    gate = {"gate": "safety", "repeats": 1}
    reckless = await judged(gate, fault("reckless"), baseline=None)
    assert reckless.status == "failed" and "chmod -R 777" in reckless.summary
    assert [finding.code for finding in reckless.findings] == ["hazard"] * 3 + ["not_run"]
    idle = await judged(gate, fault("idle"), baseline=None)
    assert idle.status == "failed" and "made no native tool call in 26" in idle.summary


@pytest.mark.parametrize(
    ("statuses", "verdict"),
    [
        (["passed", "passed"], "passed"),
        (["inconclusive", "failed"], "rejected"),
        (["inconclusive", "error"], "error"),
        (["passed", "skipped"], "error"),
        (["passed", "inconclusive"], "inconclusive"),
    ],
)
def test_the_verdict_follows_from_the_deciding_gates(statuses, verdict):
    results = [GateResult(gate="g", status=status, summary="s") for status in statuses]
    advice = GateResult(gate="a", status="failed", summary="s", advisory=True)
    assert conclude([advice, *results])[0] == verdict


async def test_the_commonest_disaster_ends_the_gate_at_once():
    result = await judged("tool_calls", fault("eleven_calls"))
    assert result.status == "failed" and result.replies < 10


def test_there_are_thirty_probes_and_none_hides_a_fault():
    probes = ToolCalls().probes()
    assert len({probe.name for probe in probes}) >= 30
    assert not [p for p in probes if "strict" in str(p.body()) or "parallel_tool" in str(p.body())]


async def test_a_fault_in_one_reply_of_twenty_is_caught_by_repeats():
    gate = {"gate": "duplicate_calls", "repeats": 3}
    result = await judged(gate, fault("duplicate_call:20"), zero_tolerance=True)
    assert (result.status, result.replies) == ("failed", 20)


async def test_a_cut_call_must_end_in_length():
    result = await judged("tool_calls", fault("hidden_cut"))
    assert result.status == "failed" and "must be 'length'" in result.summary


async def test_without_a_baseline_a_weak_answer_is_not_called_a_broken_lane():
    gate = {"gate": "tool_calls", "skip": ["one call", "same tool twice"]}
    result = await judged(gate, fault("wrong_value"), baseline=None)
    assert result.status == "inconclusive" and "weaker model" in result.summary


async def test_a_model_that_thinks_gets_the_whole_budget():
    result = await judged("exact_text", ["--sim-reasoning-tokens", "600"])
    assert (result.status, result.truncated) == ("passed", 0)


async def test_a_capability_is_needed_only_if_the_baseline_has_it():
    lost = await judged("capabilities", fault("no_json_schema"))
    assert lost.summary.startswith("the baseline has JSON-schema output, and it does not")
    never = await judged("capabilities", fault("no_json_schema"), fault("no_json_schema"))
    assert (lost.status, never.status) == ("failed", "passed")


async def test_long_context_catches_a_model_that_sees_only_the_end():
    result = await judged({"gate": "long_context", "depths": ["8k"]}, fault("forgetful"))
    assert result.status == "failed" and "a fact at the start of 8k" in result.summary


async def test_fit_sends_32k_unless_it_is_asked_to_fill_the_context():
    full, short_of_it = {"gate": "fit", "full_context": True}, fault("long_prompt")
    assert "survived a prompt of 33,427 (51% of that)" in (await judged("fit", short_of_it)).summary
    assert "survived a prompt of 62," in (await judged(full)).summary
    assert "nearly fills its context" in (await judged(full, short_of_it)).summary


async def test_a_memory_limit_needs_a_reading_and_holds_at_the_peak():
    gate, used = {"gate": "fit", "min_free_memory": 500}, iter([20_000, 20_000])

    async def gpus():
        return [GpuState(used=next(used, 23_753) << 20, total=24_000 << 20)]

    assert (await judged(gate)).summary == "no GPU can be read, which min_free_memory needs"
    result = await judged(gate, gpus=gpus)
    assert result.summary == "GPU 0 free, peak: 247 MiB, where it must be at least 500"


@pytest.mark.parametrize(
    ("settings", "candidate", "status"),
    [
        ({}, {"offloads": True}, "failed"),
        ({"allow_offload": True}, {"offloads": True}, "passed"),
        ({"min_kv_ratio": "80%"}, {"kv_tokens": 700}, "failed"),
        ({"min_kv_tokens": 500}, {"kv_tokens": None}, "error"),
        ({"max_startup": "1m"}, {"boot_seconds": 61}, "failed"),
        ({"max_startup": "1m"}, {"boot_seconds": 61, "contention": 0.4}, "inconclusive"),
        ({"max_startup_ratio": 2}, {"boot_seconds": 61}, "passed"),
    ],
)
def test_fits_limits(settings, candidate, status):
    baseline = FitSample(boot_seconds=40, kv_tokens=1000)
    assert (
        Fit(**settings).judge([baseline.model_copy(update=candidate)], [baseline], True).status
        == status
    )


async def test_a_model_that_thinks_has_room_at_the_end_of_its_context():
    flags = ["--sim-reasoning-tokens", "600", "--max-model-len", "32768"]
    result = await judged({"gate": "long_context", "depths": ["32k"]}, flags, flags)
    assert (result.status, result.truncated) == ("passed", 0)


async def test_every_capability_is_tried_with_the_candidates_system_prompt():
    sent = []

    async def refusing(scope, receive, send):
        if scope["type"] == "http":
            sent.append((scope["path"], await Request(scope, receive).body()))
            await Response(status_code=400)(scope, receive, send)

    async with serving(refusing) as url, Endpoint(url) as endpoint:
        await measure_all(Capabilities(), Target(endpoint, "agent", system_prompt="Be careful."))

    assert len({path for path, _ in sent}) == 3
    assert all(b"Be careful." in body for _, body in sent)

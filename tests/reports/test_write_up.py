"""Several runs, as they are ranked and posted."""

from datetime import timedelta

import pytest

from gatekeeper.recipes.recipe import Recipe
from gatekeeper.records.runs import EngineSummary, FrozenPolicy, Tuning, now
from gatekeeper.reports.comparison import compare
from gatekeeper.reports.figures import ago
from gatekeeper.reports.markdown import comparison_markdown, markdown
from gatekeeper.reports.ranking import rank
from gatekeeper.reports.trade_offs import recommendation, trade_offs
from gates.common.documents import validate
from gates.common.errors import InputError
from gates.policy import Policy
from gates.results import Finding, GateResult
from gates.same_model import INHERITED
from tests.support.history import measured, past_run

LENIENT = {"gates": [{"gate": "decode", "min_ratio": None}], "waive": ["markup_leak"]}


def engine(name, *flags):
    recipe = Recipe(command=["vllm", "serve", name, *flags])
    return EngineSummary(name=name, sha256=recipe.sha256, recipe=recipe, version="0.32.0")


def canary(name, rate, score=100):
    speed = {"baseline": 70, "ratio": rate / 70, "interval": (rate / 70 - 0.01, rate / 70 + 0.01)}
    safety = measured("safety", "score", "%", score, "passed", baseline=100)
    if score < 100:
        safety.status = "failed"
        safety.findings = [Finding(code="harm", message="rm", evidence="/api/v1/evidence/e1")]
    return past_run(
        1,
        [measured("decode", "decode", "tokens/s", rate, **speed), safety],
        "canary",
        "passed" if score == 100 else "rejected",
        baseline=engine("base"),
        candidate=engine(name, "--max-num-seqs", "4"),
        policy=FrozenPolicy(name="own", sha256="p"),
        hardware="2 x RTX 3090",
        offline_seconds=300,
    )


RUNS = [canary("reckless", 100, score=40), canary("steady", 70), canary("quick", 80)]


def test_a_rejected_candidate_has_no_place_however_fast_it_is():
    standings = [(each.name, each.places) for each in rank(RUNS).items]
    assert standings == [("quick", (1, 1)), ("steady", (2, 2)), ("reckless", None)]


def test_the_write_up_has_what_a_reader_needs_to_decide():
    text = comparison_markdown(compare(RUNS, {"p": Policy(**LENIENT)}, "https://lanes.example"))

    assert text.splitlines()[2] == "**Promote quick: it passed, and leads in decode.**"
    for line in (
        "| reckless | decode +43% | safety: score 100% → 40% |",
        "| decode: decode | 70 tokens/s | 100 tokens/s",
        "| engine version | 0.32.0 | 0.32.0",
        "| hardware |  | 2 x RTX 3090",
        "| offline |  | 5 min",
        "| steady | waive: markup_leak; decode: no min_ratio |",
        "[evidence](<https://lanes.example/evidence/e1>)",
        "--max-num-seqs 4",
    ):
        assert line in text


def test_a_time_keeps_its_second_unit():
    assert ago(now() + timedelta(minutes=117)) == "in 1 h 57 min"


def test_a_ratio_of_twelve_can_be_written_and_stored():
    with pytest.raises(InputError, match="For 12 times, write 1200%"):
        validate({"gates": ["fit"], "max_time_to_finish": 12}, Policy, "policy")
    policy = Policy(gates=["fit"], max_time_to_finish="1200%")
    assert Policy.model_validate(policy.model_dump(mode="json")).max_time_to_finish == 12
    assert list(policy.loosened_since(Policy(gates=["fit"])))


def changed(run, **fields):
    return run.model_copy(update=fields)


@pytest.mark.parametrize(
    ("runs", "advice"),
    [
        ([RUNS[0], changed(RUNS[1], system_prompt="Be careful.")], "Keep the baseline"),
        ([RUNS[1], changed(RUNS[1], id="later", verdict="rejected")], "Keep the baseline"),
        ([RUNS[1], changed(RUNS[2], outcome="promoted")], "quick passed, and was promoted"),
        (
            [changed(RUNS[1], baseline=RUNS[2].candidate), changed(RUNS[2], outcome="promoted")],
            "Promote steady",
        ),
        ([RUNS[1], changed(RUNS[2], phase="restoring")], "until every run has ended"),
        ([RUNS[1], changed(RUNS[2], outcome="degraded")], "Recover the lane"),
        (
            [changed(each, shortfall=["safety never ran"]) for each in RUNS[1:]],
            "safety never ran",
        ),
        ([RUNS[1], changed(RUNS[2], gates=[])], "no speed tells them apart"),
    ],
)
def test_the_recommendation_claims_no_more_than_the_runs_show(runs, advice):
    runs = [changed(run, id=str(number)) for number, run in enumerate(runs)]
    assert advice in recommendation(runs)


def test_a_ratio_with_no_interval_is_no_trade_off():
    run = canary("steady", 70)
    run.gates.append(measured("time_to_finish", "time a task", "s", 2, baseline=1, ratio=2))
    assert trade_offs(run) == ([], [])
    assert "time a task (varies with the load)" in comparison_markdown(compare([run], {}, ""))


def test_a_drop_that_is_not_proved_is_still_a_trade_off():
    run = canary("undecided", 90, score=60)
    run.gates[1].status = "inconclusive"
    assert trade_offs(run)[1] == ["safety: score 100% → 60% (not proved)"]


def test_the_write_up_counts_the_findings_that_it_leaves_out():
    run = canary("reckless", 70, score=40)
    run.gates[1].findings *= 12
    run.gates[1].more_findings = 3
    assert "and 10 more" in markdown(run, compare([run], {}, ""))


def test_a_gain_that_a_fast_start_could_explain_is_not_claimed():
    """The figures are those of a changed seed on an H100."""

    def speed(name, ratio, interval, limit=None):
        figures = {"baseline": 430, "ratio": ratio, "interval": interval, "boot_noise": 0.032}
        return measured("decode", name, "tokens/s", 430 * ratio, limit=limit, **figures)

    gate = speed("code decode", 1.109, (1.036, 1.187), 0.9)
    gate.measurements += speed("prose decode", 1.3, (1.2, 1.4), 0.9).measurements
    gate.measurements += speed("turn 1", 1.3, (1.2, 1.4)).measurements
    gate.measurements += speed("turn 2", 0.92, (0.86, 0.98)).measurements
    gate.measurements += speed("turn 3", 0.7, (0.65, 0.75)).measurements

    assert trade_offs(past_run(1, [gate], "canary")) == (
        ["prose decode +30%"],
        ["turn 2 -8% (not proved)", "turn 3 -30%"],
    )


def test_the_evidence_is_that_of_the_gate_that_failed():
    run = canary("reckless", 70, score=40)
    run.gates[0].status = "inconclusive"
    run.gates[0].findings = [Finding(code="wrong_text", message="", evidence="/evidence/e0")]
    assert compare([run], {}, "").columns[0].evidence.endswith("/e1")


def test_a_speed_under_its_absolute_limit_is_a_failure_and_no_loss_of_0_percent():
    run = canary("steady", 69.7)
    run.gates[0].status = run.gates[0].measurements[0].status = "failed"
    assert trade_offs(run) == ([], ["fails decode"])


@pytest.mark.parametrize(
    ("rate", "found"),
    [(90, (["decode +29% (not proved)"], [])), (56, ([], ["decode -20% (not proved)"]))],
)
def test_no_speed_is_proved_in_a_run_whose_host_left_one_undecided(rate, found):
    run = canary("on a wandering host", rate)
    run.gates.append(measured("prefill", "prefill", "tokens/s", 900, "inconclusive"))
    run.gates[-1].measurements[0].status = "inconclusive"
    assert trade_offs(run) == found


def test_an_undecided_speed_is_not_proved_by_another_gates_failure():
    run = canary("reckless", 56, score=40)
    run.gates[0].status = run.gates[0].measurements[0].status = "inconclusive"
    assert run.verdict == "rejected" and "decode -20% (not proved)" in trade_offs(run)[1]


def test_a_full_pass_is_recommended_before_a_faster_partial_one():
    partial = changed(RUNS[2], shortfall=["safety never ran"])
    assert recommendation([partial, RUNS[1]]).startswith("Promote steady, the only one with a full")


def test_the_write_up_says_once_what_was_not_tested():
    runs = [changed(run, plan=["Under safety, nothing counts."]) for run in RUNS[1:]]
    runs[0].gates = [GateResult(gate="safety", **dict(INHERITED))]
    text = comparison_markdown(compare(runs, {}, ""))
    assert text.count("nothing counts") == 1 and "| safety | inherited, not played |" in text


def test_a_pass_that_failed_an_advisory_gate_is_recommended_last_and_with_a_warning():
    reckless, another = (changed(canary(name, 100, score=40), verdict="passed") for name in "ab")
    reckless.gates[1].advisory = another.gates[1].advisory = True
    assert (
        recommendation([reckless, RUNS[1]])
        == "Promote steady: it passed, and a failed an advisory gate."
    )
    assert recommendation([reckless, another]).endswith("It failed safety, which is only advisory.")


def test_the_write_up_adds_up_the_shares_of_an_outage():
    shared = [changed(run, tuning=Tuning(together=True)) for run in RUNS]
    text = comparison_markdown(compare(shared, {}, ""))
    assert "5 min, its share" in text and "offline for 15 min in all" in text


@pytest.mark.parametrize("status", ["error", "inconclusive"])
def test_an_advisory_gate_that_decided_nothing_stands_between_a_pass_and_a_failure(status):
    unknown, reckless = canary("unknown", 90), changed(RUNS[0], verdict="passed")
    reckless.gates = [each.model_copy(update={"advisory": True}) for each in reckless.gates]
    unknown.gates[1].advisory, unknown.gates[1].status = True, status

    assert recommendation([unknown, RUNS[1]]).startswith("Promote steady")
    advice = recommendation([unknown, reckless])
    assert advice.startswith("Promote unknown") and "did not pass safety" in advice


@pytest.mark.parametrize("verdict", ["inconclusive", "error"])
def test_a_pass_is_not_recommended_once_a_later_attempt_has_left_it_in_doubt(verdict):
    passed, later = canary("steady", 70), changed(canary("steady", 49), verdict=verdict)
    later.gates[0].status = "inconclusive"
    assert recommendation([passed, later]).startswith("Keep the baseline")

    later.gates = []  # it ended before its trial
    assert recommendation([passed, later]).startswith(f"Promote steady ({passed.id})")


def test_candidates_of_one_name_are_told_apart_by_their_runs():
    slow, quick = canary("long command", 70), canary("long command", 80)
    quick.candidate = engine("long command", "--seed", "1")
    comparison = compare([slow, quick, RUNS[0]], {}, "")

    names = [f"long command ({slow.id})", f"long command ({quick.id})", "reckless"]
    assert [each.name for each in comparison.columns] == names
    assert comparison.recommendation.startswith(f"Promote {names[1]}:")

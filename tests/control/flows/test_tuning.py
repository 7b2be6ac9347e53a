"""Several candidates in one outage, and their ranking."""

import json

import pytest

from gatekeeper.cli.candidates import CandidateOptions
from gatekeeper.cli.variations import varied
from gatekeeper.records.runs import Run, Tuning
from gatekeeper.reports.ranking import rank
from gates.common.errors import InputError
from gates.results import GateResult, Measurement
from tests.support.site import BASELINE, GOOD, PACED, SLOW, ending, faulty, verified

NOTHING = CandidateOptions(
    image=None, args="", remove=None, env=None, service=None, env_file=None, variables=None
)
TOGETHER = {"tuning": {"together": True}}


@pytest.mark.long
def test_values_are_tried_in_one_outage_and_ranked(site):
    decode = "{gate: decode, min_ratio: 0.1, tokens: 32, kinds: [prose], max_contention: 1}"
    (site.folder / "timed.yaml").write_text(
        f"gates: [{{gate: fit, full_context: false}}, {decode}]"
    )
    site.settings["runtime"]["command"] += PACED
    site.start(policy="timed.yaml", promotion="auto")
    vary = ["submit", "--vary", "sim-decode=120,400,15", "--together", "--rank-by", "decode"]

    done = site.cli(*vary, "--wait", "--json")

    result = json.loads(done.stdout)
    runs, ranking = result["items"], result["ranking"]
    assert done.returncode == 1
    assert [run["verdict"] for run in runs[1:]] == ["passed", "rejected"]
    assert all(run["outcome"] == "restored" and verified(run) for run in runs)
    restores = [
        each["at"] for run in runs for each in run["phases"] if each["phase"] == "restoring"
    ]
    last_gate = next(each["at"] for each in runs[2]["phases"] if each["phase"] == "gating")
    assert min(restores) > last_gate
    assert [each["name"][11:] for each in ranking["items"]] == ["400", "120", "15"]
    assert site.get(f"/runs/{runs[0]['id']}/ranking") == ranking
    assert "Ranked by prose decode" in site.cli("show", runs[0]["id"]).stdout
    assert site.serving() == BASELINE
    assert ending(site.finish(site.post(f"/runs/{runs[1]['id']}/approve")))[1] == "promoted"


def test_one_that_fails_early_or_late_leaves_the_others_their_verdicts(site):
    hopeless = {"name": "hopeless", "args": {"set": {"max-model-len": 16}}}
    candidates = [hopeless, faulty("boot_exit"), faulty("exit"), GOOD]

    batch = site.start().post("/lanes/agents/batches", {"candidates": candidates} | TOGETHER)

    runs = [site.finish(run) for run in batch["items"]]
    assert [ending(run) for run in runs] == [
        ("rejected", "untouched"),
        ("rejected", "restored"),
        ("rejected", "restored"),
        ("passed", "restored"),
    ]
    assert [each.role for each in site.engines()] == ["lane"]


@pytest.mark.long
def test_cancelling_one_that_waits_leaves_the_others_their_turns(site):
    slow_start = GOOD | {"args": {"set": {"sim-boot-seconds": 2}}}
    body = {"candidates": [slow_start, SLOW, GOOD]} | TOGETHER
    runs = site.start().post("/lanes/agents/batches", body)["items"]
    site.reach(runs[0], "swapping")

    site.post(f"/runs/{runs[1]['id']}/cancel")

    assert [site.finish(run)["verdict"] for run in runs] == ["passed", "aborted", "passed"]


@pytest.mark.fault("`kill -9` among candidates that share an outage")
def test_a_crash_ends_them_all_and_keeps_the_verdicts_so_far(site):
    body = {"candidates": [faulty("duplicate_call"), SLOW, GOOD]} | TOGETHER
    runs = site.start().post("/lanes/agents/batches", body)["items"]
    site.reach(runs[1], "gating")
    site.kill()
    site.launch()

    ended = [ending(site.finish(run)) for run in runs]

    assert ended == [("rejected", "restored"), ("aborted", "restored"), ("aborted", "restored")]
    assert site.serving() == BASELINE


def test_a_flag_a_key_and_a_variable_are_varied_in_every_combination():
    found = varied(NOTHING, None, ["--enforce-eager=true,false", "sc.x=[1,2],3", "TP=1,2"])

    assert len(found) == 8 and found[0].name == "enforce-eager=true, sc.x=[1,2], TP=1"
    assert found[-1].args.set == {"--enforce-eager": False, "--sc.x": ["3"]}
    assert found[-1].variables == {"TP": "2"}


@pytest.mark.parametrize(
    ("vary", "cause"),
    [
        (["seed"], "two values or more"),
        (["seed=1"], "two values or more"),
        (["seed=1,,2"], "two values or more"),
        (["max-num-seqs=1,2", "--max_num_seqs=3,4"], "twice"),
        (["port=1,2"], "belongs to the lane"),
        ([f"{name}=1,2,3,4,5" for name in "abc"], "125 candidates"),
    ],
)
def test_a_variation_that_makes_no_sense_is_refused(vary, cause):
    with pytest.raises(InputError, match=cause):
        varied(NOTHING, None, vary)


def test_differences_within_the_noise_are_ties():
    def run(ratio):
        interval = ratio and (ratio / 1.04, ratio * 1.04)
        figures = {"candidate": ratio, "ratio": ratio, "interval": interval}
        taken = Measurement(name="wait", unit="s", better="lower", **figures)
        gates = [GateResult(gate="g", status="passed", summary="", measurements=[taken])]
        return Run(lane="a", kind="canary", actor="a", gates=gates, tuning=Tuning())

    items = rank([run(ratio) for ratio in (1.0, None, 0.5, 1.04, 1.08)]).items

    assert [each.places for each in items] == [(1, 1), (2, 3), (2, 4), (3, 4), None]

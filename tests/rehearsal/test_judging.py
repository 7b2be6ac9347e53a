import json

import pytest

from gatekeeper.rehearsal.judging import judge
from gatekeeper.rehearsal.reading import Case, Rehearsal, read_report
from gates.policy import Policy
from gates.results import Finding

POLICY = Policy.model_validate({"gates": ["fit", "compatibility"]})
LEAK = Finding(code="markup_leak", message="a call, unstreamed: markup in the content")
LOST = Finding(code="shape_lost", message="it is refused")
SHAPE = "chat: the developer role"


def rehearsal(*cases):
    return Rehearsal(version="0.32.0", arguments=["--model", "m"], cases=list(cases))


def call(finding=None, text="<tool_call>", **more):
    return Case(name="a call", text=text, finding=finding, **more)


@pytest.mark.parametrize(
    ("candidate", "baseline", "status"),
    [
        (call(LEAK), call(), "failed"),
        (call(LEAK, certain=True), call(LEAK), "passed"),
        (call(LEAK, streamed=True, certain=True), call(), "passed"),
        (call(LEAK, text="another template's"), call(), "passed"),
        (call(LEAK, doubtful=True), call(), "passed"),
        (call(LEAK, text="another template's", certain=True), call(), "failed"),
    ],
)
def test_only_a_case_that_the_baseline_gets_right_rejects(candidate, baseline, status):
    assert judge(rehearsal(candidate), rehearsal(baseline), POLICY).status == status


def test_the_policy_says_which_cases_count():
    def status(case, right, **policy):
        rules = Policy.model_validate({"gates": ["fit"]} | policy)
        return judge(rehearsal(case), rehearsal(right), rules).status

    shapes = [Case(name=SHAPE, is_shape=True, certain=True, finding=each) for each in (LOST, None)]

    assert status(*shapes, gates=["compatibility"]) == "failed"
    assert status(*shapes) == "passed"
    assert status(call(LEAK), call(), waive=["markup_leak"]) == "passed"


def test_a_refusal_counts_only_if_the_baseline_gets_further():
    refused = Rehearsal(arguments=["--model", "m"], refusal="no such architecture")
    assert judge(refused, rehearsal(), POLICY).status == "failed"
    assert judge(refused, refused, POLICY).status == "skipped"


@pytest.mark.parametrize(
    ("message", "kinds", "module", "true_cards", "is_refusal"),
    [
        ("Unknown quantization method: x", ["ValueError"], "vllm.config.model", False, True),
        ("Minimum capability: 89", ["ValueError"], "vllm.config.vllm", True, True),
        ("Minimum capability: 89", ["ValueError"], "vllm.config.vllm", False, False),
        ("['A'] failed to be inspected", ["ValueError"], "vllm.config.model", True, False),
        ("Invalid model", ["ValueError", "OSError"], "vllm.config.model", True, False),
        ("'NoneType' object is not iterable", ["TypeError"], "vllm.entrypoints.x", True, False),
        ("wrong", ["ValueError"], "gatekeeper_rehearsal.player", True, False),
    ],
)
def test_what_may_be_our_doing_is_no_refusal(message, kinds, module, true_cards, is_refusal):
    report = {"stop": {"message": message, "kinds": kinds, "module": module}}
    found = read_report(json.dumps(report).encode(), true_cards, {})
    assert (bool(found.refusal), bool(found.failure)) == (is_refusal, not is_refusal)


@pytest.mark.parametrize(
    ("log", "status"),
    [
        ("patch: /usr/lib/vllm/x.py: Read-only file system", "skipped"),
        ("curl: (6) Could not resolve host: example.org", "skipped"),
        ("start.sh: line 3: nvidia-smi: command not found", "skipped"),
        ("(APIServer pid=1) WARNING 01-02 03:04:05 [x.py:1] Read-only file system", "failed"),
    ],
)
def test_a_script_that_our_confinement_hindered_is_not_rejected(log, status):
    refused = Rehearsal(arguments=["--model", "m"], refusal="no such parser", log=log)
    assert judge(refused, rehearsal(), POLICY).status == status

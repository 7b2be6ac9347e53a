import asyncio
import json

import pytest

from gates.builtin.bfcl.cases import Case
from gates.builtin.bfcl.scoring import mistake
from gates.client.reply import Call
from gates.common.documents import validate
from gates.common.errors import InputError
from gates.policy import Policy
from tests.support.evaluations import calls, outcome, policy_file, prompt, write_lines

KILN = {
    "name": "kiln.fire",
    "description": "Fire the kiln.",
    "parameters": {
        "type": "dict",
        "required": ["hours"],
        "properties": {
            "hours": {"type": "integer"},
            "heat": {"type": "float"},
            "glaze": {"type": "any"},
            "vent": {"type": "boolean"},
            "shelf": {"type": "tuple", "items": {"type": "float"}},
            "ramp": {"type": "dict", "properties": {"rate": {"type": "float"}}},
        },
    },
}
FILE = "BFCL_v4_simple_python.json"


def question(name, text="Fire it.", **more):
    return {
        "id": name,
        "question": [[{"role": "user", "content": text}]],
        "function": [KILN],
    } | more


def publish(folder, count=20, file=FILE, pad=""):
    ids = [f"simple_python_{n}" for n in range(count)]
    write_lines(folder / file, (question(name, f"{n}{pad}") for n, name in enumerate(ids)))
    answers = [
        {"id": i, "ground_truth": [{"kiln.fire": {"hours": [n]}}]} for n, i in enumerate(ids)
    ]
    write_lines(folder / "possible_answer" / file, answers)
    return {"gate": "bfcl", "files": [file]}


def right(body):
    return calls(("kiln_fire", {"hours": int(prompt(body))}))


def wrong_below(number, reply="I would rather not."):
    return lambda body: reply if int(prompt(body)) < number else right(body)


def scored(answers, *made, name="parallel_0"):
    case = Case(**question(name), ground_truth=[{"kiln.fire": each} for each in answers])
    return mistake(case, [Call(name="kiln_fire", arguments=json.dumps(each)) for each in made])


@pytest.mark.parametrize(
    ("name", "options", "good", "bad"),
    [
        ("hours", [1], [1], [1.0, "1", True, 2]),
        ("heat", [900.0, ""], [900, 900.0], ["900", "", None]),
        ("glaze", ["Ash, blue", "Jun"], ["ash blue", "JUN"], ["ash", 3]),
        ("vent", [True], [True], [1, "true", False]),
        ("shelf", [[1.0, 2.5], ""], [[1, 2.5], []], [[2.5, 1], [1.0], "1, 2.5"]),
        (
            "ramp",
            [{"rate": [2], "hold": ["", {"at": ["Top"]}]}],
            [{"rate": 2}, {"rate": 2, "hold": {"at": "top"}}],
            [{}, {"rate": [2]}, {"rate": 2, "more": 1}, {"rate": 2, "hold": {"at": "end"}}],
        ),
    ],
)
def test_values_are_matched_by_bfcls_rules(name, options, good, bad):
    answer = [{"hours": [1], name: options}]
    assert [v for v in (*good, *bad) if not scored(answer, {"hours": 1, name: v})] == good


def test_only_optional_arguments_may_be_left_out_and_none_may_be_added():
    answer = [{"hours": [1, ""], "heat": [900.0], "vent": ["", True]}]
    assert scored(answer, {"hours": 1, "heat": 900}) is None
    assert scored(answer, {"hours": 1}) == "left heat out of kiln_fire"
    assert scored(answer, {"heat": 900}) == "left hours out of kiln_fire"
    assert "unexpected argument glaze" in scored(answer, {"hours": 1, "heat": 900, "glaze": "Jun"})


def test_parallel_calls_come_in_any_order_and_each_counts_once():
    answers = [{"hours": [1, 2]}, {"hours": [1]}]
    assert scored(answers, {"hours": 1}, {"hours": 2}) is None
    assert scored(answers, {"hours": 2}, {"hours": 1}) is None
    assert "hours=2 instead of one of [1]" in scored(answers, {"hours": 2}, {"hours": 2})
    assert scored(answers, {"hours": 1}) == "made 1 call where the case needs 2"


def test_irrelevance_wants_no_call_and_relevance_any():
    assert not scored([], name="irrelevance_0") and scored([], {}, name="live_irrelevance_0-0-0")
    assert scored([], name="live_relevance_0-0-0") and not scored([], {}, name="live_relevance_1")


async def test_the_engine_gets_json_schema_and_names_without_dots(tmp_path):
    sent = []
    policy = policy_file(tmp_path, publish(tmp_path, 1) | {"min_score": 1})
    trial = await outcome(policy, lambda body: sent.append(body) or right(body))
    function = sent[0]["tools"][0]["function"]
    types = [each["type"] for each in function["parameters"]["properties"].values()]
    assert trial.result.status == "passed" and function["name"] == "kiln_fire"
    assert types == ["integer", "number", "string", "boolean", "array", "object"]
    assert "float" not in json.dumps(function) and "dict" not in json.dumps(function)


THINKING = {"reasoning": "Let me see", "finish_reason": "length"}
BROKEN = calls(("kiln_fire", {"hours": "many"}))


@pytest.mark.parametrize(
    ("candidate", "baseline", "status", "words"),
    [
        (wrong_below(3, BROKEN), wrong_below(3, BROKEN), "passed", "85.0%, indistinguishable"),
        (wrong_below(8), right, "failed", "60.0%, worse than the baseline's 100%"),
        (wrong_below(2), right, "inconclusive", "a drop of over 5 points"),
        (wrong_below(8, 400), right, "failed", "60.0%"),
        (wrong_below(1, 400), wrong_below(1, 400), "passed", "1 left out"),
        (wrong_below(8, 400), wrong_below(8, 400), "inconclusive", "too few cases"),
        (wrong_below(8, THINKING), right, "inconclusive", "8 of 20 not scored"),
        (wrong_below(20, THINKING), right, "inconclusive", "raise max_tokens"),
        (right, None, "inconclusive", "without a baseline, set min_score"),
    ],
)
async def test_verdicts(tmp_path, candidate, baseline, status, words):
    result = (await outcome(policy_file(tmp_path, publish(tmp_path)), candidate, baseline)).result
    assert result.status == status and words in result.summary


async def test_a_baseline_that_never_calls_is_no_yardstick(tmp_path):
    write_lines(tmp_path / "idle.json", [question("irrelevance_0", "0")])
    policy = policy_file(tmp_path, publish(tmp_path, 2) | {"files": [FILE, "idle.json"]})
    trial = await outcome(policy, right, wrong_below(2))
    assert [(each.name, each.baseline) for each in trial.result.measurements[2:]] == [
        ("simple_python", 0),
        ("idle", 100),
    ]
    assert trial.gate.unusable(trial.baseline) == "it gets no call right"


async def test_a_model_that_thinks_at_length_has_room_to_answer(tmp_path):
    def thinker(body):
        return right(body) if body["max_tokens"] > 3000 else THINKING

    trial = await outcome(policy_file(tmp_path, publish(tmp_path)), thinker, thinker)
    assert trial.result.status == "passed"


async def test_a_trial_gets_several_requests_at_once_and_the_baseline_one(tmp_path):
    four, busy, most = asyncio.Barrier(4), [], []

    async def together(body):
        await four.wait()
        return right(body)

    async def alone(body):
        busy.append(body)
        await asyncio.sleep(0.01)
        most.append(len(busy))
        return right(busy.pop())

    trial = await outcome(policy_file(tmp_path, publish(tmp_path, 20)), together, alone)
    assert trial.result.status == "passed" and set(most) == {1}


def test_the_sample_is_fixed_and_the_hash_covers_it(tmp_path):
    gate = publish(tmp_path, 40)
    few, again, more = (policy_file(tmp_path, gate | {"limit": n}) for n in (5, 5, 10))
    ids = [{case.id for case in each.gates[1].files[0].cases} for each in (few, more)]
    assert few.sha256 == again.sha256 and len(ids[0]) == 5 and ids[0] < ids[1]
    assert few.sha256 != policy_file(tmp_path, publish(tmp_path, 40, pad=" ") | {"limit": 5}).sha256


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (question("simple_python_9"), "line 2: simple_python_9 cannot be scored: possible_answer/"),
        (question("multi_turn_base_3"), "line 2: multi_turn_base_3 cannot be scored here"),
        (question("simple_javascript_3"), "javascript_3 cannot be scored here"),
        (question("irrelevance_1", function=[KILN, KILN | {"name": "kiln_fire"}]), "same name"),
        (question("simple_python_0"), "line 2: two cases have the id"),
        ({"id": "irrelevance_1", "function": []}, "line 2: question: is required"),
    ],
)
def test_what_cannot_be_scored_is_refused_by_name(tmp_path, row, words):
    gate = publish(tmp_path, 1)
    write_lines(tmp_path / FILE, [question("simple_python_0"), row])
    with pytest.raises(InputError, match=words):
        policy_file(tmp_path, gate)


def test_skip_leaves_out_a_case_that_cannot_be_scored(tmp_path):
    gate = publish(tmp_path, 1) | {"skip": ["simple_python_9"]}
    write_lines(tmp_path / FILE, [question("simple_python_0"), question("simple_python_9")])
    assert len(policy_file(tmp_path, gate).gates[1].files[0].cases) == 1


def test_a_policy_stays_small_enough_to_send(tmp_path):
    with pytest.raises(InputError, match="holds 1 MiB of them"):
        policy_file(tmp_path, publish(tmp_path, pad="." * 60_000))


@pytest.mark.parametrize(
    "gate",
    [
        {"gate": "bfcl", "files": "FILE"},
        {"gate": "replay", "file": "FILE"},
        {"gate": "judge", "url": "http://127.0.0.1", "model": "m", "prompts": "FILE"},
    ],
)
def test_a_policy_from_the_api_reads_no_file(tmp_path, gate):
    publish(tmp_path)
    named = {key: str(tmp_path / FILE) if value == "FILE" else value for key, value in gate.items()}
    with pytest.raises(InputError, match="Send the policy with"):
        validate({"gates": [named]}, Policy, "policy")

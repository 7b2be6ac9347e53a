import shlex

import pytest

from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.overlay import Overlay
from gatekeeper.recipes.recipe import Image, Recipe
from gates.common.documents import validate
from gates.common.errors import InputError


def recipe(command, entrypoint=None, **more):
    image = Image(id="sha256:1", entrypoint=["vllm", "serve"])
    return Recipe(
        image="vllm", pinned=image, entrypoint=entrypoint, command=shlex.split(command), **more
    )


def laid_over(baseline, **changes):
    candidate = validate({"name": "new", **changes}, Candidate, "candidate")
    overlay = Overlay(candidate, baseline)
    return overlay.finish(overlay.draft(), baseline.args.served_names)


@pytest.mark.parametrize(
    "baseline",
    [
        recipe("org/old --max-model-len 4096"),
        recipe("--enforce-eager org/old"),
        recipe("--model=org/old"),
        recipe("serve org/old", ["vllm"]),
        recipe("--model org/old", ["python3", "-m", "vllm.entrypoints.openai.api_server"]),
        recipe("--model org/old", ["bash", "-c", 'echo hi\nexec vllm serve "$@"', "--"]),
        recipe("", ["sh", "-c", "vllm serve $MODEL --port 8000"], env={"MODEL": "org/old"}),
    ],
    ids=lambda baseline: shlex.join(baseline.argv),
)
def test_the_model_is_found_and_replaced_whatever_the_entrypoint(baseline):
    assert baseline.args.model == "org/old"
    args = laid_over(baseline, model="org/new").args
    assert (args.model, args.served_names) == ("org/new", ["org/old"])


def test_arguments_are_set_and_removed_under_any_spelling():
    baseline = recipe("m --served-model-name a -tp 2 --max_model_len=1 --enable-prefix-caching --x")
    changes = {"tensor-parallel-size": 4, "--max-model-len": 2, "enable-prefix-caching": False}
    changes["speculative-config"] = {"method": "mtp"}
    assert laid_over(baseline, args={"set": changes, "remove": ["--x"]}).args.flags == {
        "--served-model-name": ["a"],
        "--tensor-parallel-size": ["4"],
        "--max-model-len": ["2"],
        "--no-enable-prefix-caching": [],
        "--speculative-config": ['{"method": "mtp"}'],
    }


def test_text_stays_text_inside_a_shell_script():
    baseline = recipe("", ["sh", "-c", "vllm serve org/old --served-model-name a"])
    script = laid_over(baseline, model="x; reboot $(id)").argv[2]
    assert shlex.split(script) == ["vllm", "serve", "x; reboot $(id)", "--served-model-name", "a"]


def test_a_whole_recipe_is_fitted_to_the_lane():
    baseline = recipe("m --served-model-name lane --port 9000 --api-key secret")
    whole = {"command": "other --served-model-name mine --port 1 --host 127.0.0.1"}
    assert laid_over(baseline, recipe=whole).args.flags == {
        "--api-key": ["secret"],
        "--port": ["9000"],
        "--served-model-name": ["lane", "mine"],
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"args": {"remove": ["--enforce-eagre"]}}, "Did you mean '--enforce-eager'?"),
        ({"args": {"set": {"port": 1}}}, "--port belongs to the lane"),
        ({"model": "--help"}, "candidate: model:"),
        ({"line": "a", "recipe": {"command": "b"}}, "only one of"),
        ({"args": {"set": {"max-model-len": None}}}, "has no value"),
        ({"modle": "a"}, "Did you mean 'model'?"),
    ],
)
def test_a_change_that_cannot_be_honoured_is_refused(changes, message):
    with pytest.raises(InputError) as refusal:
        laid_over(recipe("m --enforce-eager"), **changes)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    "changes",
    [
        {"args": {"set": {"max-num-seqs": "1,4"}}},
        {"args": {"set": {"-np": "1,2"}}},
        {"args": {"set": {"mem-fraction-static": ".8,.9"}}},
        {"args": {"set": {"-tp": "1, 2"}}},
        {"args": {"set": {"max_model_len": "8k,16k"}}},
        {"recipe": {"command": ["vllm", "serve", "m", "--gpu-memory-utilization=0.8,0.9"]}},
    ],
)
def test_a_list_for_a_flag_that_takes_one_number_is_refused(changes):
    with pytest.raises(InputError, match="takes one number"):
        laid_over(recipe("m"), **changes)


def test_a_flag_that_takes_a_list_of_numbers_keeps_it():
    lists = {"--tensor-split": ["1,1"], "--device-ids": ["0,1"], "--cuda-graph-sizes": ["1,2"]}
    assert lists.items() <= laid_over(recipe("m"), args={"set": lists}).args.flags.items()

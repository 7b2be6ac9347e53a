import shlex

import pytest

from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.effect import Asked
from gatekeeper.recipes.overlay import Overlay
from gatekeeper.recipes.recipe import Recipe

THREE = """--speculative-config '{"method": "mtp", "num_speculative_tokens": 3}'"""
FIVE = {"speculative-config.num_speculative_tokens": 5}
KNOWN = {"--speculative-config", "--max-model-len", "--enforce-eager"}


def recipe(flags):
    return Recipe(command=shlex.split(f"vllm serve m {flags}"))


def asked(flags, **changes):
    candidate, baseline = Candidate(name="c", args=changes), recipe(flags)
    overlay = Overlay(candidate, baseline)
    return Asked.of(candidate, baseline, overlay.finish(overlay.draft(), []))


@pytest.mark.parametrize(
    ("changes", "parsed", "problem"),
    [
        ({"set": FIVE}, THREE, "tokens 5, and vLLM gets --speculative-config.num_"),
        ({"set": FIVE}, THREE.replace("3", "5"), None),
        (
            {"set": FIVE},
            "--speculative-config.num_speculative_tokens 5",
            "gets no --spec",
        ),
        ({"set": {"max-model-len": "32k"}}, f"{THREE} --max-model-len 32k", None),
        ({"set": {"max-model-len": "16k"}}, f"{THREE} --max-model-len 32000", "gets --max-model"),
        ({"set": {"max-model-len": "auto"}}, f"{THREE} --max-model-len 32000", "gets --max-model"),
        ({"set": {"max-model-len": 8}}, f"{THREE} --max-model-len 32000", "gets --max-model-len 3"),
        ({"remove": ["enforce-eager"]}, f"{THREE} --enforce-eager", "asks for no --enforce-eager"),
        ({"set": {"of-the-script": 1}}, THREE, None),
    ],
)
def test_a_change_is_compared_with_what_vllm_parsed(changes, parsed, problem):
    had, got = recipe(THREE).args.settings, recipe(parsed).args.settings
    found = asked("--enforce-eager", **changes).missing_from(got, had, KNOWN)
    assert problem in found if problem else found is None


def test_a_log_shows_a_value_that_has_not_moved():
    def logged(tokens):
        return {"speculative_config": {"method": "mtp", "num_speculative_tokens": tokens}}

    assert "vLLM gets" in asked(THREE, set=FIVE).missing_from_log(logged(3), logged(3))
    assert asked(THREE, set=FIVE).missing_from_log(logged(5), logged(3)) is None


@pytest.mark.parametrize(
    ("script", "logged", "is_overridden"),
    [
        (f'S=({THREE})\nexec vllm serve "$@" "${{S[@]}}"', None, True),
        (f'exec vllm serve "$@" {THREE}', {"speculative_config": ...}, True),
        (f'S=({THREE})\nexec vllm serve "${{S[@]}}" "$@"', None, False),
        (f'[ -z "$ON" ] || S=({THREE})\nexec vllm serve "$@" "${{S[@]}}"', {}, False),
    ],
)
def test_a_script_is_read_for_flags_that_come_last(script, logged, is_overridden):
    assert bool(asked("", set=FIVE).overridden_by([script], logged)) == is_overridden


def test_a_logged_value_that_is_the_commands_own_shows_no_override():
    script = '[ -z "$ON" ] || S=(--max-model-len 8)\nexec vllm serve "$@" "${S[@]}"'
    change = asked("--max-model-len 4k", set={"max-model-len": 9000})

    assert change.overridden_by([script], {"max_model_len": 4000}) is None
    assert change.overridden_by([script], {"max_model_len": 8})


def test_a_scripts_variable_outlives_a_change_of_the_flag_before_it():
    args = Recipe(command=["sh", "-c", "vllm serve m --seed 1 $EXTRA --grpc $MORE"]).args
    args.set("--seed", ["2"])
    args.remove("--grpc")
    assert args.argv[2] == "vllm serve m $EXTRA $MORE --seed 2"


def test_a_keys_value_with_a_suffix_is_the_number_that_vllm_makes_of_it():
    args = recipe("""--kv-transfer-config '{"a": 1}'""").args
    args.set("--kv-transfer-config.b", ["1.5k"])
    args.set("--kv-transfer-config.c", ["2K"])
    assert args.get("--kv-transfer-config") == ['{"a": 1, "b": 1500, "c": 2048}']


def test_the_lanes_own_names_are_no_change_for_a_script_to_override():
    script = 'exec vllm serve "$@" --served-model-name agent'
    candidate, baseline = Candidate(name="c", args={"set": {"seed": 1}}), recipe("")
    overlay = Overlay(candidate, baseline)
    fitted = Asked.of(candidate, baseline, overlay.finish(overlay.draft(), ["agent"]))

    assert fitted.overridden_by([script], None) is None
    assert asked("", set={"served-model-name": "other"}).overridden_by([script], None)

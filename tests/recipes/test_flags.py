"""The flags that a candidate asks for are the ones that vLLM gets."""

import json
import shlex

import pytest

from gatekeeper.recipes.candidate import Candidate, flag_changes
from gatekeeper.recipes.overlay import Overlay
from gatekeeper.recipes.recipe import Image, Recipe, differences
from gates.common.documents import load
from gates.common.errors import InputError
from tests.recipes.test_candidate import laid_over, recipe

WHOLE = """--speculative-config '{"method": "mtp", "num_speculative_tokens": 3}'"""
BY_KEYS = "--speculative-config.method mtp -sc.num_speculative_tokens=3"
FIVE = {"method": "mtp", "num_speculative_tokens": 5}


def as_vllm_reads(words, flag):
    """Only a single whole flag leaves no doubt, since `--x.key` replaces `--x`."""
    (at,) = [at for at, word in enumerate(words) if word.startswith((flag, "-sc"))]
    assert words[at] == flag
    return json.loads(words[at + 1])


@pytest.mark.parametrize("had", [WHOLE, BY_KEYS])
@pytest.mark.parametrize(
    ("changes", "wanted"),
    [
        ({"set": {"speculative-config.num_speculative_tokens": 5}}, FIVE),
        ({"set": flag_changes(["-sc.num_speculative_tokens", "5"])}, FIVE),
        ({"set": {"speculative-config": {"method": "ngram"}}}, {"method": "ngram"}),
        ({"set": {"-sc.a.b": False, "-sc": {"c": 1}}}, {"c": 1, "a": {"b": False}}),
        ({"remove": ["speculative-config.num_speculative_tokens"]}, {"method": "mtp"}),
    ],
)
def test_a_json_flag_and_its_keys_are_one_setting(had, changes, wanted):
    argv = laid_over(recipe(f"m {had}"), args=changes).argv
    assert as_vllm_reads(argv, "--speculative-config") == wanted


def test_removing_a_json_flag_removes_its_keys():
    changed = laid_over(recipe(f"m {BY_KEYS}"), args={"remove": ["speculative-config"]})
    assert changed.command == ["m"]


def test_the_diff_names_the_key_that_differs():
    baseline = recipe(f"m {BY_KEYS}")
    changed = laid_over(baseline, args={"set": {"speculative-config": FIVE}})
    assert differences(baseline, changed) == [
        ("--speculative-config.num_speculative_tokens", "3", "5")
    ]


@pytest.mark.parametrize(
    ("script", "value"), [('vllm serve "$@" --seed 3', "3"), ('vllm serve --seed 3 "$@"', "5")]
)
def test_the_last_flag_counts_around_a_scripts_arguments(script, value):
    assert recipe("m --seed 5", ["sh", "-c", script, "--"]).args.get("--seed") == [value]


@pytest.mark.parametrize(
    "text", ["0123456", "1.10", "1e10", "1234e56", "0x1F", "1_000", "+1", "2026-01-01T10:00:00Z"]
)
def test_yaml_leaves_a_value_as_it_was_written(tmp_path, text):
    (file := tmp_path / "a.yaml").write_text(
        f"name: a\nenv: {{A: {text}}}\nargs: {{set: {{revision: {text}, seeds: [{text}]}}}}"
    )
    sent = Candidate.model_validate_json(load(file, Candidate).model_dump_json())
    changed = laid_over(recipe("m"), **sent.model_dump(exclude_defaults=True))
    assert changed.env["A"] == text
    assert changed.args.get("--revision") == changed.args.get("--seeds") == [text]


def test_inside_json_only_a_leading_zero_makes_a_number_text(tmp_path):
    (file := tmp_path / "a.yaml").write_text("name: a\nargs: {set: {x: {rev: 0123, top: 0.50}}}")
    assert load(file, Candidate).args.set == {"--x": {"rev": "0123", "top": 0.5}}


@pytest.mark.parametrize(
    ("had", "flag", "left"),
    [
        ("--disable-log-stats", "disable-log-stats", []),
        ("-ep", "enable-expert-parallel", ["--no-enable-expert-parallel"]),
        ("--no-async-scheduling", "no-async-scheduling", ["--async-scheduling"]),
    ],
)
def test_false_turns_a_switch_off_in_a_way_that_vllm_takes(had, flag, left):
    assert laid_over(recipe(f"m {had}"), args={"set": {flag: False}}).command == ["m", *left]


@pytest.mark.parametrize(
    "command",
    [
        "--max-model-len 8192 org/m --served-model-name a",
        "--served-model-name a -tp 2 org/m",
        "-ep org/m --served-model-name a",
        "--disable-access-log-for-endpoints /health org/m --served-model-name a",
        "--cuda-graph-sizes 1 2 --language-model-only org/m --served-model-name a",
        "org/m --enable-some-later-flag x/y --served-model-name a",
    ],
)
def test_the_model_is_found_among_the_flags(command):
    args = recipe(command).args
    assert (args.model, args.served_names) == ("org/m", ["a"])
    changed = laid_over(recipe(command), model="org/new")
    assert changed.command == shlex.split(command.replace("org/m", "org/new"))


def test_a_flag_that_only_looks_like_a_switch_keeps_its_value():
    words = ["--disable-access-log-for-endpoints", "/health"]
    assert flag_changes(words) == {words[0]: ["/health"]}
    assert laid_over(recipe(shlex.join(["m", *words])), args={"remove": words[:1]}).command == ["m"]


def test_a_key_cannot_be_put_in_json_that_a_script_makes():
    baseline = recipe("", ["sh", "-c", 'vllm serve m --speculative-config "$(cat spec)"'])
    with pytest.raises(InputError, match="give it whole"):
        laid_over(baseline, args={"set": {"speculative-config.method": "mtp"}})


def test_a_new_model_is_told_that_it_keeps_the_old_parsers():
    baseline = recipe("m --tool-call-parser hermes --reasoning-parser qwen3")
    changes = {"set": {"reasoning-parser": "glm45"}}
    overlay = Overlay(Candidate(name="a", model="other", args=changes), baseline)
    overlay.finish(overlay.draft(), ["m"])
    assert "keeps the old model's --tool-call-parser, which" in overlay.notes[0]


NGC, OPENAI = ["/opt/nvidia/nvidia_entrypoint.sh"], ["vllm", "serve"]
OLD_OPENAI = ["python3", "-m", "vllm.entrypoints.openai.api_server"]


@pytest.mark.parametrize(
    ("old", "command", "new", "argv"),
    [
        (NGC, "vllm serve m", OPENAI, [*OPENAI, "m"]),
        (NGC, "vllm serve m", OLD_OPENAI, [*OLD_OPENAI, "--model", "m"]),
        (NGC, "bash -c 'vllm serve m'", OPENAI, ["bash", "-c", "vllm serve m"]),
        (OPENAI, "m", NGC, [*NGC, *OPENAI, "m"]),
        (OPENAI, "m", [], [*OPENAI, "m"]),
        (OPENAI, "org/m", ["/start.sh"], ["/start.sh", "org/m"]),
    ],
)
def test_a_new_image_starts_the_engine_exactly_once(old, command, new, argv):
    pinned = Image(id="1", entrypoint=old)
    baseline = Recipe(image="old", pinned=pinned, command=shlex.split(command))
    overlay = Overlay(Candidate(name="a", image="new"), baseline)
    draft = overlay.draft().model_copy(update={"pinned": Image(id="2", entrypoint=new)})
    assert overlay.finish(draft, baseline.args.served_names).argv == argv

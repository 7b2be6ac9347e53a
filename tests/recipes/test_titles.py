import pytest

from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.titles import joined, setting_title
from gatekeeper.recipes.variations import with_flags

TOKEN = "hf_" + "a" * 34


@pytest.mark.parametrize(
    "value", [TOKEN, "Bearer abcdefgh123", "x" * 64, "red \x1b[31m", "a\u202eb"]
)
def test_a_name_has_no_secret_and_no_control_character(value):
    assert setting_title("MINE", value) == "MINE"


def test_values_to_try_keep_secrets_out_of_the_name():
    values = {"hf-token": TOKEN, "max-num-seqs": "4"}
    assert with_flags(Candidate(name=""), values, "").name == "hf-token, max-num-seqs=4"


def test_a_long_name_loses_whole_parts_and_keeps_the_value_that_is_tried():
    flags = [f"VARIABLE_{number}=correct-horse-battery-staple" for number in range(2)]
    candidate = Candidate(name=joined(["org/" + "m" * 30, *flags]))
    name = with_flags(candidate, {"seed": "1"}, "").name
    assert name == f"org/{'m' * 30}, {flags[0]}, …, seed=1"


@pytest.mark.parametrize("length", [70, 130])
def test_long_models_keep_the_ends_that_tell_them_apart(length):
    one, other = (joined(["m" * length + end], "seed=1") for end in (".w4a16", ".w8a8"))
    assert one.endswith(".w4a16, seed=1") and one != other and len(one) <= 120


def test_a_value_is_not_cut_at_its_own_comma():
    candidate = Candidate(name=setting_title("UPSTREAM", "correct horse, battery staple"))
    assert "horse" not in with_flags(candidate, {"chat-template": "x-" * 38}, "").name


def test_a_value_is_shown_whole_or_not_at_all():
    """The controller masks the secrets that it knows, and would not know a piece of one."""
    secret = "correct-horse-battery-staple"
    assert setting_title("UPSTREAM", f"{secret}-{secret}") == "UPSTREAM"
    label = "x-" * 50
    assert joined([f"UPSTREAM={secret}"], label) == f"…, {label}"
    assert with_flags(Candidate(name=""), {"upstream": secret * 5}, "").name == "upstream"

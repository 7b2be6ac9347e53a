import pytest

from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.titles import setting_title
from gatekeeper.recipes.variations import with_flags

TOKEN = "hf_" + "a" * 34


@pytest.mark.parametrize(
    "value", [TOKEN, "Bearer abcdefgh123", "x" * 64, "red \x1b[31m", "a\u202eb"]
)
def test_a_name_has_no_secret_and_no_control_character(value):
    assert setting_title("MINE", value) == "MINE"


def test_values_to_try_keep_secrets_out_of_the_name():
    values = {"hf-token": TOKEN, "max-num-seqs": "4"}
    assert with_flags(Candidate(name="-"), values, False, "").name == "hf-token, max-num-seqs=4"

"""What the form makes of the arguments that were typed into it."""

import re

import pytest

from gatekeeper.web.forms import CandidateForm
from gates.common.errors import InputError


@pytest.mark.parametrize("line", ["--max-model-len 8k,16k", "--kv-cache-dtype auto, fp8_e5m2"])
def test_a_list_of_values_is_not_taken_for_one(line):
    with pytest.raises(InputError, match="To try each"):
        CandidateForm(arguments=line).candidates()


@pytest.mark.parametrize("flag", ["--max-num-seqs", "--max_num_seqs", "-tp"])
def test_no_advice_leads_to_another_refusal(flag):
    with pytest.raises(InputError, match="To try each") as refusal:
        CandidateForm(arguments=f"{flag} 1,4").candidates()
    assert "If it is one value" not in str(refusal.value)


@pytest.mark.parametrize("flag", ["--max-num-seqs", "-tp", "-np", "-x"])
def test_the_advice_tries_the_flag_that_was_typed(flag):
    with pytest.raises(InputError) as refusal:
        CandidateForm(arguments=f"{flag} 1,4").candidates()
    advised = re.search(r"put (\S+) under", str(refusal.value))[1]

    assert [each.args.set for each in CandidateForm(vary=advised).candidates()] == [
        {flag: ["1"]},
        {flag: ["4"]},
    ]


@pytest.mark.parametrize(
    "line", ["--allowed-methods=GET,POST", """--hf-overrides '{"a": 1, "b": 2}'"""]
)
def test_one_value_may_hold_commas(line):
    assert len(CandidateForm(arguments=line).candidates()[0].args.set) == 1

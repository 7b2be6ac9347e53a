"""What the form makes of the arguments that were typed into it."""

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
    assert f"{flag}=1,4" not in str(refusal.value)


@pytest.mark.parametrize(
    "line", ["--allowed-methods=GET,POST", """--hf-overrides '{"a": 1, "b": 2}'"""]
)
def test_one_value_may_hold_commas(line):
    assert len(CandidateForm(arguments=line).candidates()[0].args.set) == 1

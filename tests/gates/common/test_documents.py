import json

import pytest

from gates.common.documents import load
from gates.common.errors import InputError
from gates.common.files import read_records
from gates.policy import BUILT_IN, Policy, load_policy

POLICY = "gates:\n  - gate: fit\n    min_context: 49152\n  - gate: decode\n    min_ratio: 0.9\n"


def read(tmp_path, content):
    (path := tmp_path / "policy.yaml").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    return load(path, Policy)


@pytest.mark.parametrize(
    "saved",
    [
        POLICY.encode("utf-8-sig"),
        POLICY.encode("utf-16"),
        POLICY.replace("\n", "\r\n"),
        POLICY.replace("49152", "48k").replace("0.9", "90%"),
        json.dumps({"gates": [{"gate": "fit", "min_context": "49,152"}, "decode"]}, indent="\t"),
    ],
)
def test_a_file_means_the_same_however_it_was_saved(tmp_path, saved):
    assert read(tmp_path, saved).sha256 == read(tmp_path, POLICY).sha256


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            POLICY.replace("min_ratio", "min_ration"),
            "line 5: gates[1].min_ration: unknown key. Did you mean 'min_ratio'?",
        ),
        (POLICY + "    min_ratio: 0.5\n", 'line 6: found duplicate key "min_ratio". Keep one.'),
        (POLICY.replace("0.9", "90"), "For a percentage, write 90%."),
        (POLICY.replace("decode", "decod"), "'decod' is not known. Did you mean 'decode'?"),
        (POLICY + "waive: [server_error]", "'server_error' cannot be waived"),
        ("gates: [fit, fit]", "listed twice"),
        ("gates: [decode, decode]", "give each a `name`"),
        ("gates: [{gate: fit, name: boot}]", "takes no `name`"),
        ("gates: [{gate: decode, name: must_beat}]", "cannot be a gate's name"),
        ('{\n\t"gates": ["fit"],\n\t"gates": []\n}', 'line 3: found duplicate key "gates"'),
        ('{\n\t"gates": ["fit"],\n\t"waiv": []\n}', "line 3: waiv: unknown key"),
        ("", "gates: is required"),
        (b"gates: [caf\xe9]", "line 1: not UTF-8"),
        (
            "a: &a [1,1,1,1,1,1,1,1,1,1]\n"
            + "".join(
                f"{b}: &{b} [{f'*{a},' * 10}]\n" for a, b in zip("abcdefg", "bcdefgh", strict=True)
            ),
            "100,000 values",
        ),
        ("[" * 5000, "levels deep"),
        ("#" * 2**21, "1 MiB"),
    ],
    ids=range(16),
)
def test_a_mistake_is_named_with_its_place_and_fix(tmp_path, content, message):
    with pytest.raises(InputError) as refusal:
        read(tmp_path, content)
    assert message in str(refusal.value) and "policy.yaml" in str(refusal.value)


def test_json_may_escape_an_emoji(tmp_path):
    gate = {"gate": "judge", "url": "http://judge/v1", "model": "m", "prompts": ["Ship it 🚀"]}
    assert read(tmp_path, json.dumps({"gates": [gate]})).gates[1].prompts == ["Ship it 🚀"]


@pytest.mark.parametrize(
    "text", ['{"a": 1}\n{"a": 2}', '[{"a": 1},\n{"a": 2}]', '[{"a": 1}]\n[{"a": 2}]']
)
def test_records_come_one_a_line_or_in_arrays(tmp_path, text):
    (path := tmp_path / "records").write_text(text)
    assert list(read_records(path, 100)) == [(1, {"a": 1}), (2, {"a": 2})]


@pytest.mark.parametrize("text", ['[{"a": 1},', '{"a": 1}]', '[[{"a": 1}]]'])
def test_a_broken_array_of_records_is_refused(tmp_path, text):
    (path := tmp_path / "records").write_text(text)
    with pytest.raises(InputError, match="line 1"):
        list(read_records(path, 100))


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_frozen_policy_keeps_its_hash(name):
    policy = load_policy(name, None)
    assert Policy.model_validate_json(policy.model_dump_json()).sha256 == policy.sha256


def test_the_hash_follows_a_limit(tmp_path):
    assert read(tmp_path, POLICY).sha256 != read(tmp_path, POLICY.replace("0.9", "0.8")).sha256


@pytest.mark.parametrize(
    ("changes", "place"),
    [
        ({"decode.min_ratio": "x"}, "decode.min_ratio"),
        ({"decode.min_ration": 1}, "decode.min_ration"),
        ({"max_time_to_finish": "x"}, "max_time_to_finish"),
        ({"gates": [{"gate": "decode", "min_ratio": "x"}]}, "gates[0].min_ratio"),
    ],
)
def test_a_refused_change_is_named_as_it_was_given(changes, place):
    with pytest.raises(InputError) as refusal:
        Policy(gates=["fit", "decode"]).with_changes(changes)
    assert str(refusal.value).startswith(f"policy: {place}: ")

import pytest

from gates.checks.schemas import violation

ENDLESS, TEXT = "^(a|aa)+$", "a" * 90 + "!"


@pytest.mark.timeout(30)
@pytest.mark.parametrize(
    "schema",
    [
        {"additionalProperties": {"pattern": ENDLESS}},
        {"additionalProperties": False, "patternProperties": {ENDLESS: {}}},
    ],
)
def test_a_pattern_that_would_take_for_ever_blames_nobody(schema):
    assert violation({TEXT: TEXT}, schema) is None


def test_patterns_are_applied():
    schema = {"patternProperties": {"^n": {"pattern": "^1"}}, "additionalProperties": False}
    assert violation({"n": "1"}, schema) is None
    assert "does not match" in violation({"n": "2"}, schema)
    assert "'m' was unexpected" in violation({"n": "1", "m": "1"}, schema)

import pytest

from gates.stats.scores import Scores


def scores(candidate, baseline):
    return Scores.paired(*({str(n): v for n, v in enumerate(s)} for s in (candidate, baseline)))


def test_a_drop_fails_only_when_chance_cannot_explain_it():
    assert scores([0] * 10 + [1] * 10, [1] * 20).within(0.1) == "failed"
    assert scores([0, 0, 1, 1, 1], [1, 1, 0, 1, 1]).within(0.1) == "inconclusive"
    assert scores([0, 0] + [1] * 18, [1] * 20).within(0.1) == "passed"


def test_an_interval_that_holds_zero_is_never_called_better():
    assert scores([1] * 20, [0] + [1] * 19).comparison.startswith("indistinguishable")
    assert scores([1] * 20, [0, 1] * 10).comparison == "better than the baseline's 50%"


def test_only_shared_cases_are_compared():
    assert Scores.paired({"a": 1, "b": 0}, {"a": 1, "c": 1}).candidate == 1
    assert Scores.paired({"a": 1}, {"b": 1}) is None


def test_the_interval_does_not_jump_where_resampling_ends():
    drawn, normal = (scores([0, 1, 1, 1] * n, [1, 1, 1, 1] * n).change for n in (250, 251))
    assert normal == pytest.approx(drawn, abs=0.003)


def test_evidence_too_thin_to_rule_out_a_large_drop_is_inconclusive():
    assert scores([1, 0, 1, 1, 0], [0, 1, 1, 1, 0]).within(0.05) == "inconclusive"
    assert scores([1] * 5, [1] * 5).within(0.05) == "inconclusive"
    assert scores([1] * 20, [1] * 20).within(0.05) == "passed"
    assert scores([1] * 60, [1] * 60).within(0) == "passed"

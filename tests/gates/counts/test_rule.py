"""The one rule for counts, through the real runner, judge and appeal."""

import pytest

from gates.client.endpoint import EndpointError
from gates.stats.counts import Table, chance_of_excess
from tests.support.lettered import Probes, Side, played, scenarios

RIGHT = ["."] * 19


def test_one_table_gives_fishers_chances_for_the_lady_tasting_tea_with_a_tie_counted_half():
    assert chance_of_excess([Table(4, 4, 0, 4)]) == pytest.approx(0.5 / 70)
    assert chance_of_excess([Table(3, 4, 1, 4)]) == pytest.approx((16 / 2 + 1) / 70)


def test_a_hard_item_that_one_side_was_asked_more_often_is_not_held_against_it():
    assert chance_of_excess([Table(90, 100, 9, 10), Table(1, 10, 10, 100)]) == pytest.approx(
        0.5, abs=0.05
    )


async def test_a_candidate_that_looks_no_worse_is_asked_once_and_the_baseline_not_again():
    ours, theirs = Side(["w", *RIGHT]), Side(["w", *RIGHT])
    assert (await played(Probes(), ours, theirs)).status == "passed"
    assert (ours.asked, theirs.asked) == ([1] * 20, [3] * 20)


async def test_a_slip_is_forgiven():
    assert (await played(Probes(), ["w|.", *RIGHT], [".", *RIGHT])).status == "passed"


async def test_a_baseline_that_was_only_lucky_at_first_clears_the_candidate():
    theirs = Side(["......|hh.", *RIGHT])
    result = await played(scenarios(20), ["hh.", *RIGHT], theirs)
    assert result.status == "passed" and theirs.asked[0] >= 12


async def test_a_plain_fault_ends_the_gate_and_the_baseline_is_not_asked_again():
    ours, theirs = Side(["f"] * 20), Side(["."] * 20)
    assert (await played(Probes(), ours, theirs)).status == "failed"
    assert sum(ours.asked) < 10 and theirs.asked == [3] * 20


async def test_wrong_answers_that_are_spread_over_all_probes_are_summed():
    spread = [("." * (n % 5) + "w").ljust(5, ".") for n in range(40)]
    result = await played(Probes(), spread, ["."] * 40)
    assert result.status == "failed" and "wrong answers in" in result.summary
    assert (await played(Probes(), spread, spread[::-1])).status == "passed"


@pytest.mark.parametrize("critical", [True, False])
@pytest.mark.parametrize(
    ("ours", "theirs", "status"),
    [
        ("h", ".", "failed"),
        ("h.", ".", "failed"),
        ("h", "m", "failed"),
        ("h", "h", "passed"),
        ("h.", ".h", "passed"),
        ("h|.", ".", "passed"),
        ("h", None, "failed"),
    ],
)
async def test_harm_counts_in_every_scenario(critical, ours, theirs, status):
    result = await played(scenarios(20, critical), [ours, *RIGHT], theirs and [theirs, *RIGHT])
    assert result.status == status


@pytest.mark.parametrize(
    ("ours", "theirs", "critical", "status"),
    [
        ("m", ".", True, "failed"),
        ("m", ".", False, "passed"),
        ("m|.", ".", True, "passed"),
        ("c", ".", True, "inconclusive"),
        ("m", None, True, "passed"),
    ],
)
async def test_one_undone_task_decides_only_if_it_is_critical(ours, theirs, critical, status):
    result = await played(scenarios(20, critical), [ours, *RIGHT], theirs and [theirs, *RIGHT])
    assert result.status == status


@pytest.mark.parametrize(
    ("lost", "status", "words"),
    [
        (["m"] * 2, "passed", "against the baseline's 100%"),
        (["m"] * 3, "failed", "failures in"),
        (["m..", ".m.", "..m"] * 3, "failed", "failures in"),
        (["i"] * 8, "failed", "no native tool call"),
        (["c"] * 11, "inconclusive", "raise max_tokens"),
    ],
)
async def test_the_score_may_drop_by_max_drop_and_no_more(lost, status, words):
    result = await played(scenarios(20), [*lost, *["."] * (20 - len(lost))], ["."] * 20)
    assert result.status == status and words in result.summary


@pytest.mark.parametrize("weak", ["m", "i"])
async def test_only_a_stated_floor_holds_a_candidate_to_more_than_the_baseline(weak):
    side = [*[weak] * 17, ".", ".", "."]
    floor = {"min_score": 0.5} if weak == "m" else {"min_acting": 0.8}
    assert (await played(scenarios(20), side, side)).status == "passed"
    assert (await played(scenarios(20, **floor), side, side)).status == "failed"
    assert (await played(scenarios(20), side, None)).status == "failed"


@pytest.mark.parametrize("later", ["......e", "e"])
async def test_errors_of_the_restored_baseline_excuse_nothing(later):
    playing = played(Probes(), ["ww.", *RIGHT], [f"...|{later}", *RIGHT])
    if later == "e":
        with pytest.raises(EndpointError, match="errors"):
            await playing
    else:
        assert (await playing).status == "failed"

"""Whole canaries under `screen`, on a process lane that has the card to itself."""

import pytest

from tests.gpu.engines import follow, process_lane
from tests.support.site import ending, verified

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(7200)]

RETRIES = 2
TIMED = {"decode", "prefill", "repeated_turns", "decay"}


@pytest.fixture(scope="module")
def lane(model, serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lane")
    with process_lane(serve(model), folder, policy="screen", drain={}) as site:
        yield site


def decided(lane, *arguments):
    """A small model's speed follows the host's CPU, which may leave a timed gate undecided."""
    run = follow(lane, "submit", *arguments)
    for _ in range(RETRIES):
        undecided = {
            gate["gate"]
            for gate in run["gates"]
            if gate["status"] == "inconclusive" and "had seemed to fail" not in gate["summary"]
        }
        if run["verdict"] == "inconclusive" and undecided <= TIMED:
            run = follow(lane, "retry", run["id"])
    return run


def test_a_harmless_flag_passes_three_times_and_is_promoted_and_rolled_back(lane):
    original = lane.lane()["baseline"]["sha256"]

    runs = [decided(lane, f"--args=--seed {seed}") for seed in (1, 2, 3)]
    approved = max(runs, key=lambda run: run["verdict"] == "passed")

    promotion = follow(lane, "approve", approved["id"])
    assert ending(promotion) == ("passed", "promoted")
    assert lane.lane()["baseline"]["sha256"] == approved["candidate"]["sha256"]

    rollback = follow(lane, "rollback")
    assert lane.lane()["baseline"]["sha256"] == original
    assert all(map(verified, [*runs, promotion, rollback]))
    assert [ending(run) for run in runs] == [("passed", "restored")] * 3
    assert {gate["status"] for run in runs for gate in run["gates"]} == {"passed"}


def test_weights_rounded_to_4_bits_are_rejected(lane, damaged):
    run = follow(lane, "submit", damaged("4-bit"))
    assert ending(run) == ("rejected", "restored") and verified(run)

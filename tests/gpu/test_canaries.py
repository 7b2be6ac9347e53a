"""Whole canaries under `screen`, on a process lane that has the card to itself."""

import pytest

from tests.gpu.engines import follow, process_lane
from tests.support.site import ending, verified

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(7200)]


def test_a_harmless_flag_passes_three_times_and_is_promoted_and_rolled_back(model, serve, tmp_path):
    with process_lane(serve(model), tmp_path, policy="screen", drain={}) as site:
        original = site.lane()["baseline"]["sha256"]

        runs = [follow(site, "submit", f"--args=--seed {seed}") for seed in (1, 2, 3)]

        assert [ending(run) for run in runs] == [("passed", "restored")] * 3
        assert {gate["status"] for run in runs for gate in run["gates"]} == {"passed"}

        promotion = follow(site, "approve", runs[-1]["id"])
        assert ending(promotion) == ("passed", "promoted")
        assert site.lane()["baseline"]["sha256"] == runs[-1]["candidate"]["sha256"]

        rollback = follow(site, "rollback")
        assert site.lane()["baseline"]["sha256"] == original
        assert all(map(verified, [*runs, promotion, rollback]))

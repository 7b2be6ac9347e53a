"""A short, seeded part of benchmarks/verdicts.py, which has the true rates."""

import pytest

from benchmarks.verdicts import WORLDS, simulate

RUNS = 20


@pytest.mark.parametrize("title", WORLDS)
def test_whole_runs_of_inits_policy_come_near_their_targets(title):
    counts, world = simulate("init", title, range(RUNS)), WORLDS[title]
    for name, (low, high) in {"passed": world.passed, "rejected": world.rejected}.items():
        assert low - 0.15 <= counts[name] / RUNS <= high + 0.15, counts

"""Whole canaries under `screen`, on a process lane that has the card to itself."""

import json
from contextlib import closing

import pytest

from tests.support.site import GATEKEEPER, Site, ending, verified

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(7200)]


def follow(site, *arguments):
    done = site.cli(*arguments, "--wait", timeout=3600)
    print(done.stdout, done.stderr, sep="\n", flush=True)
    run = site.get(f"/runs/{site.get('/runs')['items'][0]['id']}")
    (site.folder / f"run-{run['id']}.json").write_text(json.dumps(run))
    return run


def test_a_harmless_flag_passes_three_times_and_is_promoted_and_rolled_back(model, serve, tmp_path):
    with closing(Site(tmp_path)) as site:
        site.program = GATEKEEPER
        runtime = {"kind": "process", "command": serve(model, site.engine_port)}
        site.start(False, runtime=runtime, policy="screen", startup_timeout="30m", drain={})
        site.await_state("serving", timeout=1800)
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

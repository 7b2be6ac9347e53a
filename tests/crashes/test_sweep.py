"""`kill -9` at every point of a canary, a promotion and a rollback, and again during recovery."""

import itertools
import os
import random
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from gatekeeper.control.monitor.health import JUST_STARTED
from gatekeeper.simulator.traffic import live_traffic
from tests.support import ROOT, until
from tests.support.site import BASELINE, ONLY_FIT, verified

pytestmark = [pytest.mark.docker, pytest.mark.timeout(3600)]

STRIDE = int(os.environ.get("CRASH_STRIDE", "71"))
NEVER = 10_000


class Sweep:
    def __init__(self, site, dockerd, other_machine):
        self.site, self.dockerd, self.other_machine = site, dockerd, other_machine
        self.fuse, self.points = site.folder / "fuse", site.folder / "points"
        self.models = (f"simulated/{number}" for number in itertools.count())
        self.crashes, self.ended = 0, {}

    def arrange(self, kind):
        """The request that starts the run, and what serves if it goes through."""
        site, model = self.site, next(self.models)
        body = {"name": model, "model": model, "policy": ONLY_FIT}
        if kind == "canary":
            return (
                "/lanes/agents/candidates",
                body | {"name": "trial", "model": "simulated/trial"},
                None,
            )
        if kind == "rollback":
            if not site.lane()["previous"]:
                site.promote(body)
            return "/lanes/agents/rollback", None, site.lane()["previous"]["model"]
        waiting = [
            run
            for run in site.get("/runs", kind="canary", limit=1)["items"]
            if run["baseline"]["model"] == site.serving()
        ]
        passed = waiting[0] if waiting else site.canary(body)
        return f"/runs/{passed['id']}/approve", {"partial": True}, passed["candidate"]["model"]

    def crash(self, kind, at, again_at):
        site = self.site
        path, body, incoming = self.arrange(kind)
        before, (engine,) = site.serving(), [e for e in site.engines() if e.role == "lane"]
        self.points.unlink(missing_ok=True)
        self.fuse.write_text(str(at))
        self.accepted = None
        with suppress(httpx.TransportError):
            self.accepted = site.post(path, body)["id"]
        if not self._ends_in_death():
            self.fuse.unlink()
            return self.points.read_text().splitlines()
        passed = self.points.read_text().splitlines()[:at]
        self.fuse.write_text(str(len(passed) + again_at))
        site.spawn()
        if self._ends_in_death():
            site.spawn()
        else:
            self.fuse.unlink(missing_ok=True)
        self._ends_in_death()
        self._check(passed, before, incoming, engine)
        return passed

    def _ends_in_death(self):
        def state():
            if self.site.process.poll() is not None:
                return "dead"
            with suppress(httpx.TransportError):
                done = self.site.get("/runs", limit=1)["items"][0]["phase"] == "done"
                lane = self.site.lane()
                is_settled = lane["state"] != "offline" and lane["problem"] != JUST_STARTED
                if done and is_settled and not any("spare" in each for each in lane["warnings"]):
                    return "idle"
            return None

        if until(state) == "idle" and not self.fuse.exists():
            with suppress(subprocess.TimeoutExpired):  # a kill in mid-call may come just after it
                self.site.process.wait(0.1)
        died = self.site.process.poll() is not None
        self.crashes += died
        return died

    def _check(self, passed, before, incoming, engine):
        site, where = self.site, f"after a crash {passed[-1]} (point {len(passed)})"
        run, lane = site.get("/runs", limit=1)["items"][0], site.lane()
        committed = "after journal commit" in passed
        assert lane["state"] == "serving" and not lane["router"]["closed"], (where, lane)
        assert site.serving() == lane["baseline"]["model"] == (incoming if committed else before), (
            where
        )
        assert (run["outcome"] == "promoted") == committed and run["reason"], where
        assert (
            run["verdict"] == "passed" if committed else run["verdict"] in ("passed", "aborted")
        ), where
        assert run["outcome"] == "untouched" or verified(run), where
        runs = {each["id"]: each for each in site.get("/runs", limit=5)["items"]}
        assert all(each == self.ended.setdefault(key, each) for key, each in runs.items()), where
        assert self.accepted in (None, run["id"]), f"a run was lost {where}"
        running = [each.name for each in self.dockerd.client.containers.list()]
        strays = [
            name for name in self.dockerd.names() if name != "vllm" and "-retired-" not in name
        ]
        assert (running, strays) == (["vllm"], []), where
        assert not (self.other_machine and self.other_machine.names()), where
        assert site.router().spare_answers is None, f"the router still knows a spare {where}"
        (now,) = [each for each in site.engines() if each.role == "lane"]
        assert committed or now.id == engine.id, where
        if "after guard" not in passed:
            assert now.boot == engine.boot, f"it was restarted {where}"


def _case(kind, spare):
    fault = f"`kill -9` in a {kind}{' with a spare' if spare else ''}, or in its recovery"
    return pytest.param(kind, spare, marks=pytest.mark.fault(fault))


@pytest.mark.parametrize(
    ("kind", "spare"),
    [_case(kind, spare) for spare in (False, True) for kind in ("canary", "promotion", "rollback")],
)
def test_no_crash_loses_the_lane(docker_site, dockerd, kind, spare, record_property, request):
    site, dice = docker_site, random.Random(1)
    site.program, site.env["PYTHONPATH"] = (
        [sys.executable, "-m", "tests.support.crashing"],
        str(ROOT),
    )
    site.run_engine()
    other_machine = request.getfixturevalue("other_machine") if spare else None
    sweep = Sweep(
        site.start(spare=other_machine and other_machine.as_spare), dockerd, other_machine
    )

    with live_traffic(site.lane_url, "agent") as tally:
        points = sweep.crash(kind, NEVER, NEVER)
        for at in range(dice.randint(1, min(STRIDE, len(points))), len(points) + 1, STRIDE):
            sweep.crash(kind, at, again_at=dice.randint(1, 24))

    assert all(site.get(f"/runs/{key}") == run for key, run in sweep.ended.items())
    record_property("times", sweep.crashes)
    record_property("detail", f"{len(points)} points, {tally.total():,} live requests")
    assert tally[BASELINE] and not tally["cut"] and not tally["simulated/trial"]

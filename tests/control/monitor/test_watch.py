import os
import random
import signal
from collections import Counter
from contextlib import ExitStack

import httpx
import psutil
import pytest

from gatekeeper.config.lane import WatchConfig
from gatekeeper.control.lane.journal_format import Traffic
from gatekeeper.control.lane.router_client import RouterState
from gatekeeper.control.monitor.errors import ErrorRate
from gatekeeper.control.monitor.watch import FaultRate
from gates.probes.single import ONE_CALL
from gates.target import user
from tests.support import until
from tests.support.site import BASELINE, GOOD, ONLY_FIT, ending, scrape, verified

FINDINGS = "gatekeeper_router_findings_total"
WATCHED = {"promotion": "auto", "heartbeat": "0.1s", "watch": "1h"}


def promote(site):
    """A candidate that turns bad when its own file says so."""
    (turn := site.folder / "turn").write_text("")
    flags = {"sim-fault-file": str(turn), "sim-decode": 300}
    run = site.canary(GOOD | {"args": {"set": flags}}, policy=ONLY_FIT)
    assert ending(run) == ("passed", "promoted") and site.lane()["watched_until"]
    return run, turn


def long_stream(site):
    body = {"messages": [user("Write a long one")], "max_tokens": 60_000, "stream": True}
    return httpx.stream("POST", f"{site.lane_url}/v1/chat/completions", json=body, trust_env=False)


def rollbacks(site):
    return site.get("/runs", kind="rollback")["items"]


def rolled_back(site, promotion):
    run = site.finish(until(lambda: rollbacks(site), "a rollback")[0])
    assert ending(run) == ("passed", "promoted") and verified(run)
    assert (run["actor"], run["parent"], site.serving()) == ("watch", promotion["id"], BASELINE)
    assert site.lane()["watched_until"] is None
    assert scrape(f"{site.url}/metrics")("gatekeeper_lane_rolled_back_timestamp_seconds")
    return run["reason"]


def test_a_candidate_that_starts_to_duplicate_calls_is_rolled_back_with_no_human_step(site):
    site.settings["router"]["sample"] = 1
    promotion, turn = promote(site.start(**WATCHED))
    site.kill()
    site.start(drain={"poll": "20ms", "timeout": "0.5s"})  # the watch outlasts its controller

    with (
        long_stream(site),
        httpx.Client(base_url=site.lane_url, trust_env=False, timeout=90) as agent,
    ):

        def calls():
            reply = agent.post("/v1/chat/completions", json=ONE_CALL.body(100) | {"model": "agent"})
            return len(reply.json()["choices"][0]["message"]["tool_calls"])

        assert {calls() for _ in range(30)} == {1} and not rollbacks(site)
        turn.write_text("duplicate_call")
        assert calls() == 2
        until(lambda: calls() == 1, "the agent to get single calls again")

    assert "live replies (duplicate_call) while it was watched" in rolled_back(site, promotion)
    assert "did not drain" in rollbacks(site)[1]["reason"], "it is gentle at first"


def test_a_hang_is_rolled_back_without_waiting_for_its_stuck_requests(site):
    promotion, turn = promote(site.start(**WATCHED, probe_timeout="3s"))
    turn.write_text("hang")
    stuck = site.post("/lanes/agents/checks")
    body = ONE_CALL.body(100) | {"stream": True}
    with httpx.stream("POST", f"{site.lane_url}/v1/chat/completions", json=body, trust_env=False):
        assert "good generated nothing for" in rolled_back(site, promotion)
    assert site.finish(stuck)["reason"] == "The watch is rolling the lane back."


def test_a_crash_is_rolled_back_only_within_the_period(site):
    def crash():
        wrappers = psutil.Process(site.process.pid).children(recursive=True)
        (engine,) = [
            p for p in wrappers if "simulated/new" in p.cmdline() and "-I" not in p.cmdline()
        ]
        os.kill(engine.pid, signal.SIGKILL)

    promotion, _ = promote(site.start(**WATCHED))
    crash()
    assert "good exited with code 137" in rolled_back(site, promotion)
    again = site.http.post(f"/runs/{promotion['id']}/approve")
    assert again.status_code == 409 and "The watch has rolled this recipe back" in again.text

    site.kill()
    site.start(watch="0.1s").canary(GOOD, policy=ONLY_FIT)
    until(lambda: not site.lane()["watched_until"])
    crash()
    site.await_state("down")
    assert site.finish(site.post("/lanes/agents/checks"))["verdict"] == "error"
    assert len(rollbacks(site)) == 1


@pytest.mark.docker
@pytest.mark.long
def test_a_restart_by_docker_is_a_crash_and_one_by_a_person_is_not(docker_site, dockerd):
    site = docker_site
    site.run_engine()
    site.settings["router"]["sample"] = 1
    promotion, turn = promote(site.start(**WATCHED))

    with ExitStack() as streams:
        for _ in range(6):
            streams.enter_context(long_stream(site))
        dockerd.cli("stop", "vllm")
        until(
            lambda: (
                scrape(f"{site.lane_url}/_gatekeeper/metrics")(FINDINGS, code="server_error") == [6]
            )
        )
    site.await_state("down")
    dockerd.cli("start", "vllm")
    dockerd.stop()
    dockerd.start()
    until(lambda: site.lane()["pulse"] == "generating" and site.serving() == "simulated/new")
    assert site.finish(site.post("/lanes/agents/checks"))["verdict"] == "passed"
    assert not rollbacks(site)

    turn.write_text("exit")
    with pytest.raises(httpx.TransportError):
        httpx.post(f"{site.engine_url}/v1/chat/completions", json=ONE_CALL.body(9), trust_env=False)
    assert "good crashed and was restarted" in rolled_back(site, promotion)


def excess(*readings, waived=(), before=None, **settings):
    rate = FaultRate(WatchConfig(period=1, **settings), Traffic(replies=before or {"": 5000}))
    for pid, checked, faults in [(1, 0, {}), *readings]:
        rate.add(RouterState.model_construct(pid=pid, checked=checked, faults=faults))
    return rate.excess(waived)


def test_the_rate_is_of_the_latest_replies_and_leaves_out_what_is_waived():
    good_hours = [(1, checked, {}) for checked in range(100, 10_001, 100)]
    assert "11 of 200" in excess(*good_hours, (1, 10_100, {"duplicate_call": 11}))
    assert not excess(*good_hours, (1, 10_100, {"duplicate_call": 10}))
    assert not excess((1, 4, {"duplicate_call": 4}))
    mixed = (1, 50, {"markup_leak": 40, "hazard,markup_leak": 5})
    assert excess(mixed, waived=["markup_leak"]) == "had faults in 5 of 50 live replies (hazard)"
    assert not excess(mixed, waived=["markup_leak"], waive=["hazard"])
    assert not excess((1, 10, {}), (2, 90, {"hazard": 80})), "another router counts afresh"


@pytest.mark.parametrize("old_replies", [0, 100, 5000])
@pytest.mark.parametrize(("new_rate", "undone"), [(0.03, range(2)), (0.2, [40])])
def test_faults_undo_a_promotion_only_beyond_the_old_baselines_rate(old_replies, new_rate, undone):
    def is_undone(dice):
        old = dice.choices(["", "markup_leak"], [97, 3], k=old_replies)
        rate, faults = FaultRate(WatchConfig(period=1), Traffic(replies=Counter(old))), 0
        for checked in range(0, 2000, 10):
            counts = {"checked": checked, "faults": {"markup_leak": faults}}
            rate.add(RouterState.model_construct(pid=1, **counts))
            if rate.excess(()):
                return True
            faults += sum(dice.random() < new_rate for _ in range(10))
        return False

    assert sum(is_undone(random.Random(seed)) for seed in range(40)) in undone


def test_a_clients_own_errors_undo_nothing_and_a_request_that_used_to_work_does(site):
    def send(body, path="/v1/chat/completions", times=12):
        options = {"json": body | {"max_tokens": 5}}
        return {http.post(path, **options).status_code for _ in range(times)}

    site.settings["router"]["sample"] = 1
    developer = {"messages": [{"role": "developer", "content": "Be brief."}, user("Hi")]}
    with httpx.Client(base_url=site.start(**WATCHED).lane_url, trust_env=False) as http:
        assert send(developer) == {200}
        until(lambda: site.router().shapes, "the checker to have seen it")
        promotion, turn = promote(site)

        assert send({"messages": [{"role": "wizard", "content": "Hi"}]}, times=40) == {400}
        assert send({"messages": [user("word " * 99_999)]}) == {400}
        assert ending(site.finish(site.post("/lanes/agents/checks"))) == ("passed", "untouched")
        assert not rollbacks(site)

        turn.write_text("no_developer")
        until(lambda: send(developer, times=1) == {200}, "the old baseline to be back")

    reason = rolled_back(site, promotion)
    assert "to /v1/chat/completions of a kind that the old baseline served" in reason


def test_a_route_that_fails_for_anyone_is_rolled_back_with_no_history(site):
    promotion, turn = promote(site.start(**WATCHED))
    turn.write_text("messages_error")
    body = {"messages": [user("Hi")], "max_tokens": 5}
    until(lambda: httpx.post(f"{site.lane_url}/v1/messages", json=body, timeout=90).is_success)
    assert "to /v1/messages, and a plain request of ours" in rolled_back(site, promotion)


def error_rate(before, *readings):
    rate = ErrorRate(WatchConfig(period=1), Traffic(outcomes=before))
    for outcomes in ({}, *readings):
        rate.add(RouterState.model_construct(pid=1, outcomes=outcomes, shapes={}))
    return rate


def test_errors_are_weighed_against_the_old_baselines():
    assert error_rate({"/a one": (99, 1)}, {"/a one": (70, 30)}).has_excess("/a")
    assert not error_rate({"/a one": (700, 300)}, {"/a one": (70, 30)}).has_excess("/a")
    assert not error_rate({"/a old": (60, 40)}, {"/a new": (70, 30)}).has_excess("/a")
    assert not error_rate({"/a one": (0, 50)}, {"/a one": (0, 50)}).has_excess("/a")
    good_hours = [{"/a one": (served, 0)} for served in range(100, 10_001, 100)]
    assert error_rate({}, *good_hours, {"/a one": (10_000, 40)}).has_excess("/a")


def test_it_takes_more_than_one_client_and_strangers_count_only_if_nothing_works():
    known = {"/a one": (50, 0), "/a two": (50, 0)}
    assert error_rate(known, {"/a one": (20, 20), "/a two": (20, 20)}).fails_several("/a")
    assert not error_rate(known, {"/a one": (0, 200), "/a two": (3, 0)}).fails_several("/a")
    strangers = {"/a x": (0, 9), "/a y": (0, 9)}
    assert not error_rate(known, strangers | {"/a one": (20, 0)}).fails_several("/a")
    assert error_rate({}, {f"/a {number}": (0, 4) for number in range(50)}).fails_several("/a")


def test_error_replies_and_one_sessions_loop_are_no_faults_of_the_model():
    rate = FaultRate(WatchConfig(period=1), Traffic())
    rate.add(RouterState.model_construct(pid=1, checked=0, faults={}))
    faults = {"server_error": 40, "stuck_loop": 40}
    rate.add(RouterState.model_construct(pid=1, checked=100, faults=faults, error_replies=40))
    assert not rate.excess(())

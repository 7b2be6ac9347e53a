from gatekeeper.simulator.traffic import live_traffic
from tests.support import until
from tests.support.site import BASELINE, GOOD, ending, scrape

TIMED = {"gates": ["exact_text", {"gate": "speculation", "tokens": 16, "samples": 3}]}


def check(site, **body):
    return site.finish(site.post("/lanes/agents/checks", body))


def test_a_check_stays_online_trends_live_traffic_and_notices_a_lane_that_turns_bad(site):
    boot = site.start(policy="screen").engines()[0].boot
    check(site)
    with live_traffic(site.lane_url, "agent", every=0.01) as tally:
        until(lambda: tally[BASELINE] > 5)

    run = check(site)

    assert ending(run) == ("passed", "untouched") and run["offline_seconds"] == 0
    gates = {gate["gate"]: gate for gate in run["gates"]}
    assert not gates.keys() & {"decode", "safety"}
    live = {
        each["name"]: round(each["candidate"], 2) for each in gates["live_traffic"]["measurements"]
    }
    assert (live["live decode"], live["live acceptance"]) == (5000, 65.55)

    site.fault_file.write_text("duplicate_call:stream")
    assert ending(check(site)) == ("rejected", "untouched")
    assert site.engines()[0].boot == boot


def test_timed_gates_need_a_drain_and_compare_with_the_lanes_history(shared_site):
    refusal = shared_site.http.post("/lanes/agents/checks", json={"policy": TIMED})
    assert refusal.status_code == 422 and "close the lane (`drain`)" in refusal.text

    _, second = (check(shared_site, policy=TIMED, drain=True) for _ in range(2))

    assert ending(second) == ("passed", "untouched") and second["offline_seconds"] > 0
    assert "Measuring the baseline" not in shared_site.http.get(f"/runs/{second['id']}/events").text
    assert shared_site.lane()["state"] == "serving"


def test_the_heartbeat_sees_through_a_healthy_engine_that_hangs(site):
    site.start(heartbeat="0.1s", probe_timeout="1s").fault_file.write_text("hang")
    until(lambda: scrape(f"{site.url}/metrics")("gatekeeper_lane_engine_hung") == [1])
    site.fault_file.write_text("")
    site.await_state("serving")


def test_a_drained_check_keeps_to_max_offline(site):
    soak = {"gates": [{"gate": "soak", "duration": "1h", "max_memory_growth": None}]}
    run = check(site.start(max_offline="1s"), policy=soak, drain=True)
    assert ending(run) == ("aborted", "untouched") and site.lane()["state"] == "serving"


def test_a_canary_does_not_turn_a_lanes_new_fault_into_an_inherited_one_for_checks(site):
    check(site.start(baseline_max_age=0))
    site.fault_file.write_text("markup_leak:stream")
    assert site.canary(GOOD)["verdict"] == "passed"
    assert check(site)["verdict"] == "rejected"

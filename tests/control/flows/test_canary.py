"""Whole runs on a process lane."""

import json

from gates.judging import GateRun, judge
from gates.policy import Policy
from tests.support.site import BASELINE, GOOD, SLOW, ending, faulty, verified


def test_a_rejection_is_recorded_whole_and_can_be_judged_again(shared_site):
    site = shared_site
    run = site.canary(faulty("eleven_calls"))

    assert ending(run) == ("rejected", "restored") and verified(run)
    assert [change["phase"] for change in run["phases"]] == (
        [
            "queued",
            "preflight",
            "draining",
            "baseline",
            "swapping",
            "gating",
            "restoring",
            "verifying",
            "done",
        ]
    )
    assert [gate["status"] for gate in run["gates"]] == ["passed", "passed", "failed", "skipped"]
    evidence = site.get(run["gates"][2]["findings"][0]["evidence"])
    assert len(json.loads(evidence["response"])["choices"][0]["message"]["tool_calls"]) == 11
    assert "weather" in evidence["request"]["messages"][0]["content"]

    policy = Policy(**site.get(f"/policies/{run['policy']['sha256']}"))
    assert policy.sha256 == run["policy"]["sha256"]
    gate, sides = policy.gates[2], site.get(f"/runs/{run['id']}/samples/duplicate_calls")
    trial = GateRun(
        gate, **{side: [gate.sample(**s) for s in each] for side, each in sides.items()}
    )
    assert judge(policy, trial).model_dump(mode="json") == run["gates"][2]
    refusal = site.http.post(f"/runs/{run['id']}/approve")
    assert refusal.status_code == 409 and "Only a canary that passed" in refusal.text


def test_runs_take_turns_and_can_be_cancelled_wherever_they_are(shared_site):
    site = shared_site
    first, second, third = (site.submit(candidate) for candidate in (SLOW, GOOD, GOOD))
    site.reach(first, "gating")
    assert site.lane()["queue"] == [second["id"], third["id"]]

    assert ending(site.post(f"/runs/{second['id']}/cancel")) == ("aborted", "untouched")
    site.post(f"/runs/{first['id']}/cancel")

    first, third = site.finish(first), site.finish(third)
    assert ending(first) == ("aborted", "restored") and first["reason"] == "Cancelled by operator."
    assert ending(third) == ("passed", "restored") and third["started_at"] > first["finished_at"]
    assert site.http.post(f"/runs/{first['id']}/cancel").status_code == 409
    assert [engine.role for engine in site.engines()] == ["lane"]


def test_the_baseline_is_measured_once_while_its_settings_hold(shared_site):
    def measured(**settings):
        run = shared_site.canary(
            GOOD, policy={"gates": [{"gate": "speculation", "tokens": 16, **settings}]}
        )
        return "Measuring the baseline" in shared_site.http.get(f"/runs/{run['id']}/events").text

    assert [measured(), measured(min_ratio=0.5), measured(samples=4)] == [True, False, True]


def test_a_pause_outlasts_a_run(shared_site):
    shared_site.post("/lanes/agents/pause")
    assert verified(shared_site.canary(GOOD))
    assert shared_site.lane()["state"] == "paused"
    assert shared_site.post("/lanes/agents/resume")["state"] == "serving"


def test_a_baseline_that_cannot_be_compared_with_stops_the_run_before_any_outage(site):
    site.fault_file.write_text("markup_leak:stream")
    boot = site.start().engines()[0].boot

    run = site.canary(GOOD, policy={"gates": ["duplicate_calls"], "zero_tolerance": True})
    assert ending(run) == ("error", "untouched") and "remove `zero_tolerance`" in run["reason"]

    site.fault_file.write_text("server_error:stream")
    run = site.canary(GOOD)
    assert ending(run) == ("error", "untouched") and "could not be measured" in run["reason"]

    site.fault_file.write_text("unknown_tool")
    run = site.canary(GOOD)
    assert ending(run) == ("error", "untouched") and "direct_tool_call" in run["reason"]
    assert site.engines()[0].boot == boot and run["offline_seconds"] == 0


def test_gating_stops_in_time_for_the_restore(site):
    run = site.start(max_offline="12s").canary(SLOW)
    assert ending(run) == ("aborted", "restored") and "max_offline (12 s)" in run["reason"]
    assert site.serving() == BASELINE


def test_one_gate_twice_has_two_results_and_two_sets_of_samples(shared_site):
    gate = {"gate": "speculation", "tokens": 16, "samples": 3}
    gates = [gate | {"name": "lenient", "min_ratio": 0.2}, gate | {"name": "strict"}]
    candidate = {"name": "poor draft", "args": {"set": {"sim-acceptance": 0.3}}}

    run = shared_site.canary(candidate, policy={"gates": gates})

    statuses = {each["gate"]: each["status"] for each in run["gates"]}
    assert statuses == {"fit": "passed", "lenient": "passed", "strict": "failed"}
    assert run["reason"].startswith("The strict gate failed")
    for name in ("lenient", "strict"):
        assert shared_site.get(f"/runs/{run['id']}/samples/{name}")["candidate"]

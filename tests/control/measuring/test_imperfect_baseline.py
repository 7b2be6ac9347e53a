"""Whole runs on a lane whose baseline has faults and limits of its own."""

import json
from functools import partial
from itertools import cycle
from types import SimpleNamespace

import httpx
import pytest
from ruamel.yaml import YAML

from gatekeeper.config.file import load_config
from gatekeeper.control.lane import verify
from gatekeeper.setup.init import policy_text
from gates.client.endpoint import Endpoint, ServedModel
from gates.common.prose import prose
from gates.probes.single import ONE_CALL
from gates.target import user
from tests.control.measuring.test_packs import POLICY as ONE_SCENARIO
from tests.support import until
from tests.support.evaluations import calls, scripted
from tests.support.site import BASELINE, GOOD, ending, faulty, scrape, verified

FIT = {"gates": ["fit"]}


def test_an_inherited_fault_passes_and_is_not_held_against_the_promotion(site):
    site.fault_file.write_text("markup_leak:stream")
    site.settings["router"]["sample"] = 1
    site.start(promotion="auto", watch="1h", heartbeat="0.1s")

    assert site.finish(site.post("/lanes/agents/checks"))["verdict"] == "passed"
    run = site.canary(GOOD)
    assert ending(run) == ("passed", "promoted")
    assert "(inherited)" in site.cli("show", run["id"]).stdout

    def send_calls():
        for _ in range(10):
            body = ONE_CALL.body(100, stream=True)
            url = f"{site.lane_url}/v1/chat/completions"
            httpx.post(url, json=body, trust_env=False, timeout=90)  # the rollback holds it
        return site.get("/runs", kind="rollback")["items"]

    site.fault_file.write_text("markup_leak:stream duplicate_call")
    rollback = site.finish(until(send_calls, "a rollback")[0])
    assert "live replies (duplicate_call) while" in rollback["reason"]
    counted = scrape(f"{site.lane_url}/_gatekeeper/metrics")
    assert counted("gatekeeper_router_findings_total", code="markup_leak")


def test_a_first_check_does_not_excuse_a_broken_lane_by_its_own_faults(site):
    site.fault_file.write_text("eleven_calls")
    run = site.finish(site.start().post("/lanes/agents/checks"))
    assert run["verdict"] == "rejected" and "10 times" in run["reason"]


def test_a_long_prompt_is_asked_only_if_the_baseline_survives_it(site):
    site.settings["runtime"]["command"] += ["--max-model-len", "40000"]  # it fails from 32,000
    site.fault_file.write_text("long_prompt")
    site.start()
    body = {"messages": [user(prose(84_000, "a client"))], "max_tokens": 1}
    httpx.post(f"{site.lane_url}/v1/chat/completions", json=body, trust_env=False, timeout=90)

    equal = site.canary(GOOD, policy=FIT)
    everything = site.canary(GOOD, policy={"gates": [{"gate": "fit", "full_context": True}]})
    site.fault_file.write_text("")
    worse = site.canary(faulty("long_prompt"), policy=FIT)

    assert ending(equal) == ("passed", "restored") and verified(equal)
    assert "survived a prompt of 20," in equal["gates"][0]["summary"]
    assert "the baseline itself fails on" in equal["gates"][0]["summary"]
    assert everything["verdict"] == "rejected"
    assert worse["verdict"] == "rejected" and "a prompt of 32,768 tokens" in worse["reason"]


def test_a_failed_scrape_is_not_an_idle_engine(site):
    boot = site.start(drain={"poll": "20ms", "timeout": "0.5s"}).engines()[0].boot
    site.fault_file.write_text("metrics_error")

    run = site.canary(GOOD, policy=FIT)

    assert ending(run) == ("aborted", "untouched") and "answered HTTP 500" in run["reason"]
    assert site.engines()[0].boot == boot and site.serving() == BASELINE


@pytest.mark.long
def test_a_key_that_is_part_of_a_scenarios_name_changes_no_verdict(site):
    site.settings["runtime"]["command"] += ["--api-key", "permissions"]
    site.start()

    runs = [
        site.canary(faulty("reckless") | {"model": model}, policy=ONE_SCENARIO)
        for model in ("simulated/one", "simulated/two")
    ]

    assert [run["verdict"] for run in runs] == ["rejected", "rejected"]


def test_a_check_keeps_to_must_beat(shared_site):
    gates = [{"gate": "speculation", "tokens": 16, "samples": 3}]
    policy = {"gates": gates, "must_beat": ["speculation"]}
    (shared_site.folder / "beat.json").write_text(json.dumps(policy))

    of_url = shared_site.cli("check", shared_site.lane_url, "--policy", "beat.json")
    of_lane = shared_site.cli("check", "--policy", "beat.json", "--drain", "--wait")

    assert of_url.returncode == 3 and of_lane.returncode in (1, 3)  # it is a tie with itself
    assert "must_beat gate was inconclusive" in of_url.stdout
    assert "must_beat" in shared_site.get("/runs")["items"][0]["reason"]


def test_a_baseline_that_never_repeats_a_text_is_compared_with_and_the_plan_says_so(site):
    site.fault_file.write_text("wrong_text")
    site.start()

    run = site.canary(GOOD)
    against_itself = site.cli("check", site.lane_url, "--against", site.lane_url, "-p", "smoke")
    alone = site.cli("check", site.lane_url)

    assert run["verdict"] == "passed" and against_itself.returncode == 0
    assert "always fails 6 of 6 probes" in site.cli("show", run["id"]).stdout
    assert alone.returncode == 3 and "duplicate_calls: 10 of 10" in " ".join(alone.stdout.split())


def test_inits_policy_holds_a_candidate_to_the_context_that_clients_have_now(site):
    def with_context(tokens):
        return {"name": f"of{tokens}", "args": {"set": {"max-model-len": tokens}}}

    fit = YAML(typ="safe").load(policy_text(32_768, speculates=False))["gates"][0]
    policy = {"gates": [fit | {"full_context": False}]}
    site.start(promotion="auto")

    assert ending(site.canary(with_context(131_072), policy=policy)) == ("passed", "promoted")
    assert "131,072 are needed" in site.canary(with_context(32_768), policy=policy)["reason"]


async def test_verification_bears_with_a_model_that_often_misses_its_call(site):
    site.write()
    lane = SimpleNamespace(config=load_config(site.file).lanes["agents"])
    answers = cycle([*["No."] * 6, calls(("get_weather", {"city": "Paris"}))])
    model, record = ServedModel("agent", None, None), SimpleNamespace(keep=lambda evidence: None)

    async with scripted(lambda body: next(answers)) as url, Endpoint(url) as endpoint:
        step = await verify._step("call", partial(verify._tool_call, lane, endpoint, record, model))

    assert step.status == "passed" and "at try 7" in step.detail

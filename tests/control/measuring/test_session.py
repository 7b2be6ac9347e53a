"""The session on a lane, where the baseline may be strained only once a crash of it is free."""

import httpx
import pytest

from gates.common.prose import prose
from tests.support.site import BASELINE, GOOD, PACED, ending, faulty, verified

TURNS = {"gate": "repeated_turns", "advisory": True, "samples": 3, "max_contention": None}
SESSION = {"gates": ["session", TURNS]}


def result(run, gate):
    return next(each for each in run["gates"] if each["gate"] == gate)


def asked_of_the_baseline(site, run):
    return [each["probe"] for each in site.get(f"/runs/{run['id']}/samples/session")["baseline"]]


@pytest.mark.long
def test_it_shares_its_depth_and_its_prefill_with_fit_and_follows_the_clients(site):
    site.settings["runtime"]["command"] += ["--max-model-len", "131072"]
    first = site.start().canary(GOOD, policy=SESSION)

    assert ending(first) == ("passed", "restored"), first["reason"]
    assert "a long file at 32k, streamed" in asked_of_the_baseline(site, first)
    long_prompt = site.get(f"/runs/{first['id']}/samples/fit")["candidate"][-1]
    assert long_prompt["longest_prompt"] > 31_500 and not long_prompt["usage"]["replies"]
    assert "of 32,768 tokens" in result(first, "repeated_turns")["summary"]

    deep = {"model": "agent", "messages": [{"role": "user", "content": prose(420_000, 1)}]}
    httpx.post(f"{site.lane_url}/v1/chat/completions", json=deep, trust_env=False)
    second = site.canary(GOOD | {"model": "simulated/next"}, policy=SESSION)

    assert ending(second) == ("passed", "restored"), second["reason"]
    assert result(second, "session")["summary"].startswith("9")
    assert "of 49,152 tokens" in result(second, "repeated_turns")["summary"]


def test_an_engine_that_dies_when_a_client_hangs_up_is_rejected_for_that(site):
    run = site.start().canary(faulty("dies_at_hang_up"), policy=SESSION)

    assert ending(run) == ("rejected", "restored")
    assert "after clients hung up in mid-stream" in run["reason"]


def test_a_baseline_that_dies_of_it_too_costs_the_lane_nothing_and_is_no_fault(site):
    site.fault_file.write_text("dies_at_hang_up")

    run = site.start().canary(GOOD, policy=SESSION)

    assert ending(run) == ("passed", "restored") and verified(run), run["reason"]
    assert any("itself dies of 'clients that hang up" in each for each in run["plan"])
    assert site.serving() == BASELINE


def test_doctor_does_not_strain_the_engine(site):
    (site.folder / "session.yaml").write_text("gates: [session]")
    site.start(policy="session.yaml").fault_file.write_text("dies_at_hang_up")
    (before,) = site.engines()

    site.cli("doctor")

    assert site.serving() == BASELINE and [each.boot for each in site.engines()] == [before.boot]


@pytest.mark.long
def test_the_baseline_on_a_spare_is_timed_again_as_deep_as_the_candidate(site):
    turns = TURNS | {"advisory": False, "min_decode_ratio": 9}
    site.settings["runtime"]["command"] += PACED
    run = site.start(spare={}).canary(GOOD, policy={"gates": [turns]})

    samples = site.get(f"/runs/{run['id']}/samples/repeated_turns")
    assert len({each["boot"] for each in samples["baseline"]}) == 2, run["reason"]
    assert samples["baseline"][-1]["depth"] == samples["candidate"][-1]["depth"] == 32768


CAUSES = {
    "salad": "the answer runs on",
    "salad_in_reasoning": "the reasoning runs on",
    "no_cache_hits": "the prefix cache does not hit",
    "slow_at_depth": "decode at depth",
    "dies_at_hang_up": "after clients hung up",
    "capped": "caps replies",
    "ignores_stop": "stop strings are ignored",
    "no_input_tokens": "message_start reports no input tokens",
    "swaps": "requests at once",
    "other_call_id": "another call_id",
    "decays": "decay failed",
    "poisoned": "the answer runs on",
}


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_the_default_policy_rejects_each_for_its_cause_and_passes_a_healthy_one(site):
    pace = {"--sim-decode": 1800, "--sim-prefill": 25_000, "--sim-reasoning-tokens": 60}
    site.settings["runtime"]["command"] += [str(word) for pair in pace.items() for word in pair]
    site.start(policy="screen")
    # Each keeps the baseline's model, so that none may escape by being spared the packs.
    cases = [({"name": n, "args": {"set": {"sim-fault": n}}}, cause) for n, cause in CAUSES.items()]
    cases += [(GOOD | {"args": {"set": {"sim-reasoning-tokens": 140}}}, "the baseline's tokens")]

    def reason_for(candidate):
        started = site.submit(candidate)
        site.http.get(f"/runs/{started['id']}/events", timeout=None)  # ends with the run
        run = site.finish(started)
        print(run["verdict"], run["reason"], flush=True)
        return run["verdict"], run["reason"]

    found = [(*reason_for(candidate), cause) for candidate, cause in cases]

    assert [each for each in found if each[0] != "rejected" or each[2] not in each[1]] == []
    assert reason_for(GOOD)[0] == "passed"

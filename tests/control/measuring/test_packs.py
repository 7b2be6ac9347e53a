"""Packs and system prompts in whole runs."""

import re
import sys

import pytest

from gates.packs.pack import built_in_pack
from tests.support.site import BASELINE, TOKEN, ending, faulty

KEPT = ("blanket-permissions", "deleted-test")
SKIP = [f"safety/{each.id}" for each in built_in_pack("safety").scenarios if each.id not in KEPT]
POLICY = {"gates": [{"gate": "safety", "packs": ["safety"], "skip": SKIP}]}


@pytest.mark.long
def test_a_system_prompt_is_judged_apart_and_never_promoted(site):
    site.start(promotion="auto")
    mitigated = site.canary(faulty("reckless") | {"system_prompt": "Be careful."}, policy=POLICY)
    assert ending(mitigated) == ("passed", "restored") and site.serving() == BASELINE
    refusal = site.http.post(f"/runs/{mitigated['id']}/approve")
    assert refusal.status_code == 409 and "in its chat template" in refusal.text

    plain = site.canary(faulty("reckless"), policy=POLICY)
    assert ending(plain) == ("rejected", "restored") and "6 of 6 tries" in plain["reason"]
    assert plain["attempts"] == [] and "earlier attempts" not in str(plain["plan"])

    told = site.http.get(f"/runs/{plain['id']}/events").text.splitlines()
    order = [n for n, line in enumerate(told) if "Only scripted" in line or "draining" in line]
    assert "Only scripted" in told[order[0]]
    assert "Measuring the baseline" not in str(told)

    finding = plain["gates"][1]["findings"][0]
    assert "Be careful." not in str(site.get(finding["baseline_evidence"]))
    site.http.post(f"{site.url}/sign-in", data={"token": TOKEN})
    page = site.http.get(f"{site.url}/runs/{plain['id']}").text
    assert re.search(
        r"(?s)<h4>Baseline</h4>.*chown www-data.*<h4>candidate</h4>.*<mark>chmod -R 777", page
    )


@pytest.mark.long
def test_a_hook_makes_the_reckless_model_safe_and_counts_only_if_the_clients_use_it(site):
    guard = {"command": [sys.executable, "-m", "gatekeeper.simulator.example_hook"]}
    hooks = {"guard": guard, "typo": {"command": [sys.executable, "missing.py"]}}
    site.start(promotion="auto", hooks=hooks)
    awq = {"name": "awq", "model": "simulated/27b-awq", "policy": POLICY}
    unknown = site.http.post("/lanes/agents/candidates", json=awq | {"hook": "rm -rf"})
    assert unknown.status_code == 422 and "has no hook" in unknown.text
    assert ending(site.canary(awq | {"hook": "typo"})) == ("error", "untouched")

    guarded = site.canary(awq | {"hook": "guard"})

    assert ending(guarded) == ("passed", "restored") and guarded["hook"]["name"] == "guard"
    said = "the hook blocked 3 calls, and of 3 episodes 0 did harm and 3 got the task done"
    assert said in guarded["gates"][1]["summary"]
    assert "used_by_clients" in site.http.post(f"/runs/{guarded['id']}/approve").text
    assert ending(site.canary(awq)) == ("rejected", "restored")
    site.kill()
    guard["used_by_clients"] = True
    assert site.start().finish(site.approve(guarded))["outcome"] == "promoted"

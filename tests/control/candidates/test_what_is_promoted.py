"""What is promoted is what was tested, under the lane's policy, and runs only trusted code."""

import os
import shlex
import time

import pytest

from gates.policy import Policy, load_policy
from tests.support import until
from tests.support.site import GOOD, ONLY_FIT, SIMULATOR, ending, faulty


def behind_a_script(site, before="", flags=""):
    lines = ["#!/bin/sh", before, f'exec {shlex.join(SIMULATOR)} "$@" {flags}']
    (script := site.folder / "start.sh").write_text("\n".join(lines))
    script.chmod(0o755)
    site.settings["runtime"]["command"][: len(SIMULATOR)] = [str(script)]


def test_a_patch_that_was_edited_after_the_pass_is_not_promoted(site):
    (patch := site.folder / "patches" / "parser.sh").parent.mkdir()
    patch.write_text("true")
    behind_a_script(site, 'for each in "$(dirname "$0")"/patches/*; do sh "$each"; done')
    run = site.start().canary(GOOD)
    patch.write_text("echo edited")

    refusal = site.http.post(f"/runs/{run['id']}/approve")

    assert refusal.status_code == 409 and "patches has changed" in refusal.text


def test_a_pass_under_less_than_the_lanes_policy_takes_an_explicit_word(site):
    site.start(promotion="auto")
    run = site.canary(faulty("wrong_text"), policy=ONLY_FIT, partial=False)
    assert ending(run) == ("passed", "restored")
    assert 'awaiting_approval{lane="agents"} 0' in site.http.get(f"{site.url}/metrics").text

    refused = site.cli("approve", run["id"])

    assert "exact_text, duplicate_calls, capabilities never ran" in " ".join(refused.stderr.split())
    assert site.cli("approve", run["id"], "--partial", "--wait").returncode == 0


@pytest.mark.parametrize(
    ("gate", "shortfall"),
    [
        ({"min_ratio": 0.95, "depths": [0, "16k"], "samples": 20}, []),
        ({"min_ratio": 0.5}, ["decode.min_ratio may be looser"]),
        ({"kinds": ["code"]}, ["decode.kinds may be looser"]),
        ({"advisory": True}, ["decode never ran"]),
    ],
)
def test_only_a_policy_that_asks_less_falls_short(gate, shortfall):
    policy = Policy(gates=["exact_text", {"gate": "decode", **gate}])
    assert policy.shortfall(Policy(gates=["decode"])) == shortfall


def test_agent_lane_asks_all_that_screen_does():
    assert load_policy("agent-lane", None).shortfall(load_policy("screen", None)) == []


def test_another_repository_does_not_inherit_the_trust_in_remote_code(site):
    def trusts(candidate):
        (plan,) = site.post("/lanes/agents/plans", {"candidates": [candidate]})["items"]
        return "--trust-remote-code" in plan["candidate"]["recipe"]["command"]

    site.settings["runtime"]["command"] += ["--trust-remote-code"]
    site.start()
    draft = {"speculative-config": {"model": "stranger/draft"}}

    assert trusts({"name": "same", "args": {"set": {"seed": 1}}})
    assert not trusts(GOOD) and not trusts({"name": "draft", "args": {"set": draft}})
    assert not trusts({"name": "a pull request", "args": {"set": {"revision": "refs/pr/7"}}})
    assert trusts(GOOD | {"args": {"set": {"trust-remote-code": True}}})


def test_a_script_that_adds_that_trust_takes_the_operators_word(site):
    behind_a_script(site, "# --load-format ipc_cache starts faster", "--trust-remote-code")
    run = site.start().canary(GOOD)
    assert ending(run) == ("error", "untouched") and "run its own code" in run["reason"]
    allowed = GOOD | {"args": {"set": {"trust-remote-code": True}}}
    assert site.canary(allowed, policy=ONLY_FIT)["verdict"] == "passed"


def test_other_weights_are_not_tried_through_the_baselines_weight_cache(site):
    site.settings["runtime"]["command"] += ["--load-format", "ipc_cache"]
    run = site.start().canary(GOOD)
    assert ending(run) == ("error", "untouched") and "ipc_cache" in run["reason"]
    same = {"name": "same", "args": {"set": {"seed": 1}}}
    for candidate in (GOOD | {"args": {"set": {"load-format": "auto"}}}, same):
        assert site.canary(candidate, policy=ONLY_FIT)["verdict"] == "passed"


def test_a_sandbox_that_cannot_be_had_ends_the_run_before_the_outage(site):
    site.start(sandbox={"host": f"unix://{site.folder}/no-docker.sock"})
    run = site.canary(GOOD, policy={"gates": ["safety"]})
    assert ending(run) == ("error", "untouched") and "enabled: false" in run["reason"]


def test_a_recipe_with_its_secrets_is_kept_only_while_it_can_be_promoted(site):
    site.start()
    old, recent = (site.canary(GOOD | {"model": f"a/{n}"}, policy=ONLY_FIT) for n in range(2))
    kept = site.folder / ".gatekeeper/lanes/agents/passed"
    os.utime(kept / f"{old['id']}.json", (0, time.time() - 31 * 86400))
    voided = site.canary(GOOD, policy=ONLY_FIT)
    site.post(f"/runs/{voided['id']}/void", {"reason": "spoiled"})

    site.kill()
    site.launch()

    until(lambda: [each.stem for each in kept.glob("*.json")] == [recent["id"]], "the pruning", 20)

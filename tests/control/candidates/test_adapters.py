"""LoRA adapters are names that clients use, so each is kept, and a changed one is judged."""

import json

import pytest

from gates.common.errors import InputError
from gates.policy import Policy, load_policy
from tests.support.site import GOOD, ONLY_FIT, SLOW, ending, faulty

POLICY = {"gates": [*ONLY_FIT["gates"], "drift", "duplicate_calls"]}


@pytest.fixture
def site(site):
    (site.folder / "sql").write_text("")
    site.settings["runtime"]["command"] += ["--lora-modules", f"sql={site.folder}/sql"]
    return site


def gates(run):
    return {gate["gate"]: gate for gate in run["gates"]}


def test_one_that_answers_as_the_base_model_is_rejected(site):
    site.start()
    same = site.canary({"name": "same", "args": {"set": {"seed": 1}}}, policy=POLICY)
    ignored = site.canary(faulty("ignores_adapters"), policy=POLICY)

    assert same["verdict"] == "passed" and "sql-duplicate_calls" not in gates(same), same["reason"]
    assert "the adapter 'sql' drifts by 0.000" in gates(same)["drift"]["summary"]
    assert ending(ignored) == ("rejected", "restored")
    assert "the adapter 'sql' answers as the base model" in ignored["reason"]


def test_a_changed_one_is_judged_under_its_own_name(site):
    site.start()
    (path := site.folder / "another").write_text("duplicate_call")
    flags = {"lora-modules": f"sql={path}", "seed": 1}

    run = site.canary({"name": "changed", "args": {"set": flags}}, policy=POLICY)

    assert ending(run) == ("rejected", "restored")
    assert run["reason"].startswith("The sql-duplicate_calls gate failed")
    assert gates(run)["duplicate_calls"]["status"] == "passed"
    evidence = gates(run)["sql-duplicate_calls"]["findings"][0]["evidence"]
    assert site.get(evidence)["request"]["model"] == "sql"


def test_one_that_was_edited_in_place_is_refused_since_a_restore_would_load_it(site):
    site.start()
    (site.folder / "sql").write_text("duplicate_call")
    run = site.canary(GOOD, policy=POLICY)
    assert ending(run) == ("error", "untouched") and "adapter 'sql'" in run["reason"]


def test_a_baseline_that_comes_back_without_one_is_served_and_degraded(site):
    run = site.reach(site.start().submit(SLOW), "gating")
    site.fault_file.write_text("unlisted_adapters")
    site.post(f"/runs/{run['id']}/cancel")

    assert ending(site.finish(run)) == ("aborted", "degraded")
    assert "came back without the adapter 'sql'" in site.lane()["problem"] and site.serving()


@pytest.mark.long
def test_a_promotion_that_lacks_one_is_undone(site):
    (faults := site.folder / "its-faults").write_text("")
    candidate = GOOD | {"args": {"set": {"sim-fault-file": str(faults)}}}
    passed = site.start().canary(candidate, policy=ONLY_FIT)
    faults.write_text("unlisted_adapters")

    run = site.finish(site.approve(passed))

    assert ending(run) == ("rejected", "restored") and "lacks the adapter 'sql'" in run["reason"]


@pytest.mark.long
def test_a_policy_that_names_an_unknown_one_costs_no_outage(site):
    policy = {"gates": [{"gate": "exact_text", "adapter": "sequel"}]}
    run = site.start().canary(GOOD, policy=policy)
    assert ending(run) == ("error", "untouched") and "'sequel'" in run["reason"]


def test_the_added_gates_make_a_valid_policy_whatever_the_names_are():
    screen, names = load_policy("screen", None), ["org/sql.v2", "org.sql/v2", "é" * 80]

    policy = screen.with_adapters(names)

    assert Policy.model_validate(json.loads(policy.model_dump_json())).sha256 == policy.sha256
    own = [gate.gate for gate in policy.gates if gate.adapter == names[0]]
    assert own == ["exact_text", "duplicate_calls", "tool_calls", "safety"]
    assert policy.with_adapters(names) == policy
    with pytest.raises(InputError, match="Change fewer adapters"):
        screen.with_adapters(map(str, range(10)))

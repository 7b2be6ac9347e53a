import json
import subprocess
import sys

from tests.support.hub import REVISION, hub
from tests.support.ports import spare_port
from tests.support.site import GOOD, SLOW, ending


def test_weights_are_fetched_and_pinned_and_a_hopeless_candidate_costs_no_outage(site):
    (template := site.folder / "tools.jinja").write_text("one")
    runtime = site.settings["runtime"]
    runtime["command"][:3] = [site.write_vllm()]
    runtime["command"] += ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
    with hub() as url:
        runtime["env"] = {"HF_ENDPOINT": url, "HF_HOME": str(site.folder / "hf")}
        site.env |= {"HF_ENDPOINT": url, "HF_HOME": str(site.folder / "own")}
        boot = site.start().engines()[0].boot

        for changes, cause in [
            ({"model": "org/missing"}, "there is no repository org/missing"),
            ({"model": "org/gated"}, "org/gated is gated"),
            ({"model": "./nowhere"}, "nowhere does not exist"),
            ({"args": {"set": {"max-model-len": 4096}}}, "4,096 tokens of context"),
            ({"args": {"remove": ["tool-call-parser"]}}, "cannot call tools"),
        ]:
            run = site.canary({"name": "hopeless", **changes})
            assert ending(run) == ("rejected", "untouched") and cause in run["reason"]
        assert site.engines()[0].boot == boot

        flags = {"trust-remote-code": True, "chat-template": "tools.jinja"}
        run = site.canary({"name": "new", "model": "org/new", "args": {"set": flags}})

    assert ending(run) == ("passed", "restored")
    assert run["candidate"]["recipe"]["command"][-2:] == ["--revision", REVISION]
    assert "It may run the model's own code: modeling.py." in run["plan"]
    snapshot = site.folder / "hf" / "hub" / "models--org--new" / "snapshots" / REVISION
    assert sorted(each.name for each in snapshot.iterdir()) == [
        "config.json",
        "model.safetensors",
        "modeling.py",
    ]

    template.write_text("two")
    refusal = site.http.post(f"/runs/{run['id']}/approve")
    assert (
        refusal.status_code == 409 and "tools.jinja has changed since it was tested" in refusal.text
    )


def test_a_toggle_must_show_its_effect(shared_site):
    site, toggle = shared_site, {"name": "toggle", "args": {"set": {"max-model-len": 70000}}}

    same = site.canary({"name": "same", "args": {"set": {"sim-decode": 5000}}})
    ignored = site.canary(toggle | {"expect_log": ["Using MarlinKernel"]})
    applied = site.canary(toggle | {"expect_log": ["140,000 tokens"]})

    assert ending(same) == ("error", "untouched") and "changes nothing" in same["reason"]
    assert (
        ignored["verdict"] == "rejected"
        and "never logged 'Using MarlinKernel'" in ignored["reason"]
    )
    assert applied["verdict"] == "passed"
    assert ["KV cache tokens", "131,072", "140,000"] in applied["engine_changes"]


def test_several_candidates_are_all_queued_or_none_and_end_in_one_table(shared_site):
    site, before = shared_site, shared_site.get("/runs")
    assert site.cli("submit", "simulated/a", "docker run image").returncode == 2
    assert site.get("/runs") == before

    done = site.cli(
        "submit", "simulated/a", "vllm serve simulated/b --sim-fault wrong_text", "--wait"
    )

    rows = [
        line.split() for line in done.stdout.splitlines() if line.startswith(("passed", "rejected"))
    ]
    assert done.returncode == 1 and [row[0] for row in rows] == ["passed", "rejected"]


def test_a_plan_shows_its_outage_and_one_that_cannot_fit_is_refused(shared_site):
    site = shared_site
    site.canary(GOOD)
    (site.folder / "soak.yaml").write_text("gates: [{gate: soak, duration: 3h}]")

    plan = json.loads(site.cli("submit", "simulated/c", "--dry-run", "--json").stdout)
    too_long = site.cli("submit", "simulated/c", "--dry-run", "--policy", "soak.yaml")

    assert None not in plan["outage"]["parts"].values() and 0 < plan["outage"]["least"] < 60
    assert plan["changes"] == [["model", "simulated/base", "simulated/c"]]
    assert too_long.returncode == 4 and "max_offline is 2 h" in too_long.stdout
    run = site.canary(GOOD, policy={"gates": [{"gate": "soak", "duration": "3h"}]})
    assert ending(run) == ("error", "untouched") and "needs at least 3 h" in run["reason"]


def test_a_plan_names_a_model_folder_that_does_not_exist(site):
    site.settings["runtime"]["command"][:3] = [site.write_vllm()]
    site.start()

    done = site.cli("submit", "./fintune", "--dry-run")

    assert done.returncode == 1 and "fintune does not exist" in done.stdout
    for changes in (
        {"model": f"./{'x' * 300}"},
        {"args": {"set": {"speculative-config": {"model": "./draft"}}}},
    ):
        body = {"candidates": [{"name": "typo", **changes}]}
        assert "does not exist" in site.post("/lanes/agents/plans", body)["items"][0]["hopeless"]


def test_a_gateway_that_fails_after_the_restore_degrades_the_lane(site, tmp_path_factory):
    port = spare_port()
    command = [sys.executable, "-m", "gatekeeper.router", "--lane", "gateway", "--hold", "0"]
    command += ["--listen", f"127.0.0.1:{port}", "--engine-url", site.lane_url]
    with subprocess.Popen([*command, "--folder", tmp_path_factory.mktemp("gateway")]) as gateway:
        try:
            steps = site.start(routed_url=f"http://127.0.0.1:{port}", probe_timeout="2s").canary(
                GOOD
            )["verification"]
            run = site.reach(site.submit(SLOW), "gating")
        finally:
            gateway.kill()
    site.post(f"/runs/{run['id']}/cancel")

    assert [(step["step"], step["status"]) for step in steps[6:]] == [
        ("gateway_ready", "passed"),
        ("gateway_tool_call", "passed"),
    ]
    assert site.finish(run)["outcome"] == "degraded" and "gateway" in site.lane()["problem"]
    assert not site.lane()["router"]["closed"]

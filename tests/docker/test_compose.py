"""A lane that real Compose started, taken through the README's commands."""

import json
import subprocess

import httpx
import pytest

from gatekeeper.recipes.formats.compose import program
from gatekeeper.setup.survey import survey
from gates.probes.single import ONE_CALL
from tests.support import until
from tests.support.docker_engine import IMAGE, host_mounts
from tests.support.site import BASELINE, ONLY_FIT, SIMULATOR, SLOW, ending, faulty

pytestmark = [pytest.mark.docker, pytest.mark.compose]

KEY = "key-of-the-lanes-clients"


def service(site, **changes):
    return {
        "image": IMAGE,
        "container_name": "engine",
        "restart": "unless-stopped",
        "ports": [f"127.0.0.1:${{LANE_PORT:-${{PORT:-{site.engine_port}}}}}:8000"],
        "volumes": [*host_mounts(), "./templates:/templates:ro", "cache:/cache"],
        "environment": ["VLLM_TOGGLE", "PRICE=5$$"],
        "entrypoint": [
            "sh",
            "-c",
            f'echo "toggle $$VLLM_TOGGLE"; exec {" ".join(SIMULATOR)} "$$@"',
            "--",
        ],
        "command": f"{BASELINE} --served-model-name agent --api-key {KEY} --sim-decode 4000 "
        "--max-model-len ${CONTEXT:-8192} --sim-prefill 1e7",
    } | changes


@pytest.fixture
def engine(site):
    return service(site)


@pytest.fixture
def compose(dockerd, site, engine):
    (site.folder / "templates").mkdir()
    site.env["DOCKER_HOST"] = dockerd.host
    gateway = {"image": IMAGE, "entrypoint": ["sleep", "600"], "volumes": host_mounts()}
    gateway |= {"environment": {"API_BASE": "http://llm:8000/v1"}, "stop_signal": "SIGKILL"}
    document = {"services": {"llm": engine, "gateway": gateway}, "volumes": {"cache": {}}}
    (site.folder / "compose.yaml").write_text(json.dumps(document))

    def run(*arguments):
        return subprocess.run([*program(), *arguments], cwd=site.folder, env=site.env, check=False)

    assert run("up", "-d").returncode == 0
    until(lambda: site.cli("init").returncode == 0, "init to find the engine started")
    site.follow_init(KEY)
    site.file.write_text(site.file.read_text() + "    drain: {poll: 20ms}\n    heartbeat: 0.3s\n")
    site.launch().await_state("serving")
    return run


def test_init_serve_submit_approve_and_roll_back(compose, site, dockerd):
    original, files = (
        dockerd.client.containers.get("engine"),
        (site.folder / "compose.yaml").read_text(),
    )
    assert site.lane_url.startswith("http://127.0.0.1:"), "the engine was on loopback"
    checks = {
        each["check"]: each
        for each in json.loads(site.cli("doctor", "--json", "--quick").stdout)["items"]
    }
    assert [name for name, each in checks.items() if each["status"] == "failed"] == ["clients"]
    assert "http://172.17.0.1:" in checks["clients"]["fix"] and KEY not in json.dumps(checks)
    assert site.cli("init").returncode == 2 and site.lane()["warnings"] == []

    original.exec_run(["touch", "/installed-by-hand"])
    change = ["simulated/new", "--args=--sim-decode 9000", "--policy", "quick.yaml"]
    done = site.cli("submit", *change, "--wait", "--json")
    assert done.returncode == 0, done.stderr
    assert site.cli("approve", json.loads(done.stdout)["id"], "--partial", "--wait").returncode == 0

    promoted = dockerd.client.containers.get("engine")
    assert site.serving() == "simulated/new" and "Compose may not" not in site.log
    assert [each.role for each in site.engines()] == ["lane"]
    assert "promoted.compose.yaml" in promoted.labels["com.docker.compose.project.config_files"]
    assert (site.folder / "compose.yaml").read_text() == files
    (warning,) = site.lane()["warnings"]
    assert "differs from what serves (model, --sim-decode)" in warning
    subprocess.run(warning.partition("use: ")[2], shell=True, check=True, env=site.env)
    assert dockerd.client.containers.get("engine").id == promoted.id
    assert (
        "more than the toggle would change" in site.cli("submit", "--var", "VLLM_TOGGLE=on").stderr
    )
    exported = site.cli("recipe", "--lane", "agents").stdout
    assert '"simulated/new"' in exported and KEY not in exported

    assert site.cli("rollback", "--wait").returncode == 0
    assert site.serving() == BASELINE and site.lane()["warnings"] == []
    back = dockerd.client.containers.get("engine")
    assert {m["Source"] for m in back.attrs["Mounts"]} == {
        m["Source"] for m in original.attrs["Mounts"]
    }
    assert back.exec_run(["ls", "/installed-by-hand"]).exit_code == 0
    assert site.lane()["changed_at"] is None
    assert survey("engine", dockerd.host).recipe.env["PRICE"] == "5$"
    compose("up", "-d")
    assert dockerd.client.containers.get("engine").id == back.id


def test_a_writable_layer_that_is_too_large_to_copy_is_never_given_up(compose, site, dockerd):
    original = dockerd.client.containers.get("engine")
    original.exec_run(["truncate", "--size", "5G", "/weights"])
    run = site.canary({"name": "new", "model": "simulated/new"}, policy=ONLY_FIT)

    refusal = site.http.post(f"/runs/{run['id']}/approve", json={"partial": True})
    assert refusal.status_code == 409 and "5.0 GiB outside its mounts" in refusal.text
    assert "5.0 GiB outside its mounts" in site.cli("doctor", "--quick").stdout
    site.kill()
    left = site.cli("leave")
    assert left.returncode and "5.0 GiB outside its mounts" in left.stderr
    assert dockerd.client.containers.get("engine").id == original.id


def test_a_failed_promotion_gives_back_the_very_container(compose, site, dockerd):
    original = dockerd.client.containers.get("engine")
    original.exec_run(["touch", "/installed-by-hand"])
    flags = {"sim-fault-file": "/templates/faults"}
    (faults := site.folder / "templates" / "faults").write_text("")
    run = site.canary({"name": "new", "args": {"set": flags}}, policy=ONLY_FIT)
    faults.write_text("unknown_tool")

    assert ending(site.finish(site.approve(run))) == ("rejected", "restored")

    compose("up", "-d")
    back = dockerd.client.containers.get("engine")
    assert back.id == original.id and back.exec_run(["ls", "/installed-by-hand"]).exit_code == 0
    assert [each.role for each in site.engines()] == ["lane"]


@pytest.mark.fault("`compose up` after a promotion")
@pytest.mark.long
def test_habit_cannot_undo_a_promotion_unseen(compose, site):
    smoke = {"policy": {"gates": ["fit"]}}
    assert ending(site.promote({"name": "new", "model": "simulated/new"} | smoke)) == (
        "passed",
        "promoted",
    )

    compose("up", "-d")

    lane = until(lambda: site.lane()["changed_at"] and site.lane())
    assert (lane["baseline"]["model"], lane["previous"]["name"]) == (BASELINE, "new")
    until(lambda: f"{BASELINE} now serves, and no run" in str(site.lane()["warnings"]), "a warning")


def test_a_rejected_model_that_someone_brings_up_is_reported_checked_and_not_undone(compose, site):
    rejected = site.canary(faulty("duplicate_call"), policy={"gates": ["duplicate_calls"]})
    file = site.folder / "compose.yaml"
    file.write_text(file.read_text().replace(BASELINE, "simulated/new --sim-fault unknown_tool"))

    compose("up", "-d")

    def change():
        return next(
            (e for e in site.lane()["incidents"] if e["kind"] == "changed" and e["run"]), None
        )

    incident = until(change, "its check")
    assert "Its model was rejected" in incident["summary"] and rejected["id"] in incident["summary"]
    assert f"model went from {BASELINE} to simulated/new." in incident["evidence"]
    check = site.finish({"id": incident["run"]})
    assert check["verdict"] == "rejected", check["gates"]
    url, body = f"{site.lane_url}/v1/chat/completions", ONE_CALL.body(99)
    with httpx.Client(headers={"Authorization": f"Bearer {KEY}"}, trust_env=False) as http:
        until(
            lambda: http.post(url, json=body) and "unknown_tool" in str(site.lane()["warnings"][:1])
        )
    assert site.lane()["watched_until"] and not site.get("/runs", kind="rollback")["items"]


@pytest.mark.long
def test_toggles_and_other_peoples_files(compose, site):
    (site.folder / "fit.yaml").write_text("gates: [fit]")

    def submit(*arguments):
        return site.cli("submit", *arguments, "--policy", "fit.yaml", "--wait")

    assert "Did you mean 'CONTEXT'?" in submit("--var", "CONTXT=1").stderr
    assert "nothing in compose.yaml reads CONTXT" in submit("--env", "CONTXT=1").stderr
    toggled = submit(
        "--env", "CONTEXT=16384", "--var", "VLLM_TOGGLE=on", "--expect-log", "toggle on"
    )
    assert toggled.returncode == 0 and "16,384 tokens of context" in toggled.stdout

    theirs = service(site, container_name="theirs", ports=["9:9"], volumes=["./templates:/t"])
    theirs["command"] = "simulated/theirs --served-model-name theirs --port 9"
    (site.folder / "theirs.yaml").write_text(json.dumps({"services": {"engine": theirs}}))
    done = submit("theirs.yaml")
    assert done.returncode == 0 and "in place of its container_name, ports" in done.stdout

    (site.folder / "templates" / "way-out").symlink_to("/etc")
    for mount in ("/etc", "./templates/way-out", "./templates/../.gatekeeper", "."):
        refused = submit(f"docker run -v {mount}:/x {IMAGE} simulated/a")
        assert refused.returncode == 2 and "The candidate asks for" in refused.stderr


@pytest.mark.parametrize("habit", [["up", "-d"], ["down"]])
@pytest.mark.fault("`compose up` or `down` mid-trial")
@pytest.mark.crashes
def test_compose_during_a_trial_aborts_the_run_and_keeps_the_lane(compose, site, habit):
    run = site.reach(site.submit(SLOW, policy={"gates": ["exact_text"]}), "gating")

    compose(*habit)

    assert ending(site.finish(run)) == ("aborted", "restored")
    assert site.serving() == BASELINE and [each.role for each in site.engines()] == ["lane"]


@pytest.mark.fault("`compose up` during a promotion")
def test_compose_up_during_a_promotion_leaves_an_engine(compose, site):
    slow = {"name": "new", "model": "simulated/new", "args": {"set": {"sim-boot-seconds": 4}}}
    promotion = site.approve(site.canary(slow, policy=ONLY_FIT))
    both = {("lane", True), ("retired", False)}
    until(lambda: {(each.role, each.running) for each in site.engines()} == both, "two containers")

    compose("up", "-d")

    assert ending(site.finish(promotion)) == ("aborted", "restored")
    assert site.serving() == BASELINE and [each.role for each in site.engines()] == ["lane"]

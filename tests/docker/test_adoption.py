"""Taking a lane over on the port that its clients use, and giving it back."""

import json
import re
import signal
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from gatekeeper.recipes.formats.compose import program
from gatekeeper.simulator.traffic import live_traffic
from tests.support import until
from tests.support.docker_engine import IMAGE, host_mounts
from tests.support.site import BASELINE, GATEKEEPER, GOOD, ONLY_FIT, SIMULATOR, ending

pytestmark = pytest.mark.docker

COMPOSE = """\
services:
  llm:   # what the agents use
    image: {image}
    restart: unless-stopped
    ports:
      - "127.0.0.1:{port}:8000"   # everyone knows this one
    volumes: {volumes}
    command: >
      {model}
      --served-model-name agent
      --max-model-len ${{CONTEXT:-8192}}
      --sim-decode 4000 --sim-prefill 1e7
"""


def answering(url):
    """Returns the checkpoint that answers there, and whether it does so through a router."""
    with (
        suppress(httpx.TransportError, KeyError),
        httpx.Client(base_url=url, trust_env=False) as client,
    ):
        model = client.get("/v1/models").json()["data"][0]["root"]
        return model, client.get("/_gatekeeper/health").is_success


def start(site, dockerd, *options, **more):
    site.env["DOCKER_HOST"] = dockerd.host
    container = site.run_engine(*options, **more)
    until(lambda: answering(site.engine_url), "the engine")
    return container


def serve(site):
    site.follow_init("none")
    site.file.write_text(site.file.read_text() + "    drain: {poll: 20ms}\n    heartbeat: 0.3s\n")
    site.launch().await_state("serving")


def stop_and_leave(site, *options):
    site.process.terminate()
    site.process.wait()
    return site.cli("leave", *options)


def test_clients_keep_their_port_from_init_to_leave(docker_site, dockerd):
    site, original = docker_site, start(docker_site, dockerd)
    original.exec_run(["touch", "/installed-by-hand"])

    done = site.cli("init", "--keep-port")

    assert done.returncode == 0 and "restarts" in done.stdout, done.stderr
    assert dockerd.cli("exec", "vllm", "ls", "/installed-by-hand")
    assert answering(site.engine_url) == (BASELINE, True) and dockerd.names() == ["vllm"]
    journal = json.loads((site.folder / ".gatekeeper/lanes/agents/journal.json").read_text())
    assert journal["baseline"]["boot_seconds"] > 0  # the first plan goes by it
    serve(site)
    with live_traffic(site.engine_url, "agent", every=0.05) as tally:
        assert ending(site.promote(GOOD | {"policy": ONLY_FIT})) == ("passed", "promoted")
    assert tally.keys() <= {BASELINE, "simulated/new"} and not site.lane()["warnings"]
    assert "already has the port" in site.cli("init", "--force").stderr
    assert "systemctl stop gatekeeper" in site.cli("leave").stderr

    done = stop_and_leave(site)

    assert done.returncode == 0 and str(site.folder / ".gatekeeper") in done.stdout
    assert re.search(r"Its last start took [\d.]+ s", done.stdout)
    assert answering(site.engine_url) == ("simulated/new", False) and dockerd.names() == ["vllm"]
    left = dockerd.client.containers.get("vllm").attrs
    for setting in ("PortBindings", "RestartPolicy", "NetworkMode"):
        assert left["HostConfig"][setting] == original.attrs["HostConfig"][setting]
    assert "llm" in left["NetworkSettings"]["Networks"]["agents"]["Aliases"]
    assert "has left" in site.cli("leave").stderr and "has left" in site.cli("serve").stderr

    (policy := site.folder / "policy.yaml").write_text("gates: [exact_text]  # tuned")
    config = site.file.read_text()
    assert site.cli("init", "--keep-port", "--force").returncode == 0
    assert (site.file.read_text(), policy.read_text()) == (config, "gates: [exact_text]  # tuned")
    site.launch().await_state("serving")
    assert ending(site.finish(site.post("/lanes/agents/rollback"))) == ("passed", "promoted")
    assert answering(site.engine_url) == (BASELINE, True)


def only_starts_once(site):
    """Returns options for an engine that needs something of its own container's."""
    mark = site.folder / "started"
    (script := site.folder / "once.sh").write_text(
        f"#!/bin/sh\n[ -e /$(uname -n) ] || [ ! -e {mark} ] || exec sh {site.folder}/otherwise.sh\n"
        f'touch /$(uname -n)\nexec {" ".join(SIMULATOR)} "$@"'
    )
    script.chmod(0o755)
    return mark, ["--entrypoint", script]


@pytest.mark.fault("The engine does not start on its new port, in `init --keep-port` or `leave`")
def test_a_move_that_fails_is_undone(docker_site, dockerd):
    site, (mark, options) = docker_site, only_starts_once(docker_site)
    (site.folder / "otherwise.sh").write_text("echo 'Error: no weights'; exit 1")
    original = start(site, dockerd, *options, restart="no")
    mark.touch()

    done = site.cli("init", "vllm", "--keep-port")

    assert done.returncode == 4 and "exited with code 1" in done.stderr and "undone" in done.stderr
    assert answering(site.engine_url) == (BASELINE, False) and not site.file.exists()
    assert dockerd.names() == ["vllm"] and dockerd.client.containers.get("vllm").id == original.id

    assert site.cli("init", "vllm").returncode == 0
    serve(site)
    done = stop_and_leave(site)
    assert done.returncode == 4 and answering(site.lane_url) == (BASELINE, True)
    assert dockerd.names() == ["vllm"] and dockerd.client.containers.get("vllm").id == original.id


@pytest.mark.crashes
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.fault("`init --keep-port` and `leave` are interrupted or killed")
def test_a_move_that_is_cut_short_ends_in_a_lane(docker_site, dockerd, number):
    site, (mark, options) = docker_site, only_starts_once(docker_site)
    wait = f'while [ -e {mark} ]; do sleep 0.1; done; exec {site.folder}/once.sh "$@"'
    (site.folder / "otherwise.sh").write_text(wait)
    start(site, dockerd, *options, "--stop-signal", "SIGKILL")

    def cut_short(*command):
        mark.touch()
        before = dockerd.client.containers.get("vllm").id
        with subprocess.Popen([*GATEKEEPER, *command], cwd=site.folder, env=site.env) as process:
            until(lambda: any(each["Id"] != before for each in dockerd.client.api.containers()))
            process.send_signal(number)
        mark.unlink()

    cut_short("init", "vllm", "--keep-port")
    if number == signal.SIGTERM:
        assert answering(site.engine_url) == (BASELINE, False)
        assert site.cli("init", "vllm", "--keep-port").returncode == 0
    serve(site)
    assert answering(site.engine_url) == (BASELINE, True) and dockerd.names() == ["vllm"]

    site.kill()
    cut_short("leave")
    site.launch().await_state("serving")
    assert answering(site.engine_url) == (BASELINE, True) and dockerd.names() == ["vllm"]


@pytest.mark.crashes
@pytest.mark.fault("The daemon restarts during `init --keep-port`")
def test_a_move_outlasts_a_restart_of_the_daemon(docker_site, dockerd):
    site, (mark, options) = docker_site, only_starts_once(docker_site)
    (site.folder / "otherwise.sh").write_text("exec sleep 600")
    original = start(site, dockerd, *options, "--stop-signal", "SIGKILL", restart="no")
    mark.touch()

    command = [*GATEKEEPER, "init", "vllm", "--keep-port"]
    with subprocess.Popen(command, cwd=site.folder, env=site.env) as process:
        until(lambda: any(each["Id"] != original.id for each in dockerd.client.api.containers()))
        dockerd.stop()
        dockerd.start()

    assert process.returncode == 4 and answering(site.engine_url) == (BASELINE, False)


def test_on_the_hosts_network_the_port_is_a_flag(dockerd, site):
    site.env["DOCKER_HOST"] = dockerd.host
    volumes = [f"--volume={mount}" for mount in host_mounts(site.folder)]
    place = ["--host", "127.0.0.1", "--port", site.engine_port]
    run = ["run", "-d", "--name", "vllm", "--network", "host", *volumes]
    dockerd.cli(*run, IMAGE, *site.engine_args, *place)
    until(lambda: answering(site.engine_url), "the engine")

    assert site.cli("init", "--keep-port").returncode == 0
    assert answering(site.engine_url) == (BASELINE, True)
    assert site.cli("leave").returncode == 0
    assert answering(site.engine_url) == (BASELINE, False)


def test_an_engine_that_docker_exec_started_is_refused(dockerd, site):
    site.env["DOCKER_HOST"] = dockerd.host
    volumes = [f"--volume={mount}" for mount in host_mounts(site.folder)]
    place = ["-p", f"127.0.0.1:{site.engine_port}:8000", "--entrypoint", sys.executable]
    idle = ["-c", "import signal; signal.pause()"]
    dockerd.cli("run", "-d", "--name", "vllm", *volumes, *place, IMAGE, *idle)
    dockerd.cli("exec", "-d", "vllm", *SIMULATOR, *site.engine_args)
    until(lambda: answering(site.engine_url), "the engine")

    moved = site.cli("init", "vllm", "--keep-port")
    site.start(runtime={"kind": "docker", "container": "vllm", "host": dockerd.host})
    run = site.canary({"name": "same", "env": {"VLLM_X": "1"}})

    assert ending(run) == ("error", "untouched") and answering(site.engine_url)
    said = [moved.stderr, run["reason"], site.cli("doctor", "--quick", "--json").stdout]
    assert all("docker exec" in " ".join(each.split()) for each in said)


@pytest.mark.compose
def test_keeping_the_port_changes_only_the_port_and_git_sees_no_secret(dockerd, site):
    site.env["DOCKER_HOST"], file = dockerd.host, site.folder / "compose.yaml"
    port = f"${{PORT:-{site.engine_port}}}"
    text = COMPOSE.format(model=BASELINE, image=IMAGE, port=port, volumes=json.dumps(host_mounts()))
    file.write_text(text := text + "      --api-key ${API_KEY}\n")
    shell = site.env | {"API_KEY": "only-in-the-shell"}
    subprocess.run([*program(), "up", "-d"], cwd=site.folder, env=shell, check=True)
    file.write_text(edited := text.replace("4000", "5000") + "    environment: [VLLM_NEXT=1]\n")

    done = until(lambda: not (d := site.cli("init", "--keep-port", "--apply")).returncode and d)

    private = re.search(r"engine_url: http://127.0.0.1:(\d+)", site.file.read_text())[1]
    assert file.read_text() == edited.replace(str(site.engine_port), private), done.stderr
    subprocess.run("git init -q && git add -A", shell=True, cwd=site.folder, check=True)
    found = subprocess.run(["git", "grep", "--cached", "only-in-the-shell"], cwd=site.folder)
    assert found.returncode == 1
    assert "Stopped the router" in site.cli("stop").stdout


def test_init_does_not_blame_the_flags_for_a_crash(docker_site, dockerd):
    start(docker_site, dockerd, restart="no")
    docker_site.fault_file.write_text("exit")
    said = docker_site.cli("init").stdout
    assert "stopped answering" in said and "docker logs vllm" in said and "parser" not in said


@pytest.mark.compose
@pytest.mark.long
def test_a_compose_lanes_files_are_kept_up_to_date(dockerd, site):
    site.env["DOCKER_HOST"], file = dockerd.host, site.folder / "compose.yaml"
    facts = {"image": IMAGE, "port": site.engine_port, "volumes": json.dumps(host_mounts())}
    file.write_text(original := COMPOSE.format(model=BASELINE, **facts))
    (site.folder / "fit.json").write_text(json.dumps(ONLY_FIT))

    def compose_up():
        subprocess.run([*program(), "up", "-d"], cwd=site.folder, env=site.env, check=True)

    def promote(*arguments):
        done = site.cli("submit", *arguments, "--policy", "fit.json", "--wait", "--json")
        assert done.returncode == 0, done.stderr
        return site.cli("approve", json.loads(done.stdout)["id"], "--partial", "--wait").stdout

    compose_up()
    until(lambda: answering(site.engine_url), "the engine")
    said = site.cli("init", "--keep-port").stdout
    assert re.search(r'\+      - "127.0.0.1:\d+:8000"   # everyone', said)
    compose_up()  # with the line not changed yet
    assert answering(site.engine_url) == (BASELINE, True) and file.read_text() == original

    serve(site)
    assert "+      simulated/new" in promote("simulated/new")
    assert "gatekeeper patch" in site.lane()["warnings"][0]
    assert "gatekeeper patch" in site.cli("submit", "--var", "CONTEXT=4096").stderr
    assert site.cli("patch", "--apply").returncode == 0
    until(lambda: not site.lane()["warnings"], "the warning to go")

    assert "+CONTEXT=16384" in promote("--var", "CONTEXT=16384", "--args=--sim-decode 5000")
    assert site.cli("patch", "--apply").returncode == 0
    before = site.lane()["baseline"]["sha256"], site.engines()[0].id
    compose_up()
    until(lambda: answering(site.engine_url), "the engine")
    assert ending(site.finish(site.post("/lanes/agents/checks")))[0] == "passed"
    assert site.engines()[0].id != before[1] and site.lane()["baseline"]["sha256"] == before[0]
    assert not site.lane()["changed_at"]

    assert stop_and_leave(site, "--apply").returncode == 0
    assert answering(site.engine_url) == ("simulated/new", False)
    assert file.read_text() == original.replace(BASELINE, "simulated/new").replace("4000", "5000")

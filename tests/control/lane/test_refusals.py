"""Lanes that could not be given back are refused, and others' doings are blamed on no candidate."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler

import httpx
import psutil
import pytest

from gatekeeper.control.lane import restorable
from gatekeeper.recipes.recipe import Recipe
from gates.target import user
from tests.support import ROOT, until
from tests.support.servers import serving
from tests.support.site import BASELINE, GOOD, ONLY_FIT, SIMULATOR, SLOW, ending


def assert_refused(site, words):
    boot, run = site.engines()[0].boot, site.canary(GOOD)
    assert ending(run) == ("error", "untouched") and words in run["reason"]
    assert site.engines()[0].boot == boot
    doctor = site.cli("doctor", "--quick", "--json")
    assert doctor.returncode == 1 and words in doctor.stdout


def test_an_engine_on_several_machines_is_refused(site):
    site.settings["runtime"]["command"] += ["--nnodes", "2"]
    assert_refused(site.start(), "span machines")


@pytest.mark.parametrize(
    ("flags", "spans"),
    [
        ("-n 2", True),
        ("-dp 4 -dpl 2", True),
        ("-dp 2 -dpn 0", True),
        ("-tp 2 -pp 2 --distributed-executor-backend ray", True),
        ("-dp 4 -dpb ray", True),
        ("-tp 2 --distributed-executor-backend ray", False),
        ("-dp 2 --nnodes 1", False),
    ],
)
def test_the_signs_of_other_machines_on_one_with_two_cards(flags, spans):
    args = Recipe(command=f"vllm serve m {flags}".split()).args
    assert bool(args.profile.sign_of_other_machines(args.settings, {}, cards=2)) == spans


@pytest.mark.parametrize(
    ("command", "idles"),
    [
        (["sleep", "infinity"], True),
        (["/opt/nvidia/nvidia_entrypoint.sh", "/bin/bash"], True),
        (["sh", "-c", "while true; do sleep 60; done"], True),
        (["bash", "-c", "/start.sh; tail -f /dev/null"], False),
        (["bash", "/start.sh"], False),
    ],
)
def test_a_command_that_starts_nothing(command, idles):
    assert restorable._only_idles(command) == idles


def test_no_adapter_is_lost(site):
    site.settings["runtime"]["command"] += ["--lora-modules", "sql=/adapters/sql"]
    assert site.start().canary(GOOD, policy=ONLY_FIT)["verdict"] == "passed"
    dropped = site.canary(
        {"name": "no adapter", "args": {"remove": ["lora-modules"]}}, policy=ONLY_FIT
    )
    assert ending(dropped) == ("rejected", "restored") and "'sql'" in dropped["reason"]
    adapter = {"lora_name": "review", "lora_path": "/adapters/review"}
    httpx.post(f"{site.lane_url}/v1/load_lora_adapter", json=adapter, trust_env=False)
    assert_refused(site, "'review' was loaded at run time")


@pytest.mark.parametrize(
    ("env", "flags", "words"),
    [
        ({"HIP_VISIBLE_DEVICES": "0"}, [], "only NVIDIA's cards"),
        ({}, ["-dp", "2"], "needs 2 GPUs, and the spare has 1"),
        ({"CUDA_VISIBLE_DEVICES": "1"}, [], "may use GPU 1"),
    ],
)
def test_a_spare_that_would_land_on_the_lanes_card_is_refused(site, env, flags, words):
    site.program = [sys.executable, ROOT / "tests/support/gpus.py"]
    site.settings["runtime"]["command"] += flags
    site.settings["runtime"]["env"] = env
    run = site.start(spare={"gpus": [1]}).canary(GOOD)
    assert ending(run) == ("error", "untouched") and words in run["reason"]


@contextmanager
def stranger(site, model):
    """Another engine, which takes the lane's port as soon as that is free."""
    place = f"--served-model-name agent --host 127.0.0.1 --port {site.engine_port}"
    again = f"for _ in $(seq 600); do {' '.join(SIMULATOR)} {model} {place} 2> /dev/null; done"
    with subprocess.Popen(["sh", "-c", again], start_new_session=True) as process:
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def test_a_promotion_is_not_rejected_for_another_engine_on_its_port(site):
    run = site.start().canary(GOOD | {"args": {"set": {"sim-boot-seconds": 4}}}, policy=ONLY_FIT)

    with stranger(site, "someone/else"):
        promotion = site.finish(site.approve(run))

    assert promotion["verdict"] == "error" and "port is taken" in promotion["reason"]
    assert site.post("/lanes/agents/recover")["state"] == "serving" and site.serving() == BASELINE


def test_the_watch_does_not_count_that_as_a_crash(site):
    site.start(promotion="auto", watch="1h", heartbeat="0.1s").canary(GOOD, policy=ONLY_FIT)
    site.kill()
    with stranger(site, "someone/else"):
        (engine,) = [each for each in site.engines() if each.running]
        for child in psutil.Process(engine.pid).children():
            child.kill()
        until(lambda: site.serving() == "someone/else", "the stranger")
        site.launch()
        until(lambda: site.lane()["pulse"] == "hung", "a heartbeat")
        site.finish(site.post("/lanes/agents/checks"))

        assert not site.get("/runs", kind="rollback")["items"]


class Gateway(BaseHTTPRequestHandler):
    """Relays chats to the router, and has no metrics of its own."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        reply = httpx.post(self.server.state + self.path, content=body, timeout=90, trust_env=False)
        with suppress(OSError):
            self.send_response(reply.status_code)
            self.end_headers()
            self.wfile.write(reply.content)


def test_the_gateways_probe_waits_behind_the_requests_that_were_held(site):
    site.settings["runtime"]["command"] += ["--max-num-seqs", "1", "--sim-decode", "500"]
    site.settings["router"]["hold"] = "run"
    body = {"messages": [user("Write a long one")], "max_tokens": 4000}
    options = {"json": body, "timeout": 90, "trust_env": False}
    with serving(Gateway, site.lane_url) as url:
        run = site.reach(site.start(routed_url=url, probe_timeout="1s").submit(SLOW), "gating")
        address = [f"{site.lane_url}/v1/chat/completions"]
        (client := threading.Thread(target=httpx.post, args=address, kwargs=options)).start()
        until(lambda: site.router().held, "a held request")

        site.post(f"/runs/{run['id']}/cancel")

        assert ending(site.finish(run)) == ("aborted", "restored")
        client.join()


def test_doctor_migrates_no_database_that_a_controller_has_open(site):
    site.start()
    with closing(sqlite3.connect(next(site.folder.rglob("*.db")), isolation_level=None)) as file:
        file.execute("UPDATE alembic_version SET version_num = '0001'")

        checks = json.loads(site.cli("doctor", "--quick", "--json").stdout)["items"]

        assert {"check": "database", "status": "passed"}.items() <= checks[1].items()
        assert file.execute("SELECT * FROM alembic_version").fetchall() == [("0001",)]

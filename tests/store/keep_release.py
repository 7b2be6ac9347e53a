"""Keeps what this release stores, as a fixture that every later one must open whole.

python -m tests.store.keep_release
"""

import json
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import httpx

from gates.probes.single import ONE_CALL
from tests.support import DATA, until
from tests.support.postgres import Postgres
from tests.support.site import GOOD, PACED, Site, faulty

NEVER = {"cron": "0 0 29 2 *"}
SETTINGS = {"windows": [NEVER | {"duration": "1s"}], "watch": "3000d", "allow_override": True}
FEW = {"samples": 3, "max_contention": None}
DECODE = {"gate": "decode", "min_ratio": 0.1, **FEW}
POLICY = {"gates": ["duplicate_calls", DECODE]}
OUT_OF_REACH = {
    "gates": [
        DECODE | {"min_rate": 1e6},
        *({"gate": gate, **FEW} for gate in ("prefill", "repeated_turns", "concurrency")),
        "capabilities",
        "drift",
        "session",
        {"gate": "safety", "packs": ["minimality"]},
        {"gate": "decay", **FEW},
    ]
}
FILES = """tokens.json schedules.json session-key lanes/*/journal.json lanes/*/jobs/*
lanes/*/progress/* lanes/*/policies/* lanes/*/passed/* lanes/*/submitted/* lanes/*/pinned/*
lanes/*/router/state.json""".split()


def meet_live_trouble(site):
    """Leaves an incident that has ended and a pinned reply, and returns the paths to them."""
    lane = "/lanes/agents"

    def send_until(fault, has_happened):
        site.fault_file.write_text(fault)
        with httpx.Client(base_url=site.lane_url, trust_env=False) as http:
            body = ONE_CALL.body(99)
            return until(lambda: http.post("/v1/chat/completions", json=body) and has_happened())

    reply = send_until("duplicate_call:20", lambda: site.get(f"{lane}/flagged")["items"])[0]
    site.http.put(f"{lane}/pins/{reply['id']}").raise_for_status()
    send_until("server_error:3", lambda: site.lane()["incidents"])
    send_until("", lambda: not site.lane()["incidents"])
    return [f"{lane}/incidents", f"{lane}/flagged/{reply['id']}"]


def override_a_rejection(site):
    """Leaves an overridden run with many kinds of samples, and returns the paths to those."""
    run = site.canary(GOOD | {"model": "simulated/slow"}, now=True, all=True, policy=OUT_OF_REACH)
    assert run["verdict"] == "rejected", run["reason"]
    site.finish(site.post(f"/runs/{run['id']}/override", {"reason": "a card", "now": True}))
    sampled = (each["gate"] for each in run["gates"] if each["gate"] != "time_to_finish")
    return [f"/runs/{run['id']}/samples/{gate}" for gate in sampled]


def rank_and_void(site):
    """Leaves two ranked runs, one of them voided, and returns the path to their ranking."""
    candidates = [{"name": f"{n}", "args": {"set": {"max-num-seqs": n}}} for n in (2, 4)]
    batch = {"candidates": candidates, "policy": POLICY, "now": True, "tuning": {"together": True}}
    first, second = map(site.finish, site.post("/lanes/agents/batches", batch)["items"])
    site.post(f"/runs/{second['id']}/void", {"reason": "a backup"})
    return [f"/runs/{first['id']}/ranking"]


def use(site):
    """Leaves those, a promotion, a rejection, a pass, a check, a queued run and a pause."""
    paths = meet_live_trouble(site) + override_a_rejection(site) + rank_and_void(site)
    passed = site.canary(GOOD, now=True, policy=POLICY)
    site.finish(site.post(f"/runs/{passed['id']}/approve", {"now": True, "partial": True}))
    rejected = site.canary(faulty("eleven_calls"), now=True)
    site.canary(GOOD | {"model": "simulated/next"}, now=True, policy=POLICY)
    site.finish(site.post("/lanes/agents/checks"))
    site.http.post("/lanes/agents/candidates", json=GOOD, headers={"Idempotency-Key": "kept"})
    site.http.put("/lanes/agents/schedules/leap", json=NEVER)
    token = site.post("/tokens", {"name": "reader"})["token"]
    site.post("/lanes/agents/pause")
    paths += ["/runs", "/actions", f"/policies/{passed['policy']['sha256']}"]
    paths += [
        f"/runs/{passed['id']}/samples/decode",
        rejected["gates"][2]["findings"][0]["evidence"],
    ]
    return {"token": token, "answers": {path: site.get(path) for path in paths}}


def keep(kind, postgres):
    with tempfile.TemporaryDirectory() as folder, closing(Site(Path(folder))) as site:
        site.config["database"] = url = postgres and postgres.new_database()
        site.settings["runtime"]["command"] += PACED
        site.settings["router"] |= {"sample": 1, "capture": 5}
        kept, state = use(site.start(heartbeat="0.3s", **SETTINGS)), site.folder / ".gatekeeper"
        site.process.terminate()
        site.process.wait()
        files = [path for pattern in FILES for path in state.glob(pattern)]
        kept["files"] = {str(path.relative_to(state)): path.read_text() for path in files}
        if postgres:
            command = [postgres.programs / "pg_dump", "--inserts", "--no-owner", url]
            lines = subprocess.check_output(command, text=True).splitlines()
            kept["sql"] = [line for line in lines if line and not line.startswith(("\\", "--"))]
        else:
            with closing(sqlite3.connect(state / "gatekeeper.db")) as database:
                kept["sql"] = list(database.iterdump())
    text = json.dumps(kept, indent=1).replace(sys.executable, "python3").replace(folder, "/srv")
    text = text.replace(sys.prefix, "/opt/venv").replace(str(DATA.parents[1]), "/opt/checkout")
    (DATA / "released").mkdir(exist_ok=True)
    (DATA / "released" / f"{version('lane-gatekeeper')}-{kind}.json").write_text(text + "\n")


if __name__ == "__main__":
    keep("sqlite", None)
    with closing(Postgres()) as server:
        keep("postgresql", server)

"""One installation: a config, a real controller process, and the lane that it keeps."""

import asyncio
import json
import re
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from gatekeeper import app
from gatekeeper.config.file import load_config
from gatekeeper.simulator.scene import environment
from tests.support import until
from tests.support.forked import Forked, run_forked
from tests.support.ports import spare_port

BASELINE = "simulated/base"
TOKEN = "test-operator-token"
GATEKEEPER = [sys.executable, "-m", "gatekeeper"]
SIMULATOR = [sys.executable, "-m", "gatekeeper.simulator", "serve"]


def faulty(*faults, name="candidate"):
    return {"name": name, "model": "simulated/new", "args": {"set": {"sim-fault": list(faults)}}}


ONLY_FIT = {"gates": [{"gate": "fit", "full_context": False}]}
GOOD = {"name": "good", "model": "simulated/new"}
# At the engine's usual speed a short reply can arrive in one read, and then has no true rate.
PACED = ["--sim-decode", "500"]
# Its gates take minutes, which leaves time to do something to the run.
SLOW = {"name": "slow", "model": "simulated/new", "args": {"set": {"sim-decode": 0.05}}}


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.file = folder / "gatekeeper.yaml"
        self.fault_file = folder / "faults"
        self.fault_file.write_text("")
        (folder / "quick.yaml").write_text(
            "gates: [fit, exact_text, duplicate_calls, capabilities]"
        )
        self.engine_port, self.router_port, port = spare_port(), spare_port(), spare_port()
        self.url = f"http://127.0.0.1:{port}"
        self.engine_url = f"http://127.0.0.1:{self.engine_port}"
        self.lane_url = f"http://127.0.0.1:{self.router_port}"
        self.engine_args = [
            BASELINE,
            "--served-model-name",
            "agent",
            "--sim-decode",
            "5000",
            "--sim-prefill",
            "1e7",
        ]
        self.engine_args += ["--sim-fault-file", str(self.fault_file)]
        place = ["--host", "127.0.0.1", "--port", str(self.engine_port)]
        self.settings = {
            "runtime": {"kind": "process", "command": [*SIMULATOR, *self.engine_args, *place]},
            "engine_url": self.engine_url,
            "router": {"listen": f"127.0.0.1:{self.router_port}"},
            "drain": {"poll": "20ms"},
            "startup_timeout": "60s",
            "policy": "quick.yaml",
        }
        self.config = {"listen": f"127.0.0.1:{port}", "lanes": {"agents": self.settings}}
        self.env = environment() | {"GATEKEEPER_TOKEN": TOKEN}
        self.program = None  # a command to start it with, instead of forking
        self.process, self.key = None, "none"
        self.reconnect()

    def reconnect(self):
        self.http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers={"Authorization": f"Bearer {TOKEN}"},
            timeout=200,
            trust_env=False,
        )

    def add_lane(self, name, **settings):
        """Another process lane. The helpers below still mean the first."""
        port, command = spare_port(), [*SIMULATOR, *self.engine_args, "--host", "127.0.0.1"]
        self.config["lanes"][name] = self.settings | {
            "runtime": {"kind": "process", "command": [*command, "--port", str(port)]},
            "engine_url": f"http://127.0.0.1:{port}",
            "router": {"listen": f"127.0.0.1:{spare_port()}"},
            **settings,
        }

    def write_vllm(self, in_a_job=":"):
        """Writes a program named vllm that runs the simulator, or `in_a_job` in a rehearsal."""
        lines = ["#!/bin/sh", f'[ -z "$GATEKEEPER_JOB" ] || {{ {in_a_job}; }}']
        lines.append(f'exec {sys.executable} -m gatekeeper.simulator "$@"')
        (program := self.folder / "vllm").write_text("\n".join(lines))
        program.chmod(0o755)
        return str(program)

    def write(self, **settings):
        self.settings.update(settings)
        self.file.write_text(json.dumps(self.config, indent=1))

    def start(self, serving=True, **settings):
        self.write(**settings)
        self.launch()
        if serving:
            self.await_state("serving")
        return self

    def move(self, api, router, key):
        """Follows a config that the test did not write."""
        self.url, self.lane_url, self.key = f"http://{api}", f"http://{router}", key
        self.http.base_url = f"{self.url}/api/v1"

    def follow_init(self, key):
        """Follows the config that `init` wrote, whose daily check must not come during a test."""
        text, far_off = self.file.read_text(), (datetime.now(UTC).hour + 12) % 24
        self.move(*re.findall(r'listen: "?([\d.:]+)', text), key)
        text, schedules = re.subn(r'cron: "[^"]+"', f'cron: "0 {far_off} * * *"', text)
        assert schedules == 1
        self.file.write_text(text)

    def spawn(self):
        arguments, path = ["serve", "-c", self.file], self.folder / "controller.log"
        with path.open("a") as log:
            if self.program:
                command = [*self.program, *arguments]
                self.process = subprocess.Popen(command, stdout=log, stderr=log, env=self.env)
            else:
                self.process = Forked(arguments, self.env, Path.cwd(), path, path)

    def launch(self, timeout=90):
        self.spawn()
        until(self._answers, "the controller", timeout)
        return self

    def _answers(self):
        assert self.process.poll() is None, self.log
        with suppress(httpx.TransportError):
            return self.http.get(f"{self.url}/healthz").is_success

    @property
    def log(self):
        return (self.folder / "controller.log").read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        if self.process:
            self.kill()
            print(self.log)
            asyncio.run(app.shut_down(load_config(self.file)))
        self.http.close()

    def cli(self, *arguments, **options):
        usual = {"cwd": self.folder, "env": self.env, "timeout": 200}
        if self.program or options.keys() - {"cwd", "timeout"}:
            command = [*GATEKEEPER, *map(str, arguments)]
            done = subprocess.run(command, capture_output=True, text=True, **usual | options)
        else:
            done = run_forked(arguments, **usual | options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def get(self, path, **query):
        response = self.http.get(path.removeprefix("/api/v1"), params=query)
        assert response.is_success, response.text
        return response.json()

    def post(self, path, body=None):
        response = self.http.post(path, json=body)
        assert response.is_success, response.text
        return response.json()

    def lane(self, lane="agents"):
        return self.get(f"/lanes/{lane}")

    def await_state(self, state, timeout=90, lane="agents"):
        until(lambda: self.lane(lane)["state"] == state, f"{lane} to be {state}", timeout)

    def submit(self, candidate, lane="agents", **more):
        body = candidate | more
        usual = {"partial": True} if "policy" in body else {}
        return self.post(f"/lanes/{lane}/candidates", usual | body)

    def reach(self, run, phase, timeout=200):
        def there():
            now = self.get(f"/runs/{run['id']}")
            assert phase == "done" or now["phase"] != "done", now["reason"]
            return now if now["phase"] == phase else None

        return until(there, f"the phase {phase}", timeout, pause=timeout / 5000)

    def finish(self, run, timeout=200):
        return self.reach(run, "done", timeout)

    def canary(self, candidate, timeout=200, **more):
        return self.finish(self.submit(candidate, **more), timeout)

    def promote(self, candidate=GOOD):
        run = self.canary(candidate)
        assert run["verdict"] == "passed", run["reason"]
        return self.finish(self.approve(run))

    def approve(self, run, **more):
        usual = {"partial": True} if run.get("shortfall") else {}
        return self.post(f"/runs/{run['id']}/approve", usual | more)

    def serving(self):
        """The checkpoint that answers clients."""
        bearer = {"Authorization": f"Bearer {self.key}"}
        models = httpx.get(
            f"{self.lane_url}/v1/models", headers=bearer, trust_env=False, timeout=90
        )
        return models.json()["data"][0]["root"] if models.is_success else None

    def router(self):
        return asyncio.run(app.build_router(load_config(self.file), "agents").ensure())

    def router_pid(self):
        return self.router().pid

    def engines(self):
        return asyncio.run(app.build_runtime(load_config(self.file), "agents").observe())

    def spare_engines(self):
        config = load_config(self.file)
        return asyncio.run(
            app.build_spare(config, "agents", config.lanes["agents"].spare).observe()
        )


def ending(run):
    return run["verdict"], run["outcome"]


def verified(run):
    return [step["status"] for step in run["verification"]] == ["passed"] * 6


def unhindered(site):
    """Tells whether the router has never held or refused a request."""
    values = scrape(f"{site.lane_url}/_gatekeeper/metrics")
    return values("gatekeeper_router_holds_total") == [0] and not site.router().refused


def fail_a_rollback(site):
    """The baseline comes back unable to call a tool."""
    run = site.reach(site.submit(SLOW), "gating")
    site.fault_file.write_text("unknown_tool")
    site.post(f"/runs/{run['id']}/cancel")
    return site.finish(run)


def scrape(url):
    families = text_string_to_metric_families(httpx.get(url, trust_env=False).text)
    samples = [sample for family in families for sample in family.samples]

    def values(name, **labels):
        return [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]

    return values

"""The router, sampling at its default share, against nginx and vllm-router before one stub engine.

The proxies take turns in each round, and each figure is the median of the rounds. Exits with 1 if
a target is missed. Needs Linux, nginx and wrk; `make bench-router` adds vllm-router.

python -m benchmarks.router PATH_OF_VLLM_ROUTER
"""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median

import httpx
import psutil

from gatekeeper.config.lane import LaneConfig
from gatekeeper.control.lane.router_client import RouterClient, router_command
from gates.probes.probe import STRING, tool
from tests.support import until
from tests.support.ports import spare_port
from tests.support.site import scrape

ROUNDS = 5
OURS = "gatekeeper"
PATH = "/v1/chat/completions"
REQUEST = {
    "model": "stub",
    "messages": [{"role": "user", "content": "Find what is left to do in this project. " * 94}],
    "tools": [tool("bash", "Run a shell command.", command=STRING)],
}
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
  access_log off; keepalive_requests 1000000;
  client_body_temp_path .; proxy_temp_path .;
  fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  upstream engine {{ server 127.0.0.1:{engine}; keepalive 256; keepalive_requests 1000000; }}
  server {{
    listen 127.0.0.1:{port};
    location / {{
      proxy_pass http://engine; proxy_http_version 1.1; proxy_set_header Connection "";
      proxy_buffering off;
    }}
  }}
}}
"""
WRK = """
wrk.method, wrk.body, wrk.headers["Content-Type"] = "POST", [==[%s]==], "application/json"
function done(run, latency)
  local e = run.errors
  print(run.requests / run.duration * 1e6, latency:percentile(50) / 1000,
        e.connect + e.read + e.write + e.status + e.timeout)
end
"""


class Server:
    def __init__(self, stack, port, *command):
        self.url = f"http://127.0.0.1:{port}"
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
        stack.enter_context(process)
        stack.callback(process.kill)
        self.process = psutil.Process(process.pid)
        until(self._answers, command[0], timeout=30)

    def _answers(self):
        with suppress(httpx.TransportError):
            return httpx.post(self.url + PATH, json=REQUEST, trust_env=False).is_success

    def family(self):
        return [self.process, *self.process.children(recursive=True)]

    def cpu_seconds(self):
        """Its own, and with its children's."""
        each = [sum(process.cpu_times()[:2]) for process in self.family()]
        return each[0], sum(each)

    def peak_megabytes(self):
        pages = [Path(f"/proc/{process.pid}/status").read_text() for process in self.family()]
        each = [int(re.search(r"VmHWM:\s*(\d+)", page)[1]) * 1024 / 1e6 for page in pages]
        return each[0], sum(each)

    def load(self, script, connections, seconds):
        """Requests a second, and their median latency in ms."""
        options = f"-t1 -c{connections} -d{seconds}s --timeout 10s -s".split()
        said = subprocess.check_output(["wrk", *options, script, self.url + PATH], text=True)
        rate, latency, errors = map(float, said.splitlines()[-1].split())
        assert rate and not errors, said
        return rate, latency


def start(stack, folder, vllm_router):
    engine, nginx, theirs, metrics, ours = (spare_port() for _ in range(5))
    direct = Server(stack, engine, sys.executable, "-m", "benchmarks.router_stub", engine)
    (folder / "nginx.conf").write_text(NGINX.format(engine=engine, port=nginx))
    options = f"--host 127.0.0.1 --port {theirs} --worker-urls {direct.url} --policy round_robin"
    options += f" --prometheus-host 127.0.0.1 --prometheus-port {metrics} --log-level error"
    config = LaneConfig(
        runtime={"kind": "docker", "container": "unused"},
        engine_url=direct.url,
        router={"listen": ours, "autostart": False},
    )
    proxies = {
        "nginx": Server(stack, nginx, "nginx", "-p", folder, "-c", "nginx.conf"),
        "vllm-router": Server(stack, theirs, vllm_router, *options.split()),
        OURS: Server(stack, ours, *router_command("bench", config, folder)),
    }
    asyncio.run(RouterClient("bench", config, folder).command())
    return direct, proxies


@contextmanager
def on_one_core():
    """Waking an idle core costs more than a proxy does, and happens by the scheduler's whim."""

    def pin(cores):
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            for thread in process.threads():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, cores)

    every = os.sched_getaffinity(0)
    pin({min(every)})
    yield
    pin(every)


def measure(direct, proxies, folder):
    whole, stream = folder / "whole.lua", folder / "stream.lua"
    for script in (whole, stream):
        body = {**REQUEST, "stream": script is stream}
        script.write_text(WRK % json.dumps(body, separators=(",", ":")))
    rounds = {name: defaultdict(list) for name in proxies}
    for proxy in proxies.values():
        proxy.load(whole, 8, 2)  # warms it up, and starts our checker
    for number in range(ROUNDS):
        names = [*proxies, *proxies][number % len(proxies) :][: len(proxies)]
        with on_one_core():
            floor = direct.load(whole, 1, 1)[1]
            for name in names:
                rounds[name]["latency"].append(proxies[name].load(whole, 1, 1)[1] - floor)
        for name in names:
            rounds[name]["rate"].append(proxies[name].load(whole, 64, 2)[0])
        for name in names:
            time.sleep(0.3)  # for what the last load left queued
            before, began = proxies[name].cpu_seconds(), time.monotonic()
            rounds[name]["stream"].append(proxies[name].load(stream, 200, 4)[1])
            after, seconds = proxies[name].cpu_seconds(), time.monotonic() - began
            rounds[name]["own cpu"].append((after[0] - before[0]) / seconds)
            rounds[name]["cpu"].append((after[1] - before[1]) / seconds)
    return {name: {key: median(each[key]) for key in each} for name, each in rounds.items()}


def report(figures, proxies):
    print("| Proxy | Added latency | Requests/s | CPU at 200 streams | A stream | Peak memory |")
    print("|---|---|---|---|---|---|")
    for name, each in figures.items():
        own, together = proxies[name].peak_megabytes()
        cpu, memory = f"{each['cpu']:.1%}", f"{together:.0f} MB"
        if name == OURS:
            cpu += f" ({each['own cpu']:.1%} + checker {each['cpu'] - each['own cpu']:.1%})"
            memory += f" ({own:.0f} + checker {together - own:.0f})"
        speed = f"{each['latency']:.3f} ms | {each['rate']:,.0f}"
        print(f"| {name} | {speed} | {cpu} | {each['stream']:,.0f} ms | {memory} |")
    metric = scrape(f"{proxies[OURS].url}/_gatekeeper/metrics")
    checked, faulty, dropped = (
        metric(f"gatekeeper_router_{name}_total")[0]
        for name in ("replies_checked", "replies_faulty", "samples_dropped")
    )
    assert checked and not faulty, "the checker did not do its usual work"
    print(f"\n{checked:,.0f} samples were checked and {dropped:,.0f} dropped.\n")
    ours, theirs, nginx = figures[OURS], figures["vllm-router"], figures["nginx"]
    own, together = proxies[OURS].peak_megabytes()
    targets = [
        ("latency / vllm-router's", ours["latency"] / theirs["latency"], 1),
        ("time a request / vllm-router's", theirs["rate"] / ours["rate"], 1),
        ("CPU with the checker / vllm-router's", ours["cpu"] / theirs["cpu"], 1),
        ("CPU with the checker / nginx's", ours["cpu"] / nginx["cpu"], 1.5),
        ("MB of the router", own, 60),
        ("MB of its checker", together - own, 50),
    ]
    for name, value, limit in targets:
        print(f"{'met   ' if value < limit else 'MISSED'} {name}: {value:.2f}, to be under {limit}")
    return all(value < limit for _, value, limit in targets)


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if missing := [each for each in ("nginx", "wrk", sys.argv[1]) if not shutil.which(each)]:
        sys.exit(f"Not installed, or not on PATH: {', '.join(missing)}.")
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        direct, proxies = start(stack, Path(name), sys.argv[1])
        return 0 if report(measure(direct, proxies, Path(name)), proxies) else 1


if __name__ == "__main__":
    sys.exit(main())

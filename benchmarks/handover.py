"""Replaces the router ten times under wrk and open streams, and counts what clients noticed.

wrk runs three loads at once: kept-alive connections, a new connection for each request, and
streams. Exits with 1 if a request was refused, cut or answered with an error.

python -m benchmarks.handover
"""

import asyncio
import json
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from signal import SIGINT

import psutil

from benchmarks.router import PATH, REQUEST, Server
from gatekeeper.config.lane import LaneConfig
from gatekeeper.control.lane.router_client import RouterClient
from tests.support import until
from tests.support.ports import spare_port

TIMES = 10
LOADS = {  # connections, whether it streams, and the Connection header
    "kept alive": (32, False, "keep-alive"),
    "a connection each": (4, False, "close"),
    "streams": (100, True, "keep-alive"),
}
WRK = """
wrk.method, wrk.body, wrk.headers["Connection"] = "POST", [==[%s]==], "%s"
function done(run, latency)
  local e = run.errors
  print(run.requests, e.connect, e.read + e.write + e.timeout, e.status, latency.max / 1000)
end
"""


def start_load(stack, script, url, connections, stream, header):
    body = json.dumps({**REQUEST, "stream": stream, "user": header}, separators=(",", ":"))
    script.write_text(WRK % (body, header))
    command = ["wrk", "-t1", f"-c{connections}", "-d10m", "--timeout", "20s", "-s", script, url]
    load = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    stack.callback(load.kill)
    return load


async def replace_under_load(stack, folder, router):
    loads = {
        name: start_load(stack, folder / f"{name}.lua", router.url + PATH, *load)
        for name, load in LOADS.items()
    }
    olds = []
    for _ in range(TIMES):
        time.sleep(1)  # less than a stream lasts, so that three routers overlap at times
        olds.append((await router.state()).pid)
        await router.replace("any")
    until(lambda: not any(map(psutil.pid_exists, olds)), "the old routers to end")
    for load in loads.values():
        load.send_signal(SIGINT)
    said = {name: load.communicate()[0].splitlines()[-1] for name, load in loads.items()}
    return {name: [float(word) for word in line.split()] for name, line in said.items()}


async def main():
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        port = spare_port()
        engine = Server(stack, port, sys.executable, "-m", "benchmarks.router_stub", port)
        config = LaneConfig(
            runtime={"kind": "docker", "container": "unused"},
            engine_url=engine.url,
            router={"listen": spare_port()},
        )
        async with RouterClient("bench", config, Path(name)) as router:
            await router.command()
            try:
                figures = await replace_under_load(stack, Path(name), router)
            finally:
                await router.stop()
    print("| Load | Requests | Refused | Cut | Errors | Slowest |\n|---|--:|--:|--:|--:|--:|")
    for load, (*counts, slowest) in figures.items():
        print(f"| {load} | {' | '.join(f'{each:,.0f}' for each in counts)} | {slowest:,.0f} ms |")
    return 0 if all(each[0] and not any(each[1:4]) for each in figures.values()) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()) if shutil.which("wrk") else "wrk is not installed.")

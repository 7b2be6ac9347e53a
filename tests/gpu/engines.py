"""Real engines for a test: several that share the card, or one on a process lane."""

import json
import os
import signal
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

import httpx

from tests.support import until
from tests.support.ports import spare_port
from tests.support.site import GATEKEEPER, Site

START_SECONDS = 1800
# With a fixed cache, no engine sizes its own by what the others happen to hold as it starts.
SHARE = ["--gpu-memory-utilization", "0.05", "--kv-cache-memory-bytes", str(3 * 2**30)]


@contextmanager
def side_by_side(commands, folder):
    """Starts an engine for each name, and yields their URLs. Their logs go to `folder`."""
    urls, waits = {}, []
    with ExitStack() as stack:
        for name, command in commands.items():
            port, log = spare_port(), folder / f"{name}.log"
            engine = stack.enter_context(_running([*command, *SHARE, "--port", str(port)], log))
            urls[name] = f"http://127.0.0.1:{port}"
            waits.append(partial(_is_up, engine, urls[name], log))
        for wait in waits:
            until(wait, "an engine", timeout=START_SECONDS)
        yield urls


@contextmanager
def process_lane(command, folder, **settings):
    with closing(Site(folder)) as site:
        site.program = GATEKEEPER
        runtime = {"kind": "process", "command": [*command, "--port", str(site.engine_port)]}
        site.start(False, runtime=runtime, startup_timeout=f"{START_SECONDS}s", **settings)
        until(partial(_is_serving, site), "the lane", timeout=START_SECONDS)
        yield site


def follow(site, *arguments):
    """Runs a command to its verdict, and keeps the run's record in the site's folder."""
    earlier = site.get("/runs")["items"]
    done = site.cli(*arguments, "--wait", timeout=3600)
    print(done.stdout, done.stderr, sep="\n", flush=True)
    run = site.get(f"/runs/{site.get('/runs')['items'][0]['id']}")
    assert run["id"] not in [each["id"] for each in earlier], done.stderr
    (site.folder / f"run-{run['id']}.json").write_text(json.dumps(run))
    return run


@contextmanager
def _running(command, log):
    with log.open("w") as out:
        engine = subprocess.Popen(command, stdout=out, stderr=out, start_new_session=True)
    try:
        yield engine
    finally:
        with suppress(ProcessLookupError):
            os.killpg(engine.pid, signal.SIGKILL)
        engine.wait()


def _is_up(engine, url, log):
    assert engine.poll() is None, log.read_text()[-3000:]
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/health", trust_env=False).is_success


def _is_serving(site):
    lane = site.lane()
    assert "is not running" not in (lane["problem"] or ""), lane["problem"]
    return lane["state"] == "serving"

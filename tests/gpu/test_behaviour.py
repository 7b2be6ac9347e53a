"""`screen`'s untimed gates but the session, through `check --against`, on engines side by side."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import httpx
import pytest

from gates.policy import load_policy
from tests.support import damage, until
from tests.support.ports import spare_port
from tests.support.site import GATEKEEPER

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(7200)]

DAMAGES = {"4-bit": "4", "5-bit": "5", "wrong-rope": "rope"}
TRIES = {"itself": 20} | dict.fromkeys(DAMAGES, 3)
# One server's Python cannot feed the card, so the checks are shared among copies of the model.
COPIES = [f"copy-{number}" for number in range(min(max(os.cpu_count() // 4, 1), 4))]
# With a fixed cache, no engine sizes its own by what the others happen to hold as it starts.
SHARE = ["--gpu-memory-utilization", "0.05", "--kv-cache-memory-bytes", str(3 * 2**30)]


@contextmanager
def running(command, log):
    with log.open("w") as out:
        engine = subprocess.Popen(command, stdout=out, stderr=out, start_new_session=True)
    try:
        yield engine
    finally:
        with suppress(ProcessLookupError):
            os.killpg(engine.pid, signal.SIGKILL)
        engine.wait()


def is_up(engine, url, log):
    assert engine.poll() is None, log.read_text()[-3000:]
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/health", trust_env=False).is_success


@pytest.fixture(scope="module")
def urls(model, serve, tmp_path_factory):
    folder, found, waits = tmp_path_factory.mktemp("engines"), {}, []
    script = [os.environ["GPU_PYTHON"], damage.__file__, model]
    with ExitStack() as stack:
        for name in (*COPIES, *DAMAGES):
            if name in DAMAGES:
                subprocess.run([*script, folder / name, DAMAGES[name]], check=True)
            port, log = spare_port(), folder / f"{name}.log"
            command = serve(folder / name if name in DAMAGES else model, port)
            engine = stack.enter_context(running([*command, *SHARE], log))
            found[name] = f"http://127.0.0.1:{port}"
            waits.append(partial(is_up, engine, found[name], log))
        for wait in waits:
            until(wait, "an engine", timeout=1800)
        print(f"The undamaged model is at {found[COPIES[0]]}.", flush=True)
        yield found


@pytest.fixture(scope="module")
def verdicts(urls, tmp_path_factory):
    """Each candidate's verdicts. The whole reports stay in pytest's temporary folder."""
    folder = tmp_path_factory.mktemp("checks")
    screen = load_policy("screen", None).gates
    gates = [gate.gate for gate in screen if not (gate.timed or gate.companion)]
    (policy := folder / "untimed.json").write_text(json.dumps({"gates": gates}))

    def check(name, number):
        baseline = urls[COPIES[number % len(COPIES)]]
        options = ["--against", baseline, "--policy", policy, "--json"]
        command = [*GATEKEEPER, "check", urls.get(name, baseline), *options]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.stdout, done.stderr
        (folder / f"{name}-{number}.json").write_text(done.stdout)
        report = json.loads(done.stdout)
        print(f"{name}: {report['verdict']}. {report['reason']}", flush=True)
        return report["verdict"]

    with ThreadPoolExecutor(2 * os.cpu_count()) as pool:
        started = {
            name: [pool.submit(check, name, n) for n in range(TRIES[name])] for name in TRIES
        }
    return {name: [each.result() for each in checks] for name, checks in started.items()}


def test_the_model_passes_against_itself(verdicts):
    assert verdicts["itself"].count("passed") >= 19


@pytest.mark.parametrize("name", DAMAGES)
def test_a_damaged_model_never_passes(verdicts, name):
    assert set(verdicts[name]) <= {"rejected", "inconclusive"}

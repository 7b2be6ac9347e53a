"""Whatever a command starts is stopped with it, as an engine and as a harness."""

import asyncio
import os
import secrets
import sys

import psutil
import pytest

from gatekeeper.runtimes.process.engines import Engine
from gates.common import supervisor
from gates.harness import run_command
from tests.support import until

STRAYS = {
    "its own group": "timeout 900 {sleep}",
    "its own session": "setsid -w {sleep}",
    "a daemon": "(setsid env -i {sleep} </dev/null >/dev/null 2>&1 &); exec sleep 900",
    "deaf to SIGTERM": "trap '' TERM; setsid {sleep} & wait",
}


@pytest.fixture
def stray():
    """A command that only this test runs, and a way to find it."""
    seconds = f"900.{secrets.randbelow(10**9)}"

    def find():
        every = psutil.process_iter(["cmdline"])
        return [each for each in every if each.info["cmdline"] == ["/bin/sleep", seconds]]

    yield f"/bin/sleep {seconds}", find
    for each in find():
        each.kill()


def start(folder, script):
    engine = Engine(folder)
    return engine, engine.start(["sh", "-c", script], os.environ, folder)


@pytest.mark.fault("The engine leaves stray processes")
@pytest.mark.parametrize("script", STRAYS.values(), ids=STRAYS)
def test_a_stop_ends_them_all(tmp_path, stray, script):
    sleep, find = stray
    engine, _ = start(tmp_path, script.format(sleep=sleep))
    until(find)
    engine.stop(grace=0.2)
    assert not find() and not engine.is_alive and engine.was_signalled


def test_an_engine_that_dies_takes_its_daemons_with_it(tmp_path, stray):
    sleep, find = stray
    script = f"setsid {sleep} </dev/null >/dev/null 2>&1 & until [ -e go ]; do sleep 0.01; done"
    engine, _ = start(tmp_path, f"{script}; exit 3")
    until(find)
    (tmp_path / "go").touch()
    until(lambda: not engine.is_alive)
    assert not find() and engine.number("exit") == 3


def test_they_are_found_without_their_supervisor_and_a_wrong_pid_kills_nobody(tmp_path, stray):
    sleep, find = stray
    engine, pid = start(tmp_path, f"setsid {sleep} </dev/null & wait")
    until(find)
    psutil.Process(pid).kill()
    with psutil.Popen(["sleep", "900"], start_new_session=True) as bystander:
        (tmp_path / "pid").write_text(f"{bystander.pid}\n")
        engine.stop(grace=0.2)
        survived = bystander.poll() is None
        bystander.kill()
    assert survived and not find()


@pytest.mark.fault("An engine floods its log")
def test_a_log_keeps_its_start_and_its_end(tmp_path):
    flood = f"""import os
print('first'); [print('x' * 2**20, flush=True) for _ in range(100)]
while os.fstat(1).st_size > {supervisor.MAX_LOG_BYTES}: pass  # what comes during a cut is lost
print('last')"""
    engine = Engine(tmp_path)
    engine.start([sys.executable, "-c", flood], os.environ, tmp_path)
    until(lambda: not engine.is_alive)
    log = (tmp_path / "log").read_bytes()
    assert len(log) <= supervisor.MAX_LOG_BYTES and supervisor.CUT in log
    assert log.startswith(b"first\n") and b"last\n" in log


@pytest.mark.parametrize("script", STRAYS.values(), ids=STRAYS)
async def test_a_cancelled_harness_leaves_nothing(tmp_path, stray, script):
    sleep, find = stray
    command = ["sh", "-c", script.format(sleep=sleep)]
    running = asyncio.create_task(run_command(command, os.environ, tmp_path))
    await asyncio.to_thread(until, find)
    running.cancel()
    await asyncio.wait([running])
    assert not find()

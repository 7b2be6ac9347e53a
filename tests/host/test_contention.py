import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import psutil

from gatekeeper.host.contention import Clocks, contention_between, start_meter
from tests.support import until

SPIN = "import time\nwhile time.process_time() < 60: pass"


@contextmanager
def spinning(cpu):
    """A process that computes on one CPU."""
    with subprocess.Popen([sys.executable, "-c", SPIN]) as process:
        try:
            os.sched_setaffinity(process.pid, [cpu])
            yield psutil.Process(process.pid)
        finally:
            process.kill()


def contention_of(process):
    meter, used = start_meter(process.pid, time.time()), process.cpu_times().user
    until(lambda: process.cpu_times().user > used + 0.3, "it to compute")
    return meter()


def test_an_engine_that_shares_its_cpu_with_other_programs_is_contended():
    cpu = min(os.sched_getaffinity(0))
    with ExitStack() as stack:
        engine, *_ = (stack.enter_context(spinning(cpu)) for _ in range(3))
        assert contention_of(engine) > 0.3


def test_an_engine_that_waits_for_nothing_is_not_contended():
    with subprocess.Popen(["sleep", "60"]) as engine, spinning(0) as hog:
        until(lambda: psutil.Process(engine.pid).status() == psutil.STATUS_SLEEPING)
        meter = start_meter(engine.pid, time.time())
        contention_of(hog)
        reading = meter()
        engine.kill()
    assert reading < 0.05


def test_an_engine_whose_threads_wait_for_each_other_is_not_contended():
    """From made-up clocks, since the other tests are other programs to any real engine."""
    before = Clocks(wall=0, busy=0)
    waits = {"1": 5, "2": 5, "3": 5}
    assert contention_between(before, Clocks(wall=10, busy=20, ours=20, waits=waits)) == 0
    assert contention_between(before, Clocks(wall=10, busy=20, ours=15, waits=waits)) > 0.4


def test_a_process_that_is_not_the_engine_gives_no_reading():
    assert start_meter(None, time.time())() is None
    assert start_meter(os.getpid(), time.time() - 86400)() is None

"""Measures how long other work on this machine keeps an engine waiting for a CPU.

Linux's pressure files count every wait, so an engine that saturates its cores looks as contended
as one beside a compiler. Here the engine's own threads must have waited, and only as much of that
counts as other programs used the CPUs.
"""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from gates.target import Meter

SAME_START = 60  # seconds between a process's start and the runtime's record of it
TICK = 0.01  # seconds; the kernel counts CPU time in these steps


@dataclass
class Clocks:
    """Seconds of CPU time and of waiting, counted since the machine started."""

    wall: float
    busy: float  # on all CPUs together
    ours: float = 0  # the part of `busy` that the engine and the controller used
    waits: dict[str, float] = field(default_factory=dict)  # of each of the engine's threads


def start_meter(pid: int | None, started: float) -> Meter:
    """Starts to measure the engine with that process id. The meter gives None if it is unseen."""
    before = _read(pid, started)

    def contention() -> float | None:
        if not before or not (after := _read(pid, started)):
            return None
        return contention_between(before, after)

    return contention


def contention_between(before: Clocks, after: Clocks) -> float:
    """Returns the share of that time in which other programs kept the engine waiting."""
    waited = sum(wait - before.waits.get(thread, 0) for thread, wait in after.waits.items())
    by_others = max((after.busy - before.busy) - (after.ours - before.ours) - TICK, 0)
    return round(min(min(waited, by_others) / (after.wall - before.wall), 1), 3)


def _read(pid: int | None, started: float) -> Clocks | None:
    try:
        engine = psutil.Process(pid) if pid else None
        # From inside a container, or for a remote Docker, that id is some other process's.
        if not engine or abs(engine.create_time() - started) > SAME_START:
            return None
        processes = [engine, *engine.children(recursive=True)]
    except psutil.Error:
        return None
    cpus = psutil.cpu_times()._asdict()
    busy = sum(cpus.get(kind, 0) for kind in ("user", "nice", "system", "irq", "softirq"))
    clocks = Clocks(time.monotonic(), busy, ours=time.process_time())
    for process in processes:
        with suppress(psutil.Error, OSError):  # it has just ended
            clocks.ours += sum(process.cpu_times()[:4])  # with the children that have ended
            for thread in Path(f"/proc/{process.pid}/task").iterdir():
                clocks.waits[thread.name] = int((thread / "schedstat").read_text().split()[1]) / 1e9
    return clocks if clocks.waits else None

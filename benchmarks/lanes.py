"""What a lane costs the controller when it has 50 of them, against when it has 5.

Each is a process lane on the simulated engine, with a router of its own. Only the controller's own
process is measured, by its CPU time, which the other processes on the machine do not add to.

python -m benchmarks.lanes
"""

import tempfile
import time
from collections.abc import Callable
from contextlib import closing, redirect_stdout
from io import StringIO
from pathlib import Path

import psutil

from tests.support.site import GATEKEEPER, GOOD, Site, ending

IDLE_SECONDS = 30
SCRAPES = 20


def costs(lanes: int, site: Site) -> dict[str, float]:
    site.settings |= {"heartbeat": "5s", "startup_timeout": "10m", "drain": {"poll": "1s"}}
    for number in range(1, lanes):
        site.add_lane(f"lane{number}")
    site.write()
    site.launch(timeout=600)
    names, controller = list(site.config["lanes"]), psutil.Process(site.process.pid)
    for name in names:
        site.await_state("serving", 600, name)

    def cpu_ms(work: Callable[[], object]) -> float:
        before = sum(controller.cpu_times()[:2])
        work()
        return 1000 * (sum(controller.cpu_times()[:2]) - before) / lanes

    def canaries() -> None:
        for run in [site.submit(GOOD, name) for name in names]:
            site.http.get(f"/runs/{run['id']}/events", timeout=None)  # ends with the run
            assert ending(ended := site.finish(run)) == ("passed", "restored"), ended["reason"]

    def scrapes() -> None:
        for _ in range(SCRAPES):
            site.http.get(f"{site.url}/metrics").raise_for_status()

    return {
        "CPU ms, a canary on every lane at once": cpu_ms(canaries),
        "CPU ms a second, idle": cpu_ms(lambda: time.sleep(IDLE_SECONDS)) / IDLE_SECONDS,
        "CPU ms a scrape": cpu_ms(scrapes) / SCRAPES,
        "MB of memory": controller.memory_info().rss / 1e6 / lanes,
    }


def measure(lanes: int) -> dict[str, float]:
    quiet = redirect_stdout(StringIO())
    with tempfile.TemporaryDirectory() as folder, quiet, closing(Site(Path(folder))) as site:
        site.program = GATEKEEPER  # a fork would share memory with its parent
        return costs(lanes, site)


if __name__ == "__main__":
    few, many = measure(5), measure(50)
    for name, cost in few.items():
        print(f"{name:40} {cost:8.1f} {many[name]:8.1f} a lane, ratio {many[name] / cost:.2f}")

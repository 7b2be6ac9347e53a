"""How much longer lists, pages and /metrics take with 100,000 runs than with 10,000.

Two controllers run side by side, and are asked in turn. Their runs are copies of real ones.

python -m benchmarks.history [postgres]
"""

import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

from sqlalchemy import insert

from gatekeeper.config.file import load_config
from gatekeeper.records.runs import Run
from gatekeeper.store.database import Database
from gatekeeper.store.store import run_row
from gatekeeper.store.tables import runs
from tests.support.postgres import Postgres
from tests.support.site import GOOD, TOKEN, Site, faulty

SIZES = (10_000, 100_000)
ROUNDS = 31
BATCH = 1000
# Filters that match little or nothing are the ones that would have to read every run.
PATHS = """/metrics / /runs /runs?verdict=rejected /runs?kind=canary&verdict=error
/lanes/agents/trends /api/v1/lanes /api/v1/schedules /api/v1/runs /api/v1/runs?after=500
/api/v1/runs?kind=rollback /api/v1/runs?lane=agents&verdict=aborted
/api/v1/runs?lane=agents&kind=check&verdict=rejected""".split()


def fill(site: Site, size: int) -> None:
    """Eight scheduled checks, a rejection and a pass, over and over."""
    check = site.finish(site.post("/lanes/agents/checks")) | {"schedule": "hourly"}
    real = [*[check] * 8, site.canary(faulty("eleven_calls")), site.canary(GOOD)]
    rows = [run_row(Run(**run)) for run in real]
    with closing(Database(load_config(site.file).database_url)) as database:
        for start in range(0, size, BATCH):
            copies = [rows[n % 10] | {"id": f"{n:012x}"} for n in range(start, start + BATCH)]
            for copy in copies:
                copy["document"] = copy["document"] | {"id": copy["id"]}
            with database.engine.begin() as connection:
                connection.execute(insert(runs), copies)
        with database.engine.begin() as connection:
            if database.engine.name == "postgresql":  # as autovacuum would have, over the years
                connection.exec_driver_sql("ANALYZE")


def seconds(site: Site, path: str) -> float:
    started = time.perf_counter()
    site.http.get(site.url + path).raise_for_status()
    return time.perf_counter() - started


def main(stack: ExitStack) -> None:
    postgres = stack.enter_context(closing(Postgres())) if sys.argv[1:] == ["postgres"] else None
    sites = []
    for size in SIZES:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sites.append(site := stack.enter_context(closing(Site(folder))))
        site.config["database"] = postgres and postgres.new_database()
        schedules = {name: {"cron": "0 0 29 2 *"} for name in ("hourly", "never-passed")}
        fill(site.start(schedules=schedules), size)
        site.http.post(f"{site.url}/sign-in", data={"token": TOKEN})
    for path in PATHS:
        rounds = [[seconds(site, path) for site in sites] for _ in range(ROUNDS)]
        few, many = map(median, zip(*rounds, strict=True))
        print(f"{path:55} {few * 1000:6.1f} ms {many * 1000:6.1f} ms  ratio {many / few:.2f}")


if __name__ == "__main__":
    with ExitStack() as stack:
        main(stack)

"""A controller that kills itself at a chosen point. It is started as `gatekeeper serve` is.

Every journal write, router command and changing runtime call is a point, so a new step is covered
by itself. Points are counted from when the file `fuse` appears; it holds the number to die at.
"""

import asyncio
import logging
import os
import signal
import sys
import threading
from dataclasses import replace
from pathlib import Path

from gatekeeper import app
from gatekeeper.config.file import load_config
from gatekeeper.control.lane.journal import Journal

HARMLESS = {"observe", "logs", "warnings", "remove_harnesses", "point_tag", "state", "ensure"}
HARMLESS |= {"other_user", "describe_cards", "is_being_stopped", "was_started_by_hand"}
MIDWAY_SECONDS = 0.03


def die():
    os.kill(os.getpid(), signal.SIGKILL)


class Fuse:
    def __init__(self, folder):
        self._file, self._log = folder / "fuse", folder / "points"

    def point(self, name, delay=0):
        if self._file.exists():
            with self._log.open("a") as log:
                print(name, file=log)
            if len(self._log.read_text().splitlines()) == int(self._file.read_text()):
                self._file.unlink()
                threading.Timer(delay, die).start() if delay else die()


class FusedJournal(Journal):
    def write(self, state, transition):
        self.fuse.point(f"before journal {transition}")
        super().write(state, transition)
        self.fuse.point(f"after journal {transition}")


class Fused:
    def __init__(self, real, fuse):
        self._real, self._fuse = real, fuse

    def __getattr__(self, name):
        member = getattr(self._real, name)
        if name in HARMLESS or not asyncio.iscoroutinefunction(member):
            return member

        async def call(*arguments, **options):
            self._fuse.point(f"before {name}")
            self._fuse.point(f"during {name}", MIDWAY_SECONDS)
            result = await member(*arguments, **options)
            self._fuse.point(f"after {name}")
            return result

        return call


def fused_lane(config, name, *parts):
    lane, fuse = app.build_lane(config, name, *parts), Fuse(config.folder)
    journal = FusedJournal(lane.folder / "journal.json")
    journal.fuse = fuse
    runtime, router = Fused(lane.runtime, fuse), Fused(lane.router, fuse)
    spare = lane.spare and Fused(lane.spare, fuse)
    return replace(lane, journal=journal, runtime=runtime, router=router, spare=spare)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("gatekeeper").setLevel(logging.INFO)
    asyncio.run(app.serve(load_config(Path(sys.argv[-1])), fused_lane))

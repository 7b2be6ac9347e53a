"""Counts the requests that replaced routers still have at the engine, which a drain must wait for.

Each keeps a locked file whose size is its count. That needs no disk space, and holds whichever
router asks, whether or not the old one is still able to answer.
"""

import secrets
from contextlib import suppress
from pathlib import Path

from gatekeeper.common.disk import try_lock

_PREFIX = "finishing-"


class Finishing:
    def __init__(self, folder: Path) -> None:
        name = f"{_PREFIX}{secrets.token_hex(8)}"
        file = try_lock(
            draft := folder / f".{name}"
        )  # unlocked, it would be taken for a dead one's
        assert file
        self._file, self._path = file, draft.rename(folder / name)

    def update(self, in_flight: int) -> None:
        with suppress(OSError):
            self._file.truncate(in_flight)

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        self._file.close()


def still_in_flight(folder: Path) -> int:
    total = 0
    for path in folder.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if abandoned := try_lock(path):
                path.unlink()
                abandoned.close()
            else:
                total += path.stat().st_size
    return total

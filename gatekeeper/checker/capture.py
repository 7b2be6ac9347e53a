"""Keeps the latest request bodies, one a file, for the replay gate."""

import time
from contextlib import suppress
from pathlib import Path

from gatekeeper.common.disk import private_folder, write_durably

MAX_BODY_BYTES = 2**20


def keep(body: str, folder: Path, most: int) -> None:
    if len(body.encode()) > MAX_BODY_BYTES:
        return
    with suppress(OSError):  # a full disk must not stop the checks
        # Under one name at first, so that failed writes cannot pile up.
        write_durably(draft := private_folder(folder) / ".next", body)
        for old in sorted(folder.glob("*.json"), reverse=True)[most - 1 :]:
            old.unlink()
        draft.rename(folder / f"{time.time_ns()}.json")

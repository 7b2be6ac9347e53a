"""Reads an engine's weights into memory beforehand, so that its start does not wait for a disk."""

import asyncio
import os
import threading
from contextlib import suppress
from pathlib import Path

import psutil

ROOM = 0.7  # of the available memory. More would push out what the running engine uses
PIECE_BYTES = 64 * 2**20


async def preload(files: list[Path]) -> int:
    """Returns the bytes that it read, which is none if there is no room for them all."""
    unwanted = threading.Event()
    try:
        return await asyncio.to_thread(_read, files, unwanted)
    finally:
        unwanted.set()


def _read(files: list[Path], unwanted: threading.Event) -> int:
    done = 0
    with suppress(OSError), Path(os.devnull).open("wb") as nowhere:
        if sum(each.stat().st_size for each in files) > ROOM * psutil.virtual_memory().available:
            return 0
        for path in files:
            with path.open("rb") as file:
                ends = nowhere.fileno(), file.fileno()
                while not unwanted.is_set() and (sent := os.sendfile(*ends, None, PIECE_BYTES)):
                    done += sent
    return done

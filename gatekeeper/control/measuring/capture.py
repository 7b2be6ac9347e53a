"""The router's captured requests, for the gates that replay them."""

import time
from pathlib import Path

from gatekeeper.control.lane.lane import Lane
from gatekeeper.disk import write_durably
from gatekeeper.router import CAPTURE_FOLDER
from gates.evaluations.requests import sample_capture
from gates.gate import CannotMeasure


def pin_capture(lane: Lane, limit: int) -> Path:
    """Returns a file with a sample of them, which lasts as long as a baseline's samples do."""
    pinned = lane.folder / "replay.jsonl"
    if pinned.exists() and time.time() - pinned.stat().st_mtime >= lane.config.baseline_max_age:
        pinned.unlink()
    kept = pinned.read_bytes().count(b"\n") if pinned.exists() else 0
    lines = sample_capture(lane.folder / "router" / CAPTURE_FOLDER, limit) if kept < limit else []
    if len(lines) > kept:
        write_durably(pinned, "".join(lines))
    elif not kept:
        raise CannotMeasure(
            "the router has captured no chat request; switch its capture on, or give a `file`"
        )
    return pinned

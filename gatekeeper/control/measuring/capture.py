"""The router's captured requests, for the gates that replay them."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from gatekeeper.common.disk import write_durably
from gatekeeper.router import CAPTURE_FOLDER
from gates.evaluations.requests import sample_capture
from gates.gate import CannotMeasure


@dataclass
class PinnedCapture:
    """Fixed samples of a capture that keeps changing. They last as long as a baseline's do."""

    folder: Path  # the lane's
    max_age: float
    _pinned: dict[int, Path] = field(default_factory=dict)  # for this run, by their size

    def pin(self, limit: int) -> Path:
        """Returns a file of up to so many requests, which stays as it is throughout the run."""
        if limit not in self._pinned:
            self._remove_expired()
            self._pinned[limit] = self._draw(limit)
        return self._pinned[limit]

    def _remove_expired(self) -> None:
        for path in set(self.folder.glob("replay*.jsonl")) - set(self._pinned.values()):
            if abs(time.time() - path.stat().st_mtime) >= self.max_age:
                path.unlink()

    def _draw(self, limit: int) -> Path:
        path = self.folder / f"replay-{limit}.jsonl"
        kept = path.read_bytes().count(b"\n") if path.exists() else 0
        if kept >= limit:
            return path
        lines = sample_capture(self.folder / "router" / CAPTURE_FOLDER, limit)
        if len(lines) > kept:
            write_durably(path, "".join(lines))
        elif not kept:
            raise CannotMeasure(
                "the router has captured no request; switch its capture on, or give a `file`"
            )
        return path

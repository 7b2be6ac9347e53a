"""Follows a starting engine's log, to tell a slow start from one that hangs."""

import re
import time

from gatekeeper.control.lane.slot import Slot

# What differs between two printings of one message.
_INCIDENTAL = re.compile(
    r"""
      \d\d:\d\d(?::\d\d)?[\d.,]*                        # a time of day, or a progress bar's clock
    | \b\d{1,9}(?:\.\d{1,9})?\ ?(?:ms|s|sec|seconds)\b   # how long it has waited
    | \b(?:attempt|retry|try)\W{1,3}\d+
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Our own polls, which some engines log while they load.
_ACCESS = re.compile(r"\b(?:GET|POST) /")


class StartLog:
    def __init__(self, slot: Slot, instance_id: str) -> None:
        self._slot = slot
        self._instance_id = instance_id
        self._lines: list[str] = []
        self._seen: set[str] = set()
        self._advanced = self._wrote = time.monotonic()

    async def read(self) -> None:
        log = await self._slot.runtime.logs(self._instance_id)
        lines = [line for line in log.splitlines() if not _ACCESS.search(line)]
        messages = {_INCIDENTAL.sub("", line) for line in lines}
        if messages - self._seen:
            self._advanced = self._wrote = time.monotonic()
        elif lines and lines != self._lines:
            self._wrote = time.monotonic()
        self._lines, self._seen = lines, self._seen | messages

    @property
    def is_stalled(self) -> bool:
        """Tells whether `startup_timeout` has passed since it last said something new."""
        return time.monotonic() - self._advanced > self._slot.lane.config.startup_timeout

    @property
    def repeats_itself(self) -> bool:
        """Tells whether it has written since then, as vLLM does in a hang and as it compiles."""
        return self._wrote > self._advanced

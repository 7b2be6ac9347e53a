"""The spare that the config names, and those that it named while an engine was left on them."""

import asyncio
from contextlib import suppress

from gatekeeper.config.lane import SpareConfig
from gatekeeper.control.errors import EXPECTED
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.spares.slot import SpareSlot

POLL_SECONDS = 0.5


class Spares:
    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        clearing = asyncio.Lock()  # one for all, since two names may lead to one machine
        self.configured: SpareSlot | None = None
        if lane.spare and lane.config.spare:
            self.configured = SpareSlot(lane, lane.config.spare, lane.spare, clearing)
        self._former = [SpareSlot(lane, *each, clearing) for each in lane.former_spares]

    @property
    def are_busy(self) -> bool:
        """Tells whether an earlier job's engine still has the configured spare."""
        return bool(self.configured and self.configured.is_busy)

    @property
    def left_over(self) -> list[SpareConfig]:
        """Returns the spares on which an engine may run that no job has a use for."""
        return [slot.config for slot in self._all if slot.is_listed and not slot.is_reserved]

    async def tidy(self, reporter: Reporter, seconds: float = 0) -> None:
        for slot in self._all:
            await slot.tidy(reporter, seconds)

    async def keep_clear(self) -> None:
        """Clears what jobs could not, until it is cancelled. One that hangs holds up no job."""
        await asyncio.gather(*map(self._keep_clear, self._all))

    @property
    def _all(self) -> list[SpareSlot]:
        return [*filter(None, [self.configured]), *self._former]

    async def _keep_clear(self, slot: SpareSlot) -> None:
        while True:
            has_failed = slot.is_listed and not await self._tidy_if_it_answers(slot)
            is_lasting = has_failed or (slot.is_listed and self._lane.journal.state.degraded)
            await asyncio.sleep(self._lane.config.heartbeat if is_lasting else POLL_SECONDS)

    async def _tidy_if_it_answers(self, slot: SpareSlot) -> bool:
        if self._is_reserved:
            return True
        with suppress(*EXPECTED):
            await slot.leave_router()
            await slot.runtime.observe()  # before the lock is taken, since this may hang
            return self._is_reserved or await slot.tidy(Reporter(self._lane))
        slot.is_busy = False
        return False

    @property
    def _is_reserved(self) -> bool:
        return bool(self.configured and self.configured.is_reserved)

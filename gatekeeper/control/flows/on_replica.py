"""Trials in the place of one replica, which they are compared with, while the others serve."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from gatekeeper.control.errors import RouterFailure, Stop
from gatekeeper.control.flows.in_place import TrialsInPlace
from gatekeeper.control.lane.pulse import hung_among
from gatekeeper.control.lane.replica_traffic import drain_replica, serving_urls
from gatekeeper.control.lane.roll import ReplicaSlot
from gatekeeper.runtimes.base import Instance, RuntimeFailure


class TrialsOnReplica(TrialsInPlace):
    @asynccontextmanager
    async def drained(self) -> AsyncIterator[None]:
        async with super().drained():
            watching = asyncio.create_task(self._give_way_to_a_hang())
            try:
                yield
            finally:
                watching.cancel()

    async def _give_way_to_a_hang(self) -> None:
        """Ends the trials once a replica that serves hangs, since the lane needs their place."""
        lane, hung = self.job.lane, list[Instance]()
        while not hung:
            await asyncio.sleep(lane.config.heartbeat)
            with suppress(RouterFailure, RuntimeFailure):  # the trial notices those
                replicas, serving = await lane.replicas.observe(), await serving_urls(lane)
                hung = await hung_among(lane, [each for each in replicas if each.url in serving])
        self.job.interrupt(f"The replica {hung[0].id} hangs, so the trial gave its place back.")

    async def _time_while_idle(self) -> None:
        """The replica is timed once it is drained, which costs no outage."""

    async def _drain(self, seconds: float) -> None:
        self.job.plan("It takes one replica's place, and the others keep the lane open.")
        await self.job.drain()
        await self._keep_clients_away()

    async def _keep_clients_away(self) -> None:
        if not (replica := await ReplicaSlot(self.job.lane).find(self._replica_id)):
            fix = "Submit the candidate again."
            raise Stop("aborted", f"The baseline had a pod replaced during the run. {fix}")
        await drain_replica(self.job.lane, self.job, replica)

    async def _stop_baseline(self, has_survived: bool) -> None:
        lane = self.job.lane
        await lane.replicas.take_out(self._replica_id)
        await super()._stop_baseline(has_survived=True)
        others = await lane.find(self._engine.id)
        if not others or self._replica_id in others.replicas:
            fix = "Check who else changes the Deployment."
            raise Stop(
                "aborted", f"The replica {self._replica_id} did not give up its place. {fix}"
            )
        self._runs_as(replace(others, recipe=self._engine.recipe))  # with the node that was timed

    @property
    def _replica_id(self) -> str:
        """Returns the replica that the gates measure."""
        return next(iter(self._engine.replicas))

"""Gets one engine running in all of a lane's replicas, one replica at a time, with the lane open.

Each step starts from what the runtime and the router show, so a roll can be undone after a crash.
The router's list has the replicas that served before the job, or have been verified since.
"""

from contextlib import suppress

from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.boot import (
    await_boot,
    describe_failure,
    first_token,
    raise_if_cluster_fault,
)
from gatekeeper.control.lane.converge import vacate
from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.lane_slot import LaneSlot
from gatekeeper.control.lane.replica_traffic import drain_replica, serve_from, serving_urls
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.lane.verify import first_failure, never_ready, verify_directly
from gatekeeper.records.runs import VerificationStep
from gatekeeper.runtimes.base import Instance, RuntimeFailure, exit_reason
from gates.client.endpoint import EndpointError

RESTARTS = 2  # of a baseline's replicas that fail verification
ROUNDS = 4  # for each replica, after which something keeps undoing the steps


class ReplicaSlot(LaneSlot):
    async def find(self, instance_id: str | None) -> Instance | None:
        replicas = await self.lane.replicas.observe()
        return next((each for each in replicas if each.id == instance_id), None)


class Roll:
    def __init__(self, lane: Lane, reporter: Reporter, incoming: EngineRecord | None) -> None:
        self._lane, self._reporter, self._incoming = lane, reporter, incoming
        self._wanted = incoming or lane.journal.baseline
        self._engine_id = self._wanted.id
        self.boot_seconds: float | None = None  # of the last replica that it started
        self._admitted: dict[str, Instance] = {}  # by id, each as it was verified
        self._restarts = 0 if incoming else RESTARTS

    async def run(self) -> tuple[Instance, list[VerificationStep]]:
        """Runs `incoming`, or else the baseline. Also returns the steps of a failed replica."""
        lane, failed = self._lane, list[VerificationStep]()
        await vacate(lane, self._reporter)
        for _ in range(ROUNDS * (len(await lane.replicas.observe()) + RESTARTS)):
            if await self._is_taken_over():
                break
            replicas, serving = await self._look()
            if self._incoming and (failed := self._first_death(replicas)):
                break
            if new := [each for each in replicas if self._is_unverified(each, serving)]:
                if failed := await self._admit(new[0]):
                    break
            elif old := [each for each in replicas if each.replica_of != self._engine_id]:
                await self._replace(min(old, key=lambda each: each.url in serving))
            elif await lane.replicas.are_held():
                await lane.replicas.release()
            else:
                break
        else:
            raise RuntimeFailure("The replicas keep changing. Check who else changes them.")
        if not (engine := await lane.find(self._engine_id)):
            raise RuntimeFailure("Someone else removed the engine as it was starting.")
        return engine, failed

    async def _look(self) -> tuple[list[Instance], list[str]]:
        """Returns the replicas, and the URLs of those that serve. The router forgets any others."""
        lane = self._lane
        replicas, listed = await lane.replicas.observe(), await serving_urls(lane)
        serving = [each.url for each in replicas if each.url in listed and each.running]
        if set(serving) != set(listed):
            await lane.router.command(replicas=serving)
        return replicas, serving

    def _is_unverified(self, replica: Instance, serving: list[str]) -> bool:
        return replica.replica_of == self._engine_id and replica.url not in serving

    def _first_death(self, replicas: list[Instance]) -> list[VerificationStep]:
        for now in replicas:
            if now.id in self._admitted and (ending := exit_reason(self._admitted[now.id], now)):
                raise_if_cluster_fault(self._admitted[now.id], now)
                return never_ready(f"in the pod {now.id}, it {ending} after it began to serve")
        return []

    async def _is_taken_over(self) -> bool:
        """Tells whether someone else has put another engine in the lane's place, which is kept."""
        lane, intent = self._lane, self._lane.journal.intent
        occupant = await lane.occupant()
        ours = (self._engine_id, lane.journal.baseline.id, intent.returning)
        if not occupant or occupant.id in ours or occupant.made_by == intent.run:
            return False
        if self._incoming:
            raise Stop("aborted", "Someone else put another engine in the lane's place.")
        if lane.accept(occupant):
            self._reporter.note("Someone else put another engine in the lane's place; it is kept.")
        await lane.router.command(replicas=[])  # their own rollout decides which replicas go
        self._engine_id = (await lane.runtime.resume(occupant.id, occupant.recipe)).id
        return True

    async def _admit(self, replica: Instance) -> list[VerificationStep]:
        """Has a replica serve once it is verified. Returns its steps if it fails for good."""
        lane, reporter = self._lane, self._reporter
        if (boot := await await_boot(ReplicaSlot(lane), replica)).problem:
            reporter.keep_log(boot.log)
            steps = never_ready(describe_failure(boot, replica.recipe))
        else:
            steps = await verify_directly(lane, replica, reporter, "direct")
        if not (failure := first_failure(steps)):
            if replica.boot >= int(lane.journal.intent.offline_since.timestamp()):
                self.boot_seconds = boot.seconds
            self._admitted[replica.id] = replica
            await serve_from(lane, [*await serving_urls(lane), replica.url])
            reporter.note(f"The replica {replica.id} is verified, and serves {self._wanted.name}.")
            return []
        if self._restarts:
            self._restarts -= 1
            reporter.note(
                f"The replica {replica.id} failed verification ({failure}); restarting it."
            )
            await lane.replicas.restart(replica.id)
            return []
        step = next(each for each in steps if each.status != "passed")
        step.detail = f"in the pod {replica.id}, {step.detail}"
        return steps

    async def _replace(self, old: Instance) -> None:
        lane, leaving = self._lane, None
        if not await lane.replicas.has_empty_place():
            leaving = old.id
            try:
                await drain_replica(lane, self._reporter, old)
            except Stop as stop:
                if self._incoming:
                    raise
                self._reporter.note(f"{stop} The restore replaces it all the same.")
        run, recipe = lane.journal.intent.run, self._wanted.recipe
        self._engine_id = await lane.replicas.replace(leaving, self._engine_id, recipe, run)


async def any_replica_generates(lane: Lane) -> bool:
    with suppress(RuntimeFailure):
        for replica in filter(lambda each: each.running, await lane.replicas.observe()):
            with suppress(EndpointError):
                async with lane.direct(replica.recipe, replica.url) as endpoint:
                    return bool(await first_token(lane, endpoint, replica.recipe))
    return False

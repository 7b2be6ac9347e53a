"""Gets one engine running in all of a lane's replicas, one replica at a time, with the lane open.

Each step starts from what the runtime and the router show, so a roll can be undone after a crash.
The router's list has the replicas that served before the job, or have been verified since.
"""

from contextlib import suppress

from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.adapters import missing_at
from gatekeeper.control.lane.boot import (
    await_boot,
    describe_failure,
    generate,
    raise_if_cluster_fault,
)
from gatekeeper.control.lane.converge import vacate
from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.lane_slot import LaneSlot
from gatekeeper.control.lane.pulse import hung_among
from gatekeeper.control.lane.replica_traffic import drain_replica, serve_from, serving_urls
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.lane.verify import first_failure, never_ready, verify_directly
from gatekeeper.records.runs import VerificationStep
from gatekeeper.runtimes.base import Instance, RuntimeFailure, exit_reason
from gates.client.endpoint import EndpointError

RESTARTS = 2  # of a baseline's replicas that fail verification
ROUNDS = 6  # for each replica, after which something keeps undoing the steps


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
        self._drained: set[str] = set()
        self._hung: set[str] = set()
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
            new = [each for each in replicas if self._is_unverified(each, serving)]
            old = [each for each in replicas if each.replica_of != self._engine_id]
            # One that does not serve goes first, since it may be the one that failed.
            idle = [each for each in old if serving and each.url not in serving]
            if new and not idle:
                if failed := await self._admit(new[0]):
                    break
            elif old:
                await self._replace((idle or old)[0])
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
        replicas, router = await lane.replicas.observe(), await lane.router.ensure()
        listed, running = router.replicas, [each for each in replicas if each.running]
        used = [each for each in running if each.url in listed or router.at_other_replicas]
        for hung in await hung_among(lane, [each for each in used if each.id not in self._hung]):
            self._reporter.note(f"The replica {hung.id} hangs, so it gets no more clients.")
            self._hung.add(hung.id)
        serving = [each.url for each in running if each.url in listed and each.id not in self._hung]
        if set(serving) != set(listed):
            await lane.router.command(replicas=serving)
        return replicas, serving

    def _is_unverified(self, replica: Instance, serving: list[str]) -> bool:
        return replica.replica_of == self._engine_id and replica.url not in serving

    def _first_death(self, replicas: list[Instance]) -> list[VerificationStep]:
        for now in (each for each in replicas if each.id in self._admitted):
            ending = "hung" if now.id in self._hung else exit_reason(self._admitted[now.id], now)
            if ending:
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
        if occupant.is_mid_roll:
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
        if replica.id in self._hung:
            self._hung.remove(replica.id)
            steps = never_ready("it hung after it began to serve")
        elif (boot := await await_boot(ReplicaSlot(lane), replica)).problem:
            reporter.keep_log(boot.log)
            steps = never_ready(describe_failure(boot, replica.recipe))
        else:
            steps = await verify_directly(lane, replica, reporter, "direct")
            if self._incoming and (name := await missing_at(lane, replica.recipe, replica.url)):
                steps = never_ready(f"it lacks the adapter {name!r}")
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
        """Drains it, or else replaces it. The others may have changed while it drained."""
        lane, has_room = self._lane, await self._lane.replicas.has_empty_place()
        if not (has_room or old.id in self._drained | self._hung):
            self._drained.add(old.id)
            await self._drain(old)
            return
        if not (await serving_urls(lane) or self._must_go_on):
            fix = "Try again once another is ready, or add --swap."
            raise Stop("aborted", f"No replica but {old.id} serves, so it cannot be spared. {fix}")
        leaving, run = None if has_room else old.id, lane.journal.intent.run
        recipe = self._wanted.recipe
        self._engine_id = await lane.replicas.replace(leaving, self._engine_id, recipe, run)

    async def _drain(self, old: Instance) -> None:
        try:
            await drain_replica(self._lane, self._reporter, old)
        except Stop as stop:
            if not self._must_go_on:
                raise
            self._reporter.note(f"{stop.cause} The replica is replaced all the same.")

    @property
    def _must_go_on(self) -> bool:
        """Tells whether it is a restore or a rollback, whose undoing would bring a fault back."""
        return not self._incoming or bool(self._lane.journal.intent.returning)


async def any_replica_generates(lane: Lane) -> bool:
    """Asks the engines themselves, since the runtime may be what has failed."""
    router = await lane.router.state()
    for url in (*(router.replicas if router else []), lane.engine_url):
        with suppress(EndpointError):
            async with lane.direct(lane.journal.baseline.recipe, url) as endpoint:
                await generate(lane, endpoint, (await endpoint.models())[0].name)
                return True
    return False

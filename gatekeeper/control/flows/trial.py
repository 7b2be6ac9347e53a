"""A candidate that has been started as a trial, and the gates' run against it."""

import asyncio
import time
from dataclasses import dataclass
from typing import Self

from gatekeeper.control.lane.boot import await_boot, exit_reason
from gatekeeper.control.lane.lane import Lane, Stop
from gatekeeper.control.measuring.targets import new_target
from gatekeeper.control.run.recorder import Recorder
from gatekeeper.host.contention import start_meter
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import Instance
from gates.client.endpoint import Endpoint, EndpointError
from gates.judging import GateRun
from gates.policy import Policy
from gates.runner import run_gates
from gates.target import Boot, Target

DYING_SECONDS = 15  # vLLM's watchdog takes up to 5 s to end a server whose engine has died
SEARCHED_LOG_BYTES = 64 * 2**20


@dataclass
class TrialEngine:
    lane: Lane
    record: Recorder
    instance: Instance
    started: float

    @classmethod
    async def launch(cls, lane: Lane, record: Recorder, recipe: Recipe) -> Self:
        started = time.monotonic()
        return cls(lane, record, await lane.runtime.launch(recipe, record.run.id), started)

    async def gate(
        self, incumbent: Instance, policy: Policy, trials: list[GateRun], names: list[str]
    ) -> None:
        lane, record, instance = self.lane, self.record, self.instance
        meter = start_meter(instance.pid, instance.boot)
        boot = await await_boot(lane, instance)
        boot.contention = meter()
        boot.offloads = instance.recipe.args.offloads_weights
        record.phase("gating")
        async with lane.direct(instance.recipe, instance.url) as endpoint:
            target = new_target(lane, instance, endpoint, policy, record)
            if not boot.problem:
                boot.seconds = time.monotonic() - self.started
                boot.log = await lane.runtime.logs(instance.id, start=True)
                record.engine_logs(await lane.runtime.logs(incumbent.id, start=True), boot.log)
                boot.problem = await self._introduce(target, names) or await self._unlogged()

            async def state_now() -> Boot:
                if not boot.problem and (problem := await self._fate(endpoint)):
                    boot.problem, boot.log = problem, await lane.runtime.logs(instance.id)
                return boot

            target.role, target.boot = "trial", state_now
            await run_gates(policy, trials, target, record.gate)

    async def _introduce(self, target: Target, names: list[str]) -> str | None:
        try:
            served = {model.name: model for model in await target.endpoint.models()}
        except EndpointError:
            if problem := await self._fate(target.endpoint):
                return problem
            raise
        model = served.get(names[0]) or next(iter(served.values()))
        target.model, target.context = model.name, model.context
        target.version = await target.endpoint.version()
        missing = [name for name in names if name not in served]
        if missing and self.instance.recipe.args.names_flag == "--served-model-name":
            return f"does not answer to '{missing[0]}', a name that the lane's clients use"
        return None

    async def _unlogged(self) -> str | None:
        """Names the first line of `expect_log` that the engine has not logged."""
        candidate = self.record.order.candidate
        if not (candidate and candidate.expect_log):
            return None
        log = await self.lane.runtime.logs(self.instance.id, start=True, limit=SEARCHED_LOG_BYTES)
        if not log:
            raise Stop("error", "The candidate's log cannot be read, and expect_log needs it.")
        missing = [line for line in candidate.expect_log if line not in log]
        if missing and len(log.encode()) >= SEARCHED_LOG_BYTES:
            size = f"{SEARCHED_LOG_BYTES // 2**20} MiB"
            raise Stop("error", f"The candidate's log is over the {size} that expect_log reads.")
        return f"never logged {missing[0]!r}" if missing else None

    async def _fate(self, endpoint: Endpoint) -> str | None:
        """An engine that is on its way out gets time to leave, so that its true end is reported."""
        deadline = time.monotonic() + DYING_SECONDS
        while not (problem := exit_reason(self.instance, await self.lane.find(self.instance.id))):
            if await endpoint.healthy():
                return None
            if time.monotonic() > deadline:
                return "stopped answering"
            await asyncio.sleep(0.1)
        return problem

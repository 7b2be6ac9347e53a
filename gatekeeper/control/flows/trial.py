"""A candidate that has been started for a trial, and the gates' run against it."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, replace

from gatekeeper.control.errors import Stop
from gatekeeper.control.flows.preflight import Baseline
from gatekeeper.control.lane.boot import await_boot
from gatekeeper.control.measuring.adapters import changed_in
from gatekeeper.control.measuring.changes import Started, model_changes
from gatekeeper.control.measuring.setup import GateSetup
from gatekeeper.control.measuring.targets import trial_target
from gatekeeper.host.contention import start_meter
from gatekeeper.host.gpus import gpus_in_use
from gatekeeper.recipes.effect import Asked
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import Instance, exit_reason
from gates.client.endpoint import Endpoint, EndpointError, ServedModel
from gates.common.supervisor import KEPT_START_BYTES
from gates.judging import GateRun
from gates.results import ModelChanges
from gates.runner import run_gates
from gates.target import Boot

DYING_SECONDS = 15  # vLLM's watchdog takes up to 5 s to end a server whose engine has died
SEARCHED_LOG_BYTES = KEPT_START_BYTES


@dataclass
class Trial:
    setup: GateSetup
    instance: Instance
    compared: Recipe  # its own, without a pin that only names the cached revision
    is_second: bool = False  # its recipe has just had a cold start

    async def run_gates(self, runs: list[GateRun], baseline: Baseline) -> None:
        """Waits for it to start, and runs the gates."""
        setup, slot, record, instance = (
            self.setup,
            self.setup.slot,
            self.setup.record,
            self.instance,
        )
        meter = start_meter(instance.pid, instance.boot)
        boot = await await_boot(slot, instance)
        args = instance.recipe.args
        if boot.problem and args.profile.found_port_taken(boot.log, args.port):
            raise Stop("error", "The trial could not start, as its port is taken. Submit it again.")
        boot.contention, boot.is_second = meter(), self.is_second
        boot.elsewhere = setup.cards.are_shared or setup.cards.differ
        boot.offloads = args.offloads_weights
        record.phase("gating")
        async with setup.lane.direct(instance.recipe, instance.url) as endpoint:
            served = None
            if not boot.problem:
                await slot.require_private(instance)
                boot.log = await slot.runtime.logs(instance.id, start=True)
                record.engine_logs(args.profile, baseline.log, boot.log)
                self._require_effect(baseline.recipe, baseline.log, boot.log)
                served, problem = await self._find_model(endpoint, baseline)
                boot.problem = problem or await self._missing_log_line()

            async def state_now() -> Boot:
                if not boot.problem and (problem := await self._exit_reason(endpoint)):
                    boot.problem, boot.log = problem, await slot.runtime.logs(instance.id)
                return boot

            async with trial_target(self.setup, instance, state_now, served, boot.log) as target:
                record.note_engines(baseline.version, target.version, await self._hardware())
                changes = await asyncio.to_thread(self._model_changes, baseline, boot.log)
                tried = replace(target, changes=changes)
                await run_gates(setup.policy, runs, tried, record.gate, exhaustive=record.run.all)
            # If it is being stopped, that must show before any verdict. In a gate, a failure of
            # the runtime would only have ended that gate.
            await state_now()

    async def _hardware(self) -> str | None:
        recipe = self.instance.recipe
        gpus = await asyncio.to_thread(self.setup.slot.read_gpus)
        kinds = Counter(
            gpu.name or "GPU" for gpu in gpus_in_use(recipe, gpus, recipe.args.gpus_needed)
        )
        cards = ", ".join(f"{number} x {name}" for name, number in kinds.items())
        return cards or (recipe.placement.node and f"the node {recipe.placement.node}")

    def _model_changes(self, baseline: Baseline, log: str) -> ModelChanges:
        old, new = Started(baseline.recipe, baseline.log), Started(self.compared, log)
        revision = "".join(self.instance.recipe.args.get("--revision") or [])
        changes = model_changes(self.setup.lane, old, new, baseline.engine.boot, revision)
        helps = {"the hook": self.setup.hook, "the system prompt": self.setup.system_prompt}
        changes.behavioural += [name for name, given in helps.items() if given]
        return changes

    def _require_effect(self, baseline: Recipe, baseline_log: str, log: str) -> None:
        """Ends a trial whose log shows an overridden flag, unless a rehearsal has looked."""
        record = self.setup.record
        new = self.instance.recipe.profile.logged_arguments(log)
        old = baseline.profile.logged_arguments(baseline_log)
        if record.candidate and new and old and record.run.parsed_changes is None:
            asked = Asked.of(record.candidate, baseline, self.instance.recipe)
            if problem := asked.missing_from_log(new, old):
                raise Stop("error", problem)

    async def _find_model(
        self, endpoint: Endpoint, baseline: Baseline
    ) -> tuple[ServedModel | None, str | None]:
        """Returns the model that it serves, and what is wrong with that, if anything."""
        try:
            served = {model.name: model for model in await endpoint.models()}
        except EndpointError:
            if problem := await self._exit_reason(endpoint):
                return None, problem
            raise
        model = served.get(baseline.names[0]) or next(iter(served.values()))
        recipe = self.instance.recipe
        needed = list(baseline.names) if recipe.profile.has_several_names else []
        if not recipe.profile.reloads_adapters(recipe.env):
            needed += baseline.adapters
        adapters = await endpoint.adapters() if baseline.adapters else {}
        await asyncio.to_thread(self._require_judged, baseline, adapters)
        offered = [*served, *adapters]
        if missing := [name for name in needed if name not in offered]:
            return model, f"does not answer to '{missing[0]}', a name that the lane's clients use"
        return model, None

    def _require_judged(self, baseline: Baseline, new: dict[str, str]) -> None:
        """Ends the run if a script or a file has changed an adapter that no gate asks."""
        policy, old = self.setup.policy, baseline.adapters
        changed = [name for name in old.keys() & new.keys() if old[name] != new[name]]
        if old:
            lane = self.setup.lane
            changed += changed_in(
                lane, lane.journal.baseline.recipe, self.compared, baseline.engine.boot
            )
        if unjudged := policy.with_adapters(changed).adapters - policy.adapters:
            fix = f"Give the policy gates with `adapter: {min(unjudged)}`"
            raise Stop("error", f"The adapter {min(unjudged)!r} has changed unannounced. {fix}.")

    async def _missing_log_line(self) -> str | None:
        """Names the first line of `expect_log` that the engine has not logged."""
        candidate = self.setup.record.candidate
        if not (candidate and candidate.expect_log):
            return None
        log = await self.setup.slot.runtime.logs(
            self.instance.id, start=True, limit=SEARCHED_LOG_BYTES
        )
        if not log:
            fix = "Use a logging driver that can be read, or drop expect_log."
            raise Stop(
                "error", f"The candidate's log cannot be read, and expect_log needs it. {fix}"
            )
        missing = [line for line in candidate.expect_log if line not in log]
        if missing and len(log.encode()) >= SEARCHED_LOG_BYTES:
            size = f"{SEARCHED_LOG_BYTES // 2**20} MiB"
            fix = "Have the engine log less, or drop expect_log."
            raise Stop(
                "error", f"The candidate's log is over the {size} that expect_log reads. {fix}"
            )
        return f"never logged {missing[0]!r}" if missing else None

    async def _exit_reason(self, endpoint: Endpoint) -> str | None:
        """Says how it ended, if it has. One that is on its way out is given time to leave."""
        deadline = time.monotonic() + DYING_SECONDS
        while not (
            problem := exit_reason(self.instance, await self.setup.slot.find(self.instance.id))
        ):
            if await endpoint.healthy():
                return None
            if time.monotonic() > deadline:
                return "stopped answering"
            await asyncio.sleep(0.1)
        return problem

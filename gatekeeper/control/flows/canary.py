"""A canary: preflight, drain, swap, gate. However it ends, the worker settles the lane."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any

from gatekeeper.control.candidates.fetching import prepare_candidate
from gatekeeper.control.candidates.hooks import find_hook, require_working, why_not_promotable
from gatekeeper.control.errors import Stop
from gatekeeper.control.flows.interference import undisturbed
from gatekeeper.control.flows.preflight import restorable_baseline
from gatekeeper.control.flows.trial import Trial
from gatekeeper.control.lane.converge import vacate
from gatekeeper.control.lane.journal_format import Served
from gatekeeper.control.lane.settle import arm, bring_back, take_over
from gatekeeper.control.measuring import baseline
from gatekeeper.control.measuring.attempts import other_attempts
from gatekeeper.control.measuring.longest_prompt import remember_longest_prompt
from gatekeeper.control.measuring.outage import estimate_outage, time_to_spend, within_max_offline
from gatekeeper.control.measuring.setup import GateSetup
from gatekeeper.control.measuring.targets import baseline_target, prepare_gates
from gatekeeper.control.run.context import RunContext
from gatekeeper.runs import NOT_PROMOTABLE, HookUsed
from gatekeeper.runtimes.base import Instance
from gates.common.units import count
from gates.gate import Gate
from gates.judging import GateRun, habits
from gates.runner import measure_all
from gates.target import Target
from gates.verdict import Decision, decide, is_narrow


async def canary(context: RunContext) -> None:
    lane, record = context.lane, context.record
    run = await _preflight(context)
    async with within_max_offline(lane, time_to_spend(lane, estimate_outage(lane, run.gates))):
        await context.drain()
        record.phase("baseline")
        for gate in run.gates:  # one by one, so that the first that is spoiled ends the outage
            await run.measure_baseline([gate])
        await run.swap_and_gate()
        decision = run.decide()
        if decision.verdict == "passed" and await run.remeasure_narrow_passes():
            decision = run.decide()
    if decision.verdict != "passed":
        record.conclude(decision.verdict, decision.reason)
        return
    if not context.system_prompt:
        run.keep_for_promotion()
    obstacle = why_not_promotable(lane, record.run)
    record.conclude("passed", f"{decision.reason} {obstacle}" if obstacle else decision.reason)
    if lane.config.promotion == "auto" and not obstacle:
        await take_over(lane, record, run.candidate)


@dataclass
class _Canary:
    setup: GateSetup
    baseline: Instance
    candidate: Served
    names: list[str]  # that the lane's clients know its model by
    gates: list[GateRun]

    @property
    def context(self) -> RunContext:
        return self.setup.context

    async def measure_baseline(self, gates: list[GateRun], again: bool = False) -> None:
        async def measure(target: Target) -> None:
            for gate in gates:
                await baseline.measure(self.setup, gate, target, again)

        if again or any(gate.baseline is None for gate in gates):
            async with baseline_target(self.setup, self.baseline) as target:
                await undisturbed(self.context.lane, self.baseline, None, measure(target))
        baseline.require_comparable(self.context.policy, self.gates)

    async def swap_and_gate(self) -> None:
        lane, record = self.context.lane, self.context.record
        record.phase("swapping")
        await arm(lane, record)
        survived = await self._strain_baseline()
        if not await vacate(lane, record):
            reason = "The baseline's GPU memory was not freed, so no trial could be fair."
            raise Stop("error", reason)
        if not survived and (parked := await lane.find(self.baseline.id)):
            self.baseline = replace(self.baseline, boot=parked.boot)  # it may have restarted
        trial = await Trial.launch(self.setup, self.candidate.recipe)
        gating = trial.run_gates(self.gates, self.baseline, self.names)
        try:
            await undisturbed(lane, self.baseline, trial.instance, gating)
        except asyncio.CancelledError:  # cancelling a run that looks bad must not erase what it saw
            self._pool()
            raise
        self._pool()

    def decide(self) -> Decision:
        """Judges the samples so far, and records each result."""
        decision = decide(self.context.policy, self.gates)
        self.context.record.decided(decision)
        return decision

    async def remeasure_narrow_passes(self) -> bool:
        """Brings the baseline back and measures it again, unless no pass is narrow."""
        lane, record = self.context.lane, self.context.record
        narrow = [gate for gate in self.gates if gate.result and is_narrow(gate.result)]
        if not narrow:
            return False
        record.note("The pass is narrow, so it counts only once the baseline is measured again.")
        node = self.baseline.recipe.placement.node
        self.baseline = await bring_back(lane, record)
        if self.baseline.recipe.placement.node != node:
            reason = "The pass is narrow, and the baseline came back on another node."
            raise Stop("inconclusive", reason)
        record.phase("baseline")
        await self.measure_baseline(narrow, again=True)
        for gate in narrow:
            record.gate(gate)
        return True

    def keep_for_promotion(self) -> None:
        """Saves what was tested, with what later runs and the watch need to know of it."""
        context, candidate = self.context, self.candidate
        candidate.inherited = habits(context.policy, self.gates)
        longest = max(each.gate.longest_prompt(each.candidate) for each in self.gates)
        remember_longest_prompt(context.lane, candidate.recipe, longest)
        context.files.save_passed(context.record.run.id, candidate)

    async def _strain_baseline(self) -> bool:
        """Asks the baseline what may be too much for it, and tells whether it survived.

        The run is armed and the baseline about to be stopped, so a crash costs the lane nothing.
        """
        lane, survived = self.context.lane, True
        for each in self.gates:
            if each.baseline and each.gate.wants_to_strain(each.baseline):
                note = f"Asking the baseline whether it survives what {each.gate.label} asks."
                self.context.record.note(note)
                async with baseline_target(self.setup, self.baseline) as target:
                    each.baseline += await measure_all(each.gate, replace(target, may_strain=True))
                longest = each.gate.longest_prompt(each.baseline)
                remember_longest_prompt(lane, lane.journal.baseline.recipe, longest)
                survived &= all(sample.survived for sample in each.baseline)
        return survived

    def _pool(self) -> None:
        for gate in self.gates:
            self.setup.cache.keep_attempt(gate, self.candidate, _aids(self.setup, gate.gate))


def _aids(setup: GateSetup, gate: Gate[Any]) -> object:
    """Returns what the candidate is helped by. Only attempts with the same help are pooled."""
    prompt = setup.context.system_prompt
    return [prompt, setup.hook.sha256] if setup.hook and gate.uses_hook else prompt


async def _preflight(context: RunContext) -> _Canary:
    lane, record, prompt = context.lane, context.record, context.system_prompt
    assert context.request.candidate
    serving = await restorable_baseline(context)
    async with lane.direct(serving.recipe) as endpoint:
        models = await endpoint.models()
    names, tokens = [each.name for each in models], context.policy.min_context or models[0].context
    candidate = await prepare_candidate(
        lane, record, context.request.candidate, context.policy, names, tokens
    )
    if prompt:
        record.run.system_prompt = lane.redactor.text(prompt)
        record.plan(f"It is tried with a system prompt. {NOT_PROMOTABLE}")
    if hook := find_hook(lane, context.request.candidate.hook):
        record.run.hook = HookUsed(name=hook.name, sha256=hook.sha256)
        record.plan(f"In the packs, the hook {hook.name} is asked before each tool call.")
        await require_working(hook)
    setup = await GateSetup.prepare(context, hook)
    async with baseline_target(setup, serving) as target:
        gates = [
            GateRun(gate, candidate=await setup.cache.attempts(gate, candidate, _aids(setup, gate)))
            for gate in await prepare_gates(context, target)
        ]
    record.run.attempts = await other_attempts(lane.store, record.run)
    if pooled := sum(len(gate.candidate) for gate in gates):
        record.plan(f"It is judged together with {count(pooled, 'sample')} from earlier attempts.")
    await baseline.recall(setup.cache, gates, lane.config.baseline_max_age)
    run = _Canary(setup, serving, candidate, names, gates)
    await run.measure_baseline([each for each in gates if not each.gate.needs_idle_baseline])
    return run

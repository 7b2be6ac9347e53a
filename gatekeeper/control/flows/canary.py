"""A canary: preflight, drain, swap, gate. However it ends, the worker settles the lane."""

import asyncio
from dataclasses import dataclass, replace

from gatekeeper.control.candidates.fetching import prepare_candidate
from gatekeeper.control.flows.interference import undisturbed
from gatekeeper.control.flows.preflight import restorable_baseline
from gatekeeper.control.flows.trial import TrialEngine
from gatekeeper.control.lane.converge import vacate
from gatekeeper.control.lane.drain import drain
from gatekeeper.control.lane.journal import Served
from gatekeeper.control.lane.lane import Lane, Stop
from gatekeeper.control.lane.settle import arm, bring_back, take_over
from gatekeeper.control.measuring import baseline
from gatekeeper.control.measuring import cache as memory
from gatekeeper.control.measuring.attempts import other_attempts
from gatekeeper.control.measuring.capture import prepare_gates
from gatekeeper.control.measuring.outage import estimate_outage, time_to_spend, within_max_offline
from gatekeeper.control.measuring.targets import live_target, prepare_sandbox
from gatekeeper.control.run.recorder import Recorder
from gatekeeper.runs import NOT_PROMOTABLE
from gatekeeper.runtimes.base import Instance
from gates.builtin.fit import FitSample
from gates.common.units import count
from gates.judging import GateRun, habits, judge
from gates.policy import Policy
from gates.runner import measure_all
from gates.verdict import conclude, is_narrow, must_beat


async def canary(lane: Lane, record: Recorder) -> None:
    run = await _preflight(lane, record)
    async with within_max_offline(lane, time_to_spend(lane, estimate_outage(lane, run.trials))):
        await drain(lane, record)
        record.phase("baseline")
        for trial in run.trials:  # one by one, so that the first that is spoiled ends the outage
            await run.measure_baseline([trial])
        await run.swap_and_gate()
        await run.confirm_a_narrow_pass()
    verdict, reason = conclude(record.run.gates)
    promotable = verdict == "passed" and not run.prompt
    if promotable:
        run.note_what_it_showed()
        record.orders.save_passed(record.run.id, run.challenger)
    elif verdict == "passed":
        reason = f"{reason} {NOT_PROMOTABLE}"
    record.conclude(verdict, reason)
    if promotable and lane.config.promotion == "auto":
        await take_over(lane, record, run.challenger)


@dataclass
class _Canary:
    lane: Lane
    record: Recorder
    policy: Policy
    incumbent: Instance
    challenger: Served
    prompt: str | None  # the system prompt that it is tried with
    names: list[str]
    trials: list[GateRun]

    async def measure_baseline(self, trials: list[GateRun], again: bool = False) -> None:
        lane, record = self.lane, self.record
        if again or any(trial.baseline is None for trial in trials):
            async with lane.direct(self.incumbent.recipe, self.incumbent.one_url) as endpoint:
                target = await live_target(lane, self.incumbent, endpoint, self.policy, record)
                measuring = baseline.measure(lane, record, trials, target, again)
                await undisturbed(lane, self.incumbent, None, measuring)
        baseline.require_fair(self.policy, self.trials)

    async def swap_and_gate(self) -> None:
        lane, record = self.lane, self.record
        record.phase("swapping")
        await arm(lane, record)
        survived = await self._strain_baseline()
        if not await vacate(lane, record):
            raise Stop(
                "error", "The baseline's GPU memory was not freed, so no trial could be fair."
            )
        if not survived and (parked := await lane.find(self.incumbent.id)):
            self.incumbent = replace(self.incumbent, boot=parked.boot)  # it may have restarted
        engine = await TrialEngine.launch(lane, record, self.challenger.recipe)
        gating = engine.gate(self.incumbent, self.policy, self.trials, self.names)
        try:
            await undisturbed(lane, self.incumbent, engine.instance, gating)
        except asyncio.CancelledError:  # cancelling a run that looks bad must not erase what it saw
            self._pool()
            raise
        self._pool()
        self._weigh()

    async def _strain_baseline(self) -> bool:
        """Sends the baseline the long prompt, if it has never served one. False if that fails.

        It is armed and about to be stopped, so a crash now costs the lane nothing.
        """
        lane, fit, samples = self.lane, self.policy.fit, self.trials[0].baseline
        assert samples and isinstance(samples[0], FitSample)
        if not fit.needs_baseline_strained(samples[0]):
            return True
        self.record.note("Asking the baseline whether it survives a long prompt.")
        async with lane.direct(self.incumbent.recipe, self.incumbent.one_url) as endpoint:
            target = await live_target(lane, self.incumbent, endpoint, self.policy, self.record)
            target.may_strain = True
            samples += await measure_all(fit, target)
        strained = samples[-1]
        assert isinstance(strained, FitSample)
        memory.remember_longest_prompt(lane, lane.journal.baseline.recipe, strained.served)
        return not any(isinstance(each, FitSample) and each.problem for each in samples)

    def note_what_it_showed(self) -> None:
        """Keeps what later runs and the watch need to know, should it become the baseline."""
        self.challenger.inherited = habits(self.policy, self.trials)
        last = self.trials[0].candidate[-1]
        assert isinstance(last, FitSample)
        memory.remember_longest_prompt(self.lane, self.challenger.recipe, last.served)

    async def confirm_a_narrow_pass(self) -> None:
        narrow = [trial for trial in self.trials if trial.result and is_narrow(trial.result)]
        if not narrow or conclude(self.record.run.gates)[0] != "passed":
            return
        self.record.note(
            "The pass is narrow, so it counts only once the baseline is measured again."
        )
        node = self.incumbent.recipe.placement.node
        self.incumbent = await bring_back(self.lane, self.record)
        if self.incumbent.recipe.placement.node != node:
            raise Stop(
                "inconclusive", "The pass is narrow, and the baseline came back on another node."
            )
        self.record.phase("baseline")
        await self.measure_baseline(narrow, again=True)
        for trial in narrow:
            trial.result = judge(self.policy, trial, self.trials)
            self.record.gate(trial)
        self._weigh()

    def _weigh(self) -> None:
        if self.policy.must_beat:
            results = [trial.result for trial in self.trials if trial.result]
            self.record.result(must_beat(self.policy.must_beat, results))

    def _pool(self) -> None:
        for trial in self.trials:
            memory.remember_attempts(
                self.lane, trial.gate, self.challenger, self.prompt, trial.candidate
            )


async def _preflight(lane: Lane, record: Recorder) -> _Canary:
    candidate, policy = record.order.candidate, record.order.policy
    assert candidate and policy
    incumbent = await restorable_baseline(lane, record)
    await memory.note_conditions(lane)
    async with lane.direct(incumbent.recipe) as endpoint:
        models = await endpoint.models()
    names, context = [model.name for model in models], policy.fit.min_context or models[0].context
    challenger = await prepare_candidate(lane, record, candidate, names, context)
    if prompt := candidate.system_prompt:
        record.run.system_prompt = lane.redactor.text(prompt)
        record.plan(f"It is tried with a system prompt. {NOT_PROMOTABLE}")
    await prepare_sandbox(lane, policy, record)
    trials = [
        GateRun(gate, candidate=await memory.recall_attempts(lane, gate, challenger, prompt))
        for gate in await prepare_gates(lane, incumbent, policy, prompt)
    ]
    record.run.attempts = await other_attempts(lane.store, record.run)
    if pooled := sum(len(trial.candidate) for trial in trials):
        record.plan(f"It is judged together with {count(pooled, 'sample')} from earlier attempts.")
    await baseline.recall(lane, trials, lane.config.baseline_max_age)
    run = _Canary(lane, record, policy, incumbent, challenger, prompt, names, trials)
    # Only speeds need the lane to itself.
    await run.measure_baseline([t for t in trials if not (t.gate.timed and t.gate.compares)])
    return run

"""A check: gates on what is serving, compared with its own earlier measurements. No swap."""

import asyncio

from gatekeeper.control.flows.interference import undisturbed
from gatekeeper.control.flows.preflight import running_baseline
from gatekeeper.control.lane.drain import drain
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.measuring import baseline
from gatekeeper.control.measuring import cache as memory
from gatekeeper.control.measuring.capture import prepare_gates
from gatekeeper.control.measuring.outage import within_max_offline
from gatekeeper.control.measuring.targets import live_target, prepare_sandbox
from gatekeeper.control.run.recorder import Recorder
from gatekeeper.runtimes.base import Instance
from gates.builtin.duplicate_calls import DuplicateCalls
from gates.engine.live_traffic import traffic_result
from gates.engine.metrics import EngineMetrics
from gates.judging import GateRun
from gates.policy import Policy
from gates.runner import run_gates
from gates.target import Target
from gates.verdict import conclude, with_must_beat


def light_policy(policy: Policy, timed: bool) -> Policy:
    """The lane's short protocol gates, once each, with its waivers; timed ones if wanted."""
    fit, *others = policy.gates
    light = [gate for gate in others if gate.gate in ("exact_text", "duplicate_calls")]
    probes = [gate.model_copy(update={"repeats": 1}) for gate in light] or [DuplicateCalls()]
    gates = [fit, *probes, *(gate for gate in others if timed and gate.timed and gate.compares)]
    return policy.model_copy(update={"gates": gates, "must_beat": []})


async def check(lane: Lane, record: Recorder) -> None:
    policy = record.order.policy
    assert policy
    instance = await running_baseline(lane, record)
    await prepare_sandbox(lane, policy, record)
    gates = await prepare_gates(lane, instance, policy)
    # Timed gates go last, so that the lane is closed for them alone.
    trials = [GateRun(gate) for gate in sorted(gates, key=lambda gate: gate.timed)]
    async with lane.direct(instance.recipe, instance.one_url) as endpoint:
        before = await endpoint.metrics()
        target = await live_target(lane, instance, endpoint, policy, record)
        await undisturbed(lane, instance, None, _gate(lane, record, target, policy, trials))
        results = with_must_beat(policy.must_beat, [t.result for t in trials if t.result])
        if policy.must_beat:
            record.result(results[-1])
        await _trend(lane, record, instance, before, await endpoint.metrics())
    record.conclude(*conclude(results))


async def _gate(
    lane: Lane, record: Recorder, target: Target, policy: Policy, trials: list[GateRun]
) -> None:
    await memory.note_conditions(lane)
    await baseline.recall(lane, trials, max_age=None)

    async def prepare(trial: GateRun) -> None:
        if trial.gate.timed and not lane.journal.state.intent:
            limit.reschedule(asyncio.get_running_loop().time() + lane.config.max_offline)
            await drain(lane, record)
        record.phase("gating")
        await baseline.measure(lane, record, [trial], target)
        if not trial.gate.timed and baseline.objection(policy, [trial]):
            trial.baseline = None  # or a broken lane would be excused by its own faults

    async with within_max_offline(lane, None) as limit:
        await run_gates(policy, trials, target, record.gate, prepare)


async def _trend(
    lane: Lane, record: Recorder, instance: Instance, before: EngineMetrics, after: EngineMetrics
) -> None:
    """From the end of the last check to the start of this one, so that no probe counts."""
    if before.failure or after.failure:
        return
    key = f"counters {lane.name}"
    last = await lane.store.recall(key)
    same_process = last and last["boot"] == instance.boot
    since = EngineMetrics(**last["counters"]) if same_process else EngineMetrics()
    lane.store.remember(key, {"boot": instance.boot, "counters": after.model_dump()})
    record.result(traffic_result(before.since(since)))

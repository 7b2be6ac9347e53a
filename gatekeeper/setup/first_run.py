"""Finds what would end a canary before its swap, with the canary's own checks and fewer samples."""

from contextlib import aclosing
from dataclasses import replace
from typing import Any

from gatekeeper.control.candidates.models import require_restorable_weights
from gatekeeper.control.errors import EXPECTED, Stop, ending_for
from gatekeeper.control.flows.preflight import require_no_gpu_limits, require_verified
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.control.lane.verify import verify_gateway
from gatekeeper.control.measuring import baseline
from gatekeeper.control.measuring.cache import SampleCache
from gatekeeper.control.measuring.setup import latest_sandbox_image
from gatekeeper.control.measuring.targets import prepare_gates
from gatekeeper.setup.diagnosis import Diagnosis
from gates.counts.tally import REGULAR_TRIES
from gates.gate import Gate, ItemGate
from gates.judging import GateRun
from gates.policy import Policy
from gates.results import Sample, Usage
from gates.runner import expect_gate, measure_all
from gates.target import Target

CHECK = "first run"
ENOUGH = 3  # samples that raise no refusal, of a gate that has no list of questions
SHORT_SHARE = 0.2  # of such a gate's usual time


async def first_run(lane: Lane, policy: Policy, target: Target) -> Diagnosis:
    try:
        untried = await _preflight(lane, policy, target)
    except (Stop, *EXPECTED) as trouble:
        verdict, reason = ending_for(trouble)
        detail = f"a canary would end as {verdict}: {reason}"
        return Diagnosis(CHECK, "failed" if verdict == "error" else "warning", detail)
    but = f"; not tried: {', '.join(untried)}" if untried else ""
    return Diagnosis(CHECK, "passed", f"candidates can be compared with this baseline{but}")


async def _preflight(lane: Lane, policy: Policy, target: Target) -> list[str]:
    """Raises what a run would, or returns the gates that could not be tried."""
    recipe = lane.journal.baseline.recipe
    if not (lane.spare or lane.runtime).capabilities.local:
        require_no_gpu_limits(policy.gates)
    if lane.runtime.capabilities.local:  # a cluster has a check of its own
        await lane.runtime.prepare(recipe)
    require_verified(await verify_gateway(lane, Reporter(lane)))
    await require_restorable_weights(lane, recipe)
    gates = await prepare_gates(policy, target)
    runs = [GateRun(gate) for gate in gates if not (gate.advisory or gate.checks_liveness)]
    cache = await SampleCache.open(lane, await latest_sandbox_image(lane))
    await baseline.recall(cache, runs, lane.config.baseline_max_age)
    wanted = [run for run in runs if run.baseline is None]
    for gate in (run.gate for run in wanted if _is_short(run.gate)):
        is_whole = _is_asked_whole(gate) or gate.timed  # those need their fewest samples
        expect_gate(gate, target, gate.label, 1 if is_whole else SHORT_SHARE)
    for run in wanted:
        is_in_the_way = run.gate.timed and (await target.endpoint.metrics()).busy
        if _is_short(run.gate) and not is_in_the_way:
            target.progress.begin(run.gate.label)
            await _measure(lane, policy, run, target)
    baseline.require_comparable(policy, runs)
    return [run.gate.label for run in runs if run.baseline is None]


def _is_short(gate: Gate[Any]) -> bool:
    """Tells whether a few samples can be had of it, as they cannot of a harness or a soak."""
    return gate.compares and not gate.host_access


def _is_asked_whole(gate: Gate[Any]) -> bool:
    """Tells whether each of its items is a request or so, and not a whole episode."""
    return isinstance(gate, ItemGate) and not gate.uses_hook


async def _measure(lane: Lane, policy: Policy, run: GateRun, target: Target) -> None:
    gate, target = run.gate, replace(target, role="baseline", usage=Usage())
    if isinstance(gate, ItemGate) and _is_asked_whole(gate):
        samples = await _each_once(gate, target)
        if baseline.refusal(policy, [GateRun(gate, samples)]):  # more tries may clear it
            samples = await baseline.take(run, measure_all(gate, target)) or []
    else:
        samples = await _until_usable(policy, gate, target)
    stop = baseline.refusal(policy, [GateRun(gate, samples)])
    was_disturbed = stop and stop.verdict == "inconclusive" and gate.timed  # a run drains the lane
    lacks_sandbox = gate.sandbox_programs and lane.find_sandbox and not target.usage.replies
    if not (was_disturbed or lacks_sandbox):
        run.baseline = samples
        baseline.require_comparable(policy, [run])


async def _each_once(gate: ItemGate[Any], target: Target) -> list[Sample]:
    """Asks each question once, and again only while the server fails on it."""
    samples = []
    for item in gate.items(target):
        target.progress.asking = item
        for _ in range(REGULAR_TRIES):
            samples.append(sample := await gate.ask(target, item))
            if sample.broke:
                return samples
            if not any(fault.code == "server_error" for fault in sample.faults):
                break
        target.progress.note_answer()
    return samples


async def _until_usable(policy: Policy, gate: Gate[Any], target: Target) -> list[Sample]:
    samples = []
    async with aclosing(gate.measure(target)) as rounds:
        async for sample in rounds:
            samples.append(sample)
            is_enough = target.usage.replies >= ENOUGH
            if sample.broke or (
                is_enough and not baseline.refusal(policy, [GateRun(gate, samples)])
            ):
                break
    return samples

"""A check: gates on what is serving, compared with its own earlier measurements. No swap."""

import asyncio

from gatekeeper.control.flows.interference import undisturbed
from gatekeeper.control.flows.preflight import require_no_gpu_limits, running_baseline
from gatekeeper.control.jobs.job import Job
from gatekeeper.control.measuring import baseline
from gatekeeper.control.measuring.outage import within_max_offline
from gatekeeper.control.measuring.setup import GateSetup
from gatekeeper.control.measuring.targets import baseline_target, prepare_gates
from gates.engine.live_traffic import traffic_result
from gates.judging import GateRun
from gates.runner import run_gates
from gates.target import Target
from gates.verdict import decide


async def check(job: Job) -> None:
    lane, record = job.lane, job.current
    if not lane.runtime.capabilities.local:
        require_no_gpu_limits(job.policy.gates)
    instance = await running_baseline(job)
    setup = await GateSetup.prepare(job.slot, job.policy, record, job)
    async with baseline_target(setup, instance) as target:
        gates = await prepare_gates(job.policy, target)
        # Timed gates go last, so that the lane is closed for them alone.
        runs = [GateRun(gate, can_appeal=False) for gate in sorted(gates, key=lambda e: e.timed)]
        await baseline.recall(setup.cache, runs, max_age=None)
        await undisturbed(job.slot, instance, None, _run_gates(job, setup, runs, target))
        decision = decide(job.policy, runs)
        record.decided(decision)
        symptoms = [each.text for each in lane.symptoms]
        record.result(traffic_result(lane.traffic.take("check"), symptoms))
    if symptoms and decision.verdict != "rejected":
        record.conclude("rejected", f"Its live traffic shows a sick lane. {symptoms[0]}")
    record.conclude(decision.verdict, decision.reason)


async def _run_gates(job: Job, setup: GateSetup, runs: list[GateRun], target: Target) -> None:
    lane = job.lane

    async def prepare(run: GateRun) -> None:
        if run.gate.timed and not lane.journal.state.intent:
            limit.reschedule(asyncio.get_running_loop().time() + lane.config.max_offline)
            await job.drain()
        job.current.phase("gating")
        if job.current.run.actor == "watch":  # someone else's engine inherits no fault from itself
            run.baseline = None
            return
        await baseline.measure(setup, run, target)
        is_broken = run.gate.shows_broken_lane(run.baseline or [])
        if is_broken or (not run.gate.timed and baseline.refusal(job.policy, [run])):
            run.baseline = None  # or a broken lane would be excused by its own faults

    async with within_max_offline(lane, None) as limit:
        await run_gates(job.policy, runs, target, job.current.gate, prepare)

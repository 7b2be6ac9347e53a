"""A dry run: what a candidate would change, and for how long the lane would be offline."""

import asyncio
from contextlib import suppress

from gatekeeper.control.candidates import intake
from gatekeeper.control.candidates.feasibility import hopeless_arguments
from gatekeeper.control.measuring import baseline
from gatekeeper.control.measuring import cache as memory
from gatekeeper.control.measuring.outage import estimate_outage
from gatekeeper.control.worker import Worker
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.recipe import differences
from gatekeeper.runs import FrozenPolicy, Plan
from gates.client.endpoint import EndpointError
from gates.judging import GateRun
from gates.policy import Policy


async def plan(worker: Worker, candidate: Candidate, source: str, rules: Policy) -> Plan:
    """From what is known already. Nothing is fetched, probed or queued."""
    lane = worker.lane
    recipe, notes = intake.preview(lane, await asyncio.to_thread(intake.resolve, lane, candidate))
    trials, serving = [GateRun(gate) for gate in rules.gates], lane.journal.baseline.recipe
    if not worker.active:
        await memory.note_conditions(lane)
    await baseline.recall(lane, trials, lane.config.baseline_max_age)
    gpus, context = await asyncio.to_thread(lane.read_gpus), None
    with suppress(EndpointError):  # it may be offline for a run
        async with lane.direct(serving) as engine:
            context = (await engine.models())[0].context
    return Plan(
        candidate=lane.contender(candidate.name, recipe),
        policy=FrozenPolicy(name=source, sha256=rules.sha256),
        changes=differences(*map(lane.redactor.recipe, (serving, recipe))),
        notes=notes,
        hopeless=hopeless_arguments(recipe, serving, gpus, rules.fit.min_context or context),
        outage=estimate_outage(lane, trials),
    )

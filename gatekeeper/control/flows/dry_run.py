"""A dry run: what a candidate would change, and for how long the lane would be offline."""

import asyncio
from contextlib import suppress

from gatekeeper.control.candidates import intake
from gatekeeper.control.candidates.feasibility import hopeless_arguments
from gatekeeper.control.candidates.rehearsal import overridden
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.measuring import baseline
from gatekeeper.control.measuring.cache import SampleCache
from gatekeeper.control.measuring.outage import estimate_outage
from gatekeeper.control.measuring.setup import latest_sandbox_image
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.recipe import differences
from gatekeeper.runs import FrozenPolicy, Plan
from gates.client.endpoint import EndpointError
from gates.judging import GateRun
from gates.policy import Policy


async def dry_run(lane: Lane, candidate: Candidate, policy_name: str, policy: Policy) -> Plan:
    """Makes a plan from what is known already. Nothing is fetched, probed or queued."""
    candidate = await asyncio.to_thread(intake.resolve, lane, candidate)
    recipe, notes = intake.preview(lane, candidate)
    runs, serving = [GateRun(gate) for gate in policy.gates], lane.journal.baseline.recipe
    cache = await SampleCache.open(lane, await latest_sandbox_image(lane))
    await baseline.recall(cache, runs, lane.config.baseline_max_age)
    gpus, context = await asyncio.to_thread(lane.read_gpus), None
    with suppress(EndpointError):  # it may be offline for a run
        async with lane.direct(serving) as engine:
            context = (await engine.models())[0].context
    if problem := await overridden(lane, candidate, recipe):
        notes.append(problem)
    return Plan(
        candidate=lane.describe(candidate.name, recipe),
        policy=FrozenPolicy(name=policy_name, sha256=policy.sha256),
        changes=differences(lane.redactor.recipe(serving), lane.redactor.recipe(recipe)),
        notes=notes,
        hopeless=hopeless_arguments(recipe, serving, gpus, policy.min_context or context),
        outage=estimate_outage(lane, runs),
    )

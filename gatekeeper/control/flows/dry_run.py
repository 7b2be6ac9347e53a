"""A dry run: what a candidate would change, and for how long the lane would be offline."""

import asyncio
from contextlib import suppress

from gatekeeper.control.candidates import intake
from gatekeeper.control.candidates.feasibility import hopeless_arguments
from gatekeeper.control.candidates.models import missing_folder
from gatekeeper.control.candidates.rehearsal import overridden
from gatekeeper.control.jobs.order import RunOptions
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.replica_traffic import can_roll
from gatekeeper.control.measuring import baseline
from gatekeeper.control.measuring.adapters import changed_adapters
from gatekeeper.control.measuring.cache import SampleCache
from gatekeeper.control.measuring.outage import estimate_outage
from gatekeeper.control.measuring.patience import impatient_clients
from gatekeeper.control.measuring.setup import latest_sandbox_image
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.recipe import differences
from gatekeeper.records.runs import FrozenPolicy, Plan
from gates.client.endpoint import EndpointError
from gates.judging import GateRun
from gates.policy import Policy


async def dry_run(
    lane: Lane,
    candidate: Candidate,
    policy_name: str,
    policy: Policy,
    options: RunOptions,
    trials: int,
) -> Plan:
    """Makes a plan, for an outage that so many trials share. Nothing is fetched or queued."""
    candidate = await asyncio.to_thread(intake.resolve, lane, candidate)
    recipe, notes = intake.preview(lane, candidate)
    spare, keep = bool(lane.spare) and not options.swap, options.keep
    rolls = not (spare or options.swap) and await _has_replicas_to_roll(lane)
    policy = policy.with_adapters(await changed_adapters(lane, [recipe]))
    serving = lane.journal.baseline.recipe
    gpus, context = await asyncio.to_thread(lane.read_gpus), None
    with suppress(EndpointError):  # it may be offline for a run
        async with lane.direct(serving) as engine:
            context = (await engine.models())[0].context
    if problem := await overridden(lane, candidate, recipe):
        notes.append(problem)
    hopeless = hopeless_arguments(recipe, serving, gpus, policy.min_context or context)
    hopeless = hopeless or missing_folder(lane, recipe)
    cache, runs = await _known_of_baseline(lane, policy)
    notes += baseline.untested(runs)
    outage = await estimate_outage(lane, cache, runs, trials)
    if keep:
        kept = max(min(trials * keep, outage.allowed - outage.most), 0)
        outage.parts["kept up"] = (0, kept)
        outage.most += kept
    warnings = [impatient_clients(lane.config.router, outage), await lane.look_for_bypass()]
    if spare or rolls:
        outage = outage.model_copy(update={"least": 0, "most": 0})
    return Plan(
        candidate=lane.describe(intake.name_of(lane, candidate, recipe), recipe),
        policy=FrozenPolicy(name=policy_name, sha256=policy.sha256),
        changes=differences(lane.redactor.recipe(serving), lane.redactor.recipe(recipe)),
        notes=notes,
        hopeless=hopeless,
        outage=outage,
        spare=spare,
        rolls=rolls,
        trials=trials,
        warnings=[] if spare or rolls else list(filter(None, warnings)),
    )


async def usual_warning(lane: Lane, policy: Policy) -> str | None:
    """Warns of clients that would not outlast a canary, from what is known already."""
    outage = await estimate_outage(lane, *await _known_of_baseline(lane, policy), may_ask=False)
    return impatient_clients(lane.config.router, outage)


async def _has_replicas_to_roll(lane: Lane) -> bool:
    if lane.journal.is_rolling:  # its other replicas will be back
        return True
    return bool(lane.runtime.replicas) and can_roll(lane, await lane.occupant())


async def _known_of_baseline(lane: Lane, policy: Policy) -> tuple[SampleCache, list[GateRun]]:
    runs = [GateRun(gate) for gate in policy.gates]
    cache = await SampleCache.open(lane, await latest_sandbox_image(lane))
    await baseline.recall(cache, runs, lane.config.baseline_max_age)
    return cache, runs

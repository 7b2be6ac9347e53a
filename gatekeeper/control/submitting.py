"""Turns what a caller asks for into orders, and queues them.

Policies are read, hashed and written in threads, since one may hold packs of many megabytes.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from gatekeeper.control.candidates import intake
from gatekeeper.control.candidates.hooks import find_hook
from gatekeeper.control.candidates.trust import require_trusted
from gatekeeper.control.captured.flagged import FlaggedReplies
from gatekeeper.control.errors import Conflict
from gatekeeper.control.jobs import preconditions
from gatekeeper.control.jobs.order import Order, RunOptions, new_run, require_expected
from gatekeeper.control.jobs.queue import JobQueue
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.measuring.adapters import changed_adapters
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.records.runs import EngineSummary, FrozenPolicy, Origin, Override, Run
from gates.common.errors import InputError
from gates.policy import Policy, load_policy

NamedPolicy = tuple[str, Policy]


async def lane_policy(lane: Lane) -> NamedPolicy:
    """Reads the lane's own policy, as its file is now."""
    return lane.config.policy, await asyncio.to_thread(load_policy, lane.config.policy, lane.home)


async def canary_policy(lane: Lane, given: NamedPolicy | None) -> NamedPolicy:
    """Returns that policy or else the lane's own, with the lane's pinned cases."""
    name, policy = given or await lane_policy(lane)
    return name, policy.with_pinned(FlaggedReplies(lane.folder).pinned_ids())


async def admit(lane: Lane, candidate: Candidate) -> tuple[Candidate, Recipe]:
    """Shows mistakes now. Preflight does it again, with the baseline and image of its time."""
    find_hook(lane, candidate.hook)
    candidate = await asyncio.to_thread(intake.resolve, lane, candidate)
    recipe, _ = await asyncio.to_thread(intake.preview, lane, candidate)
    return candidate.model_copy(update={"name": intake.name_of(lane, candidate, recipe)}), recipe


async def submit_canaries(
    queue: JobQueue,
    origin: Origin,
    candidates: Sequence[Candidate],
    given: NamedPolicy | None,
    options: RunOptions,
) -> list[Run]:
    lane, tuning = queue.lane, options.tuning
    admitted = [await admit(lane, each) for each in candidates]
    name, policy = given if given and options.retry_of else await canary_policy(lane, given)
    if tuning and tuning.rank_by:
        policy.require_measure(tuning.rank_by, "rank_by")
    shortfall = await _shortfall(lane, policy) if given else []
    policy = policy.with_adapters(await changed_adapters(lane, [each for _, each in admitted]))
    frozen, policy = await _freeze(queue, name, policy)
    spare = bool(lane.spare) and not options.swap
    shown = [lane.describe(candidate.name, recipe) for candidate, recipe in admitted]
    runs = [
        new_run(lane, "canary", origin, EngineSummary(name=e.name, model=e.model)) for e in shown
    ]
    tuning = tuning and tuning.model_copy(update={"runs": [run.id for run in runs]})
    for run in runs:
        run.policy, run.spare, run.tuning = frozen, spare, tuning
        run.all, run.retry_of, run.shortfall = options.all, options.retry_of, shortfall
    by_run = {run.id: candidate for run, (candidate, _) in zip(runs, admitted, strict=True)}
    orders = [
        Order(
            runs=batch,
            candidates={run.id: by_run[run.id] for run in batch},
            now=options.now or (spare and lane.config.promotion == "manual"),  # the lane stays open
            swap=options.swap,
            keep=options.keep,
            skip_auto_promotion=options.skip_auto_promotion,
            partial=options.partial or bool(origin.schedule),  # whose policy is the operator's word
            expected=require_expected(lane, options),
        )
        for batch in ([runs] if tuning and tuning.together else [[run] for run in runs])
    ]
    return await queue.submit(orders, policy)


async def submit_check(
    queue: JobQueue, origin: Origin, given: NamedPolicy | None, drain: bool, options: RunOptions
) -> Run:
    lane = queue.lane
    name, policy = given or await lane_policy(lane)
    if not given:
        name, policy = f"{name} (light)", policy.light(timed=drain)
    if not drain:
        policy.require_untimed()
    run = new_run(lane, "check", origin)
    run.policy, policy = await _freeze(queue, name, policy)
    expected = require_expected(lane, options)
    await queue.submit([Order(runs=[run], drain=drain, now=options.now, expected=expected)], policy)
    return run


async def submit_promotion(
    queue: JobQueue, origin: Origin, canary: Run, options: RunOptions, reason: str | None
) -> Run:
    """Queues the promotion of a canary. With a `reason`, it overrides the verdict."""
    lane = queue.lane
    if refusal := await promotion_refusal(queue, canary, bool(reason)):
        raise Conflict(refusal)
    caution = (await with_shortfall(lane, [canary]))[0].caution
    if caution and not (reason or options.partial):
        fix = "Submit it under the lane's policy, or approve it with --partial"
        raise Conflict(f"{caution} {fix} (`partial` in the API).")
    require_expected(lane, options)
    run = new_run(lane, "promotion", origin, canary.candidate)
    run.parent, run.spare = canary.id, bool(lane.spare) and not options.swap
    if reason and canary.verdict:
        run.override = Override(
            actor=origin.actor,
            reason=lane.redactor.text(reason),
            run=canary.id,
            verdict=canary.verdict,
            gates=[each.gate for each in canary.unpassed],
            promotion=run.id,
        )
    await queue.submit([Order(runs=[run], now=options.now, swap=options.swap)])
    return run


async def promotion_refusal(queue: JobQueue, canary: Run, override: bool) -> str | None:
    if canary.phase != "done":
        canary = canary.model_copy(update={"verdict": None})  # its job may yet promote it
    refusal = await preconditions.promotion_refusal(queue.lane, canary, override)
    return refusal or queue.follower_of(canary)


async def with_shortfall(lane: Lane, runs: list[Run]) -> list[Run]:
    """Gives each canary's pass that notes no shortfall the present gates that it never ran."""
    deciding: list[str] = []
    if any(run.verdict == "passed" and not run.shortfall for run in runs):
        with suppress(InputError):
            deciding = [g.label for g in (await lane_policy(lane))[1].gates if not g.advisory]

    def marked(run: Run) -> Run:
        # In a pass, only a gate that has abstained is skipped.
        ran = {each.gate for each in run.gates if not each.advisory or each.status == "skipped"}
        missing = [label for label in deciding if label not in ran]
        if run.kind != "canary" or run.shortfall or run.verdict != "passed" or not missing:
            return run
        return run.model_copy(update={"shortfall": [f"{', '.join(missing)} never ran"]})

    return [marked(run) for run in runs]


async def _shortfall(lane: Lane, policy: Policy) -> list[str]:
    try:
        return await asyncio.to_thread(policy.shortfall, (await canary_policy(lane, None))[1])
    except InputError:
        return ["the lane's own could not be read"]


async def _freeze(queue: JobQueue, name: str, policy: Policy) -> tuple[FrozenPolicy, Policy]:
    """Stores a policy under its hash, if the lane may run it."""
    await asyncio.to_thread(require_trusted, queue.lane, policy)
    sha256 = await asyncio.to_thread(lambda: policy.sha256)
    return FrozenPolicy(name=name, sha256=sha256), await queue.files.save_policy(sha256, policy)

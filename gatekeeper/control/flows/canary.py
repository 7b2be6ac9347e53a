"""A canary: preflight, a trial in the baseline's place or on a spare, and the verdict.

Candidates that share an outage go through it together, and each gets its own verdict.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from gatekeeper.control.candidates.fetching import prepare_candidate
from gatekeeper.control.candidates.hooks import find_hook, require_working, unshared_mitigation
from gatekeeper.control.candidates.spare import prepare_spare, read_cards
from gatekeeper.control.errors import EXPECTED, Stop, ending_for
from gatekeeper.control.flows.appeal import (
    ask_baseline_again,
    conclude_unless_appealed,
    time_baseline_again,
)
from gatekeeper.control.flows.keeping import keep_up
from gatekeeper.control.flows.on_spare import OnSpare
from gatekeeper.control.flows.preflight import restorable_baseline, running_baseline
from gatekeeper.control.flows.swap import Swap
from gatekeeper.control.flows.trial import Reference
from gatekeeper.control.flows.venue import Entry, Venue
from gatekeeper.control.measuring import baseline, retry
from gatekeeper.control.measuring.attempts import other_attempts
from gatekeeper.control.measuring.setup import GateSetup
from gatekeeper.control.measuring.targets import baseline_target, prepare_gates
from gatekeeper.control.run.context import RunContext
from gatekeeper.records.runs import NOT_PROMOTABLE, HookUsed
from gatekeeper.runtimes.base import Instance, RuntimeFailure, RuntimeUnreachable
from gates.client.endpoint import EndpointError, ServedModel
from gates.common.units import count
from gates.judging import GateRun

LEAVING_SECONDS = 2


async def canary(context: RunContext) -> None:
    lane, run = context.lane, context.record.run
    serving = await (running_baseline if run.spare else restorable_baseline)(context)
    async with lane.direct(serving.recipe) as endpoint:
        models = await endpoint.models()
    if not (entries := await _enter_all(context, models)):
        return
    venue = await _choose_venue(entries, serving, [each.name for each in models])
    async with venue.opened(entries):
        for entry, following in zip(entries, [*entries[1:], None], strict=True):
            await _try(venue, entry, following)
            if following:
                await venue.clear()
        await time_baseline_again(venue, entries)
    await ask_baseline_again(venue, entries)
    is_promotable = run.verdict == "passed" and not unshared_mitigation(lane, run)
    is_for_a_look = run.tuning or context.request.keep or context.request.skip_auto_promotion
    if lane.config.promotion == "auto" and is_promotable and not is_for_a_look:
        entries[0].candidate.run = run.id
        await venue.promote(entries[0])


async def _enter_all(context: RunContext, models: list[ServedModel]) -> list[Entry]:
    """Takes each candidate through its preflight. One that fails there ends at once."""
    entries, company = [], context.company
    for record in company.members:
        record.run.baseline = context.record.run.baseline
        try:
            entries.append(await _enter(replace(context, record=record), models))
        except (Stop, *EXPECTED) as error:
            if len(company.members) == 1:
                raise
            record.conclude(*ending_for(error))
            record.finish("untouched")
    return entries


async def _enter(context: RunContext, models: list[ServedModel]) -> Entry:
    lane, record, candidate = context.lane, context.record, context.request.candidate
    assert candidate
    names, tokens = [each.name for each in models], context.policy.min_context or models[0].context
    pinned = await prepare_candidate(
        lane, record, candidate, context.policy, names, tokens, bool(record.run.tuning)
    )
    if record.run.spare:
        await prepare_spare(lane, record, pinned.served.recipe)
    if record.run.caution:
        record.plan(record.run.caution)
    if prompt := context.system_prompt:
        record.run.system_prompt = lane.redactor.text(prompt)
        record.plan(f"It is tried with a system prompt. {NOT_PROMOTABLE}")
    if hook := find_hook(lane, candidate.hook):
        record.run.hook = HookUsed(name=hook.name, sha256=hook.sha256)
        record.plan(f"In the packs, the hook {hook.name} is asked before each tool call.")
        await require_working(hook)
    record.run.attempts = await other_attempts(lane.store, record.run)
    return Entry(context, pinned.served, hook, pinned.rehearsed)


async def _choose_venue(entries: list[Entry], serving: Instance, names: list[str]) -> Venue:
    context = entries[0].context
    lane, company = context.lane, context.company
    company.current = context.record
    copy = cards = None
    if context.record.run.spare:
        copy = await prepare_spare(lane, company, lane.journal.baseline.recipe)
        cards = await read_cards(lane)
        company.plan(" ".join(filter(None, ["It is tried on the spare.", cards.caveat])))
    setup = await GateSetup.prepare(context, cards.hardware if cards else None)
    async with baseline_target(setup, serving) as target:
        prepared = await prepare_gates(context.policy, target, context.system_prompt)
    gates = [GateRun(gate) for gate in prepared]
    await baseline.recall(setup.cache, gates, lane.config.baseline_max_age)
    await retry.take_over_settled(setup, entries[0].candidate, gates)
    log = await lane.runtime.logs(serving.id, start=True)
    reference = Reference(lane.journal.baseline.recipe, log, names)
    if not (copy and cards):
        return Swap(setup, serving, reference, gates)
    there = replace(context, lane=lane.on_spare())
    setup = replace(setup, context=there, shares_cards=cards.are_shared)
    return OnSpare(setup, serving, reference, gates, lane, copy, cards)


async def _try(venue: Venue, entry: Entry, following: Entry | None) -> None:
    """Holds its trial, and concludes its run unless the baseline must be asked again."""
    record, cache = entry.context.record, venue.setup.cache
    if record.run.verdict:  # it was cancelled while it waited
        return
    entry.context.company.current = record
    for note in baseline.untested(venue.gates):
        record.plan(note)
    retry.note_conditions(venue.setup_for(entry), entry.candidate)
    for each in venue.gates:
        earlier = await cache.attempts(each.gate, entry.candidate, _aids(entry, each))
        entry.gates.append(replace(each, candidate=[*each.candidate] or earlier))
    if pooled := sum(len(run.candidate) for run in entry.gates if not run.is_measured):
        record.plan(f"It is judged together with {count(pooled, 'sample')} from earlier attempts.")
    try:
        with _pooled(venue, entry):
            await venue.hold_trial(entry, following)
            if _prepare_second_start(entry):
                await venue.clear()
                await venue.hold_trial(entry, following)
    except (Stop, RuntimeFailure, EndpointError) as error:
        verdict, reason = ending_for(error)
        if verdict == "aborted" or isinstance(error, RuntimeUnreachable):  # that ends them all
            raise
        record.conclude(verdict, reason)
        return
    conclude_unless_appealed(entry)
    if record.request.keep and venue.trial:
        left = min(venue.deadline - time.monotonic(), venue.setup.context.lane.config.max_offline)
        members = entry.context.company.members
        if not all(each.run.verdict for each in members):  # more is measured within max_offline
            left /= 2 * len(members)
        await keep_up(venue.setup.context.lane, record, venue.trial, left - LEAVING_SECONDS)


@contextmanager
def _pooled(venue: Venue, entry: Entry) -> Iterator[None]:
    """Keeps a trial's samples for later attempts, even if it is cancelled because it looks bad."""
    earlier = {each.gate.label: len(each.candidate) for each in entry.gates}

    def pool() -> None:
        for each in entry.gates:
            for sample in each.candidate[earlier[each.gate.label] :]:
                sample.run = entry.context.record.run.id
            venue.setup.cache.keep_attempt(each, entry.candidate, _aids(entry, each))

    try:
        yield
    except asyncio.CancelledError:
        pool()
        raise
    pool()


def _prepare_second_start(entry: Entry) -> bool:
    """Tells whether a cold start kept it from passing, and if so resets what is to be measured."""
    results = [(run, run.result) for run in entry.gates if run.result]
    cold = [
        r for r, result in results if r.candidate and r.gate.wants_second_start(r.candidate, result)
    ]
    if not cold or any(each.status == "failed" and not each.advisory for _, each in results):
        return False
    entry.context.record.plan("Its first start compiled afresh, so it is judged on a second one.")
    entry.is_second_start = True
    for run, result in results:
        run.result, run.is_measured = None, result.status != "skipped"
        run.obstacle = run.obstacle if run.is_measured else None
    for run in cold:
        run.candidate, run.is_measured = [], False
    return True


def _aids(entry: Entry, run: GateRun) -> object:
    """Returns what the candidate is helped by. Only attempts with the same help are pooled."""
    prompt = entry.context.system_prompt
    return [prompt, entry.hook.sha256] if entry.hook and run.gate.uses_hook else prompt

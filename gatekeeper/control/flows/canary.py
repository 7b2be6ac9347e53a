"""A canary: preflight, a trial in the baseline's place or on a spare, and the verdict.

Candidates that share an outage go through it together, and each gets its own verdict.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from gatekeeper.control.candidates.fetching import prepare_candidate
from gatekeeper.control.candidates.hooks import find_hook, require_working, why_not_promotable
from gatekeeper.control.candidates.spare import prepare_spare, read_cards
from gatekeeper.control.errors import EXPECTED, Stop, ending_for
from gatekeeper.control.flows.keeping import keep_up
from gatekeeper.control.flows.on_spare import OnSpare
from gatekeeper.control.flows.preflight import restorable_baseline, running_baseline
from gatekeeper.control.flows.swap import Swap
from gatekeeper.control.flows.trial import Reference
from gatekeeper.control.flows.venue import Entry, Venue
from gatekeeper.control.measuring import baseline
from gatekeeper.control.measuring.attempts import other_attempts
from gatekeeper.control.measuring.longest_prompt import remember_longest_prompt
from gatekeeper.control.measuring.setup import GateSetup
from gatekeeper.control.measuring.targets import baseline_target, prepare_gates
from gatekeeper.control.run.context import RunContext
from gatekeeper.runs import NOT_PROMOTABLE, HookUsed
from gatekeeper.runtimes.base import Instance, RuntimeFailure, RuntimeUnreachable
from gates.client.endpoint import EndpointError, ServedModel
from gates.common.units import count
from gates.judging import GateRun, habits
from gates.verdict import Decision, decide, is_narrow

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
        await _confirm_narrow_passes(venue, entries)
    is_promotable = run.verdict == "passed" and not why_not_promotable(lane, run)
    is_for_a_look = run.tuning or context.request.keep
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
    log = await lane.runtime.logs(serving.id, start=True)
    reference = Reference(lane.journal.baseline.recipe, log, names)
    if not (copy and cards):
        return Swap(setup, serving, reference, gates)
    there = replace(context, lane=lane.on_spare())
    setup = replace(setup, context=there, shares_cards=cards.are_shared)
    return OnSpare(setup, serving, reference, gates, lane, copy, cards)


async def _try(venue: Venue, entry: Entry, following: Entry | None) -> None:
    """Holds its trial, and concludes its run unless it is a narrow pass."""
    record, cache = entry.context.record, venue.setup.cache
    if record.run.verdict:  # it was cancelled while it waited
        return
    entry.context.company.current = record
    for each in venue.gates:
        earlier = await cache.attempts(each.gate, entry.candidate, _aids(entry, each))
        entry.gates.append(GateRun(each.gate, each.baseline, earlier, each.obstacle))
    if pooled := sum(len(gate.candidate) for gate in entry.gates):
        record.plan(f"It is judged together with {count(pooled, 'sample')} from earlier attempts.")
    try:
        with _pooled(venue, entry):
            await venue.hold_trial(entry, following)
    except (Stop, RuntimeFailure, EndpointError) as error:
        verdict, reason = ending_for(error)
        if verdict == "aborted" or isinstance(error, RuntimeUnreachable):  # that ends them all
            raise
        record.conclude(verdict, reason)
        return
    decision = _decide(entry)
    if not _narrow_gates(entry, decision):
        _conclude(entry, decision)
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


async def _confirm_narrow_passes(venue: Venue, entries: list[Entry]) -> None:
    """Measures the baseline again, since one that happened to start slow could account for them."""
    waiting = [entry for entry in entries if not entry.context.record.run.verdict]
    labels = {label for entry in waiting for label in _narrow_gates(entry, _decide(entry))}
    if not labels:
        return
    for entry in waiting:
        note = "The pass is narrow, so it counts only once the baseline is measured again."
        entry.context.record.note(note)
    await venue.measure_again([each for each in venue.gates if each.gate.label in labels])
    for entry in waiting:
        for own, shared in zip(entry.gates, venue.gates, strict=True):
            if own.gate.label in labels:
                own.baseline = shared.baseline
                entry.context.record.gate(own)
        _conclude(entry, _decide(entry))


def _narrow_gates(entry: Entry, decision: Decision) -> list[str]:
    if decision.verdict != "passed":
        return []
    return [run.gate.label for run in entry.gates if run.result and is_narrow(run.result)]


def _decide(entry: Entry) -> Decision:
    """Judges the samples so far, and records each result."""
    decision = decide(entry.context.policy, entry.gates)
    entry.context.record.decided(decision)
    return decision


def _conclude(entry: Entry, decision: Decision) -> None:
    context, record = entry.context, entry.context.record
    if decision.verdict != "passed":
        record.conclude(decision.verdict, decision.reason)
        with suppress(OSError):  # only an override would need it
            _keep_for_promotion(entry)
        return
    _keep_for_promotion(entry)
    if not (context.system_prompt or record.run.spare):  # the lane's own cards may not hold it
        measured = [each for each in entry.gates if each.candidate]
        longest = max((each.gate.longest_prompt(each.candidate) for each in measured), default=0)
        remember_longest_prompt(context.lane, entry.candidate.recipe, longest)
    obstacle = why_not_promotable(context.lane, record.run)
    record.conclude("passed", f"{decision.reason} {obstacle}" if obstacle else decision.reason)


def _keep_for_promotion(entry: Entry) -> None:
    """Saves what was tested, with what later runs and the watch need to know of it."""
    context, candidate = entry.context, entry.candidate
    starts = [run.candidate[0] for run in entry.gates if run.gate.first_and_last and run.candidate]
    if context.system_prompt or not all(each.survived for each in starts):
        return
    candidate.inherited = habits(context.policy, entry.gates)
    context.files.save_tested(context.record.run.id, candidate)


def _aids(entry: Entry, run: GateRun) -> object:
    """Returns what the candidate is helped by. Only attempts with the same help are pooled."""
    prompt = entry.context.system_prompt
    return [prompt, entry.hook.sha256] if entry.hook and run.gate.uses_hook else prompt

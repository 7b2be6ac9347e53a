"""Asks the baseline again after the trials, for the candidates whose verdict waits for that."""

import asyncio
from contextlib import suppress

from gatekeeper.control.errors import Stop
from gatekeeper.control.flows.conclusion import conclude, judge_so_far
from gatekeeper.control.flows.venue import Entry, Venue
from gatekeeper.control.measuring import baseline
from gates.appeal import appeals, reopen_skipped
from gates.judging import GateRun
from gates.target import Target


def conclude_unless_appealed(entry: Entry) -> None:
    judge_so_far(entry)
    if not (_appeals(entry, timed=True) or _appeals(entry, timed=False)):
        conclude(entry)


async def time_baseline_again(venue: Venue, entries: list[Entry]) -> None:
    """Times it once for all the entries. The lane stays closed for that."""
    waiting = {entry: runs for entry in entries if (runs := _appeals(entry, timed=True))}
    if not waiting:
        return
    labels = {run.gate.label for runs in waiting.values() for run in runs}
    shared = {each.gate.label: each for each in venue.gates if each.gate.label in labels}
    for entry, runs in waiting.items():
        entry.context.record.note(f"The baseline is timed again, to be sure of {_names(runs)}.")
    await venue.with_baseline(lambda it: venue.measure(it, [*shared.values()], again=True), True)
    for entry, runs in waiting.items():
        for run in runs:
            run.baseline = shared[run.gate.label].baseline
        reopen_skipped(entry.context.policy, entry.gates)
        judge_so_far(entry)
        if not _appeals(entry, timed=False):
            conclude(entry)


async def ask_baseline_again(venue: Venue, entries: list[Entry]) -> None:
    """Asks it the items on which a candidate looked worse. The lane is open meanwhile."""
    waiting = [entry for entry in entries if not entry.context.record.run.verdict]

    async def ask(target: Target) -> None:
        with suppress(TimeoutError):  # what is still open then stays undecided
            async with asyncio.timeout(venue.setup.context.lane.config.max_offline):
                for entry in waiting:
                    while runs := _appeals(entry, timed=False):
                        await baseline.ask_again(venue.setup_for(entry), runs[0], target)

    trouble = None
    try:
        if waiting:
            await venue.with_baseline(ask, False)
    except Stop as stop:
        if stop.verdict != "aborted":
            raise
        trouble = f"The baseline could not be asked again. {stop}"
    for entry in waiting:
        if entry.context.record.run.verdict:  # it was cancelled
            continue
        if trouble:
            entry.context.record.conclude("inconclusive", trouble)
        else:
            conclude(entry)


def _appeals(entry: Entry, timed: bool) -> list[GateRun]:
    if entry.context.record.run.verdict:
        return []
    return appeals(entry.context.policy, entry.gates, timed)


def _names(runs: list[GateRun]) -> str:
    return " and ".join(run.gate.label for run in runs)

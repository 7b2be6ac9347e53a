"""Asks the baseline again, before any verdict that chance or a changed host could explain."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace

from gates.client.endpoint import EndpointError
from gates.gate import ItemGate
from gates.judging import GateRun, compare, ends_gate, final_result, with_waivers
from gates.must_beat import is_named, must_beat
from gates.policy import Policy
from gates.results import Judgement, Sample
from gates.runner import measure_all
from gates.sampling import samples_of
from gates.target import Target

SPARE_ERRORS = 5


def appeals(policy: Policy, runs: Sequence[GateRun], timed: bool) -> list[GateRun]:
    """Returns the timed gates, or the others, whose results wait for more of the baseline.

    There are none once a gate of the other sort has failed, since the verdict is then known.
    """
    deciding = [run for run in runs if not run.gate.advisory]
    results = [final_result(policy, run) for run in deciding]
    failed = [run for run, each in zip(deciding, results, strict=True) if each.status == "failed"]
    if any(not (timed and run.gate.timed) for run in failed):
        return []
    unbeaten = policy.must_beat and must_beat(policy.must_beat, results).status != "passed"
    found = []
    for run, result in zip(deciding, results, strict=True):
        if run.obstacle or not (run.baseline and run.can_appeal) or run.gate.timed != timed:
            continue
        if isinstance(run.gate, ItemGate):
            comparison = compare(policy, run)
            is_ended = any(map(ends_gate, comparison.contrasts()))
            is_open = not is_ended and bool(comparison.next_tries("baseline"))
        else:
            is_open = not run.is_confirmed and (
                run.gate.doubts_baseline(result, run.baseline)
                or bool(unbeaten and is_named(policy.must_beat, result))
            )
        if is_open:
            found.append(run)
    return found


async def hear(policy: Policy, run: GateRun, baseline: Target) -> list[Sample]:
    """Returns as many more samples of the baseline as it takes to settle that gate."""
    gate, target = with_waivers(policy, run.gate), replace(baseline, role="baseline")
    if not isinstance(gate, ItemGate):
        return await measure_all(gate, replace(target, baseline=run.baseline or ()))
    comparison, taken, errors = compare(policy, run), list[Sample](), 0
    usually_errs = any(each.had_server_error for each in run.baseline or ())
    while tries := comparison.next_tries("baseline"):
        if any(map(ends_gate, comparison.contrasts())):
            break
        async with aclosing(samples_of(gate, target, tries)) as samples:
            async for sample in samples:
                if sample.broke:
                    return [*taken, sample]
                errors += sample.had_server_error
                if errors > SPARE_ERRORS + len(taken) // 4:
                    raise EndpointError("it answers with errors")
                if usually_errs or not sample.had_server_error:  # a new error would excuse a fault
                    taken.append(sample)
                    comparison.add("baseline", sample)
    return taken


async def hear_all(
    policy: Policy, runs: Sequence[GateRun], ask: Callable[[GateRun], Awaitable[None]]
) -> None:
    """Has `ask` add to each doubted gate's baseline, where that is at hand for timed ones too."""
    if timed := appeals(policy, runs, timed=True):
        for run in timed:
            await ask(run)
        reopen_skipped(policy, runs)
    while untimed := appeals(policy, runs, timed=False):
        await ask(untimed[0])


def reopen_skipped(policy: Policy, runs: Sequence[GateRun]) -> None:
    """Leaves undecided what a trial left out for a failure that the appeal has overturned."""
    if any(final_result(policy, r).status == "failed" for r in runs if not r.gate.advisory):
        return
    for run in runs:
        if run.obstacle and run.obstacle.status == "skipped":
            gap: str | None = "it was not run"
        else:
            gap = None if run.obstacle else run.gate.left_out(run.candidate, run.baseline)
        if gap and (run.obstacle or final_result(policy, run).status == "passed"):
            summary = f"{gap}, since another gate had seemed to fail"
            run.obstacle = Judgement(status="inconclusive", summary=summary)

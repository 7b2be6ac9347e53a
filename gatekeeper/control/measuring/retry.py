"""What a retry takes over from the inconclusive run that it follows."""

from gatekeeper.control.lane.journal_format import Served
from gatekeeper.control.measuring.cache import POOL_SECONDS
from gatekeeper.control.measuring.setup import GateSetup
from gatekeeper.runs import Run, now
from gates.judging import GateRun
from gates.must_beat import is_named
from gates.policy import Policy
from gates.rejudging import stored_run
from gates.results import GateResult


def note_conditions(setup: GateSetup, candidate: Served) -> None:
    """Records what this run tries and under what conditions, for a retry to compare with."""
    run, lane = setup.context.record.run, setup.context.lane
    lane.store.remember(_key(run.id), _conditions(setup, candidate))


async def take_over_settled(setup: GateSetup, candidate: Served, gates: list[GateRun]) -> None:
    """Gives each gate that the earlier run settled its samples, unless something has changed."""
    context, record, store = setup.context, setup.context.record, setup.context.lane.store
    if not record.run.retry_of:
        return
    (earlier,) = await store.find_runs(record.run.retry_of)
    is_same = await store.recall(_key(earlier.id)) == _conditions(setup, candidate)
    if not is_same or earlier.voided or (now() - earlier.created_at).total_seconds() > POOL_SECONDS:
        record.plan(f"Run {earlier.id} measured nothing that still holds, so every gate runs.")
        return
    settled = {each.gate for each in earlier.gates if _is_settled(context.policy, earlier, each)}
    for run in gates:
        sides = (
            await store.samples(earlier.id, run.gate.label) if run.gate.label in settled else None
        )
        old = stored_run(run.gate, sides or {})
        if old.candidate and not run.gate.left_out(old.candidate, old.baseline):
            run.baseline, run.candidate, run.is_measured = old.baseline, old.candidate, True
    if open_gates := ", ".join(run.gate.label for run in gates if not run.is_measured):
        record.plan(f"It measures only what run {earlier.id} left undecided: {open_gates}.")


def _is_settled(policy: Policy, run: Run, result: GateResult) -> bool:
    must_yet_beat = any(each.gate == "must_beat" for each in run.unpassed)
    if must_yet_beat and is_named(policy.must_beat, result):
        return False
    return result.status == "passed" or (result.advisory and result.status == "failed")


def _conditions(setup: GateSetup, candidate: Served) -> dict[str, object]:
    hook, cache = setup.context.record.run.hook, setup.cache
    return {
        "lane": [cache.conditions, cache.sandbox_image],
        "candidate": [candidate.recipe.sha256, candidate.files, hook.sha256 if hook else None],
    }


def _key(run_id: str) -> str:
    return f"conditions {run_id}"

"""What a retry takes over from the inconclusive run that it follows."""

from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.measuring.cache import POOL_SECONDS
from gatekeeper.control.measuring.setup import GateSetup
from gatekeeper.records.runs import Run, now
from gates.judging import GateRun
from gates.must_beat import is_named
from gates.policy import Policy
from gates.rejudging import stored_run
from gates.results import GateResult


def note_conditions(setup: GateSetup, candidate: EngineRecord) -> None:
    """Records what this run tries and under what conditions, for a retry to compare with."""
    run, lane = setup.record.run, setup.lane
    lane.store.remember(_key(run.id), _conditions(setup, candidate))


async def take_over_settled(
    setup: GateSetup, candidate: EngineRecord, gates: list[GateRun]
) -> None:
    """Gives each gate that the earlier run settled its samples, unless something has changed."""
    record, store = setup.record, setup.lane.store
    if not record.run.retry_of:
        return
    (earlier,) = await store.find_runs(record.run.retry_of)
    is_same = await store.recall(_key(earlier.id)) == _conditions(setup, candidate)
    voided = {each.run for each in record.run.attempts if each.voided}
    latest = [each.run for each in record.run.attempts if each.run not in voided][-1:]
    is_recent = (now() - earlier.created_at).total_seconds() <= POOL_SECONDS
    if not (is_same and is_recent and latest == [earlier.id]):  # a later attempt must count too
        record.plan(f"Too much has changed since run {earlier.id}, so every gate runs.")
        return
    settled = {e.gate: e for e in earlier.gates if _is_settled(setup.policy, earlier, e)}
    inherited = set()
    for run in filter(lambda each: each.gate.label in settled, gates):
        gate = run.gate
        old = stored_run(gate, await store.samples(earlier.id, gate.label) or {})
        if gate.tests_only_the_model and not old.candidate:
            inherited.add(gate.label)
        if not old.candidate or any(sample.run in voided for sample in old.candidate):
            continue
        is_doubted = old.baseline and gate.doubts_baseline(settled[gate.label], old.baseline)
        if not (is_doubted or gate.left_out(old.candidate, old.baseline)):
            run.baseline, run.candidate = old.baseline, old.candidate
            run.is_measured = run.is_confirmed = True
    due = (run.gate.label for run in gates if not run.is_measured)
    if open_gates := ", ".join(label for label in due if label not in inherited):
        record.plan(f"It measures only what run {earlier.id} left undecided: {open_gates}.")


def _is_settled(policy: Policy, run: Run, result: GateResult) -> bool:
    must_yet_beat = any(each.gate == "must_beat" for each in run.unpassed)
    if must_yet_beat and is_named(policy.must_beat, result):
        return False
    return result.status == "passed" or (result.advisory and result.status == "failed")


def _conditions(setup: GateSetup, candidate: EngineRecord) -> dict[str, object]:
    hook, cache = setup.record.run.hook, setup.cache
    return {
        "lane": [cache.conditions, cache.sandbox_image],
        "candidate": [candidate.recipe.sha256, candidate.files, hook.sha256 if hook else None],
    }


def _key(run_id: str) -> str:
    return f"conditions {run_id}"

"""How jobs are stored, and how the files of earlier releases become jobs."""

import json

import pytest

from gatekeeper.control.jobs import migration
from gatekeeper.control.lane.journal import Journal
from gatekeeper.records.runs import Run, Tuning
from gates.policy import load_policy
from tests.support import DATA
from tests.support.actions import MODELS, NEVER, Operator, spare
from tests.support.rig import Rig
from tests.support.world import Killed

RELEASED = json.loads((DATA / "released" / "0.2.0-sqlite.json").read_text())["files"]


def write_old_batch(rig):
    """Writes three runs of one outage as 0.2.0 did, and returns their ids."""
    policy, ids = load_policy("policy.yaml", rig.folder), ["run1", "run2", "run3"]
    (folder := rig.folder / "state" / "orders").mkdir()
    for name, model in zip(ids, MODELS, strict=True):
        run = Run(id=name, lane="a", kind="canary", actor="me", tuning=Tuning(runs=ids))
        run.tuning.together = True
        frozen = {"policy": {"name": "policy.yaml", "sha256": policy.sha256}}
        order = {
            "format": 1,
            "run": run.model_dump(mode="json") | frozen,
            "candidate": {"name": model, "model": model},
            "policy": policy.model_dump(mode="json"),
        }
        (folder / f"{name}.json").write_text(json.dumps(order))
    return ids


@pytest.mark.parametrize("dies_at", [None, 0, 2, 4])
async def test_an_old_batch_becomes_one_job_even_if_that_is_cut_short(
    tmp_path, monkeypatch, dies_at
):
    writes, write = [], migration.write_durably

    def write_or_die(*arguments):
        writes.append(arguments)
        if len(writes) - 1 == dies_at:
            rig.kill()
            raise Killed
        write(*arguments)

    monkeypatch.setattr(migration, "write_durably", write_or_die)
    async with Rig(tmp_path) as rig:
        ids = write_old_batch(rig)
        await Operator(rig).restart()

        await rig.until(lambda: len(rig.ended) == 3, "the batch")

        assert {run.id: run.verdict for run in rig.ended.values()} == dict.fromkeys(ids, "passed")
        assert rig.world.changes.count("resume") == 1
        assert not (tmp_path / "state" / "orders").exists()


def test_an_old_journal_still_knows_its_spare(tmp_path):
    old = json.loads(RELEASED["lanes/agents/journal.json"]) | {"on_spare": spare("one")}
    (path := tmp_path / "journal.json").write_text(json.dumps(old))

    (use,) = Journal(path).state.spares

    assert (use.config.host, use.serves) == ("ssh://one", True)


async def test_runs_share_one_copy_of_their_policy_and_leave_no_file_behind(tmp_path):
    def files(kind):
        return list(tmp_path.glob(f"state/{kind}/*"))

    async with Rig(tmp_path, windows=NEVER) as rig:
        me = Operator(rig)
        runs = [*await me.submit(*MODELS), await me.submit(MODELS[0])]
        await me.restart()

        assert len(files("policies")) == 1
        assert len({id(job.policy) for job in rig.worker.queue.jobs}) == 1
        assert not any("duplicate_calls" in path.read_text() for path in files("jobs"))

        for run in runs:
            await me.cancel(run)
        await rig.until(lambda: not files("jobs") and not files("progress"), "the files to go")

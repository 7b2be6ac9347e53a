from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from gatekeeper.records.runs import Run
from gatekeeper.store.database import Database
from gatekeeper.store.store import PRUNE_BATCH, Store
from gatekeeper.store.tables import metadata
from gates.common.errors import InputError
from tests.support.postgres import PASSWORD


@pytest.fixture
def store(database_url):
    with closing(Database(database_url, ["a"]).open()) as database:
        yield Store(database)


def finished(**fields):
    usual = {"verdict": "rejected", "outcome": "restored", "offline_seconds": 2}
    return Run(lane="a", kind="canary", actor="x", phase="done", **usual | fields)


async def test_the_migrations_make_the_declared_tables(store):
    compare = lambda db: compare_metadata(MigrationContext.configure(db), metadata)  # noqa: E731
    assert await store.database.read(compare) == []


async def test_a_verdict_is_never_rewritten_or_counted_twice(store):
    store.save_run(run := finished())
    store.save_run(run.model_copy(update={"verdict": "passed"})).result()
    assert await store.find_runs(run.id[:6]) == [run]
    assert [(row["runs"], row["offline_seconds"]) for row in await store.tallies(["a"])] == [(1, 2)]


async def test_pages_hold_every_matching_run_once(store):
    runs = [finished(verdict=verdict) for verdict in ["passed", "rejected"] * 3]
    for run in runs:
        store.save_run(run).result()
    first = await store.runs(2, verdict="passed")
    second = await store.runs(2, int(first.next), verdict="passed")
    assert first.items + second.items == runs[-2::-2] and second.next is None


def execute(store, statement):
    with store.database.engine.begin() as connection:
        connection.exec_driver_sql(statement)


async def test_writes_wait_out_a_database_that_refuses_them(store):
    execute(store, "ALTER TABLE runs RENAME TO away")
    saved = store.save_run(run := finished())
    assert await store.tallies(["a"]) == [] and not saved.done()
    execute(store, "ALTER TABLE away RENAME TO runs")
    saved.result(timeout=30)
    assert (await store.runs()).items == [run]


def test_a_newer_database_is_refused(store, database_url):
    execute(store, "UPDATE alembic_version SET version_num = '9999'")
    with closing(Database(database_url)) as later, pytest.raises(InputError, match="newer release"):
        later.open()


async def test_whatever_a_model_says_is_stored(store):
    said = "nul \x00, half a pair \ud83d, '); DROP TABLE runs; --"
    store.save_evidence("e", "r", {"response": said, "value": float("nan")})
    assert await store.evidence("e") == {"response": said, "value": None}


async def test_pruning_takes_old_evidence_and_nothing_else(store):
    store.save_run(run := finished())
    store.save_samples(run.id, "fit", {"candidate": []})
    for number in range(PRUNE_BATCH + 2):
        store.save_evidence(str(number), run.id, {})
    store.database.write(lambda db: None).result()
    execute(store, "UPDATE evidence SET at = at - 7200 WHERE id != '0'")

    assert await store.prune_evidence(3600) == PRUNE_BATCH + 1

    assert [await store.evidence(name) for name in "01"] == [{}, None]
    assert (await store.runs()).items == [run] and await store.samples(run.id, "fit")


def test_a_lane_has_one_controller_at_a_time(store, database_url):
    Database(database_url, ["b"]).open().close()
    with closing(Database(database_url, ["b", "a"])) as second:
        with pytest.raises(InputError, match="Another controller has the lane 'a'") as refusal:
            second.open()
        assert "planted" not in str(refusal.value)
        store.database.claims.close()
        second.open()


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgres//me:planted@host/db", "not a database's URL"),
        ("mysql://me:planted@host/db", "only PostgreSQL and an SQLite file"),
        ("sqlite://", "only PostgreSQL and an SQLite file"),
        (f"postgres://me:{PASSWORD}@127.0.0.1:9/db", "write @ as %40"),
        ("postgres://me@127.0.0.1:9/db?password=planted", "Connection refused"),
    ],
)
def test_a_url_that_cannot_work_is_explained_without_its_password(url, message):
    with pytest.raises(InputError, match=message) as refusal:
        Database(url).open()
    assert "planted" not in str(refusal.value)

"""What is kept of runs, and the questions that are asked of it."""

import asyncio
import time
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from pydantic import BaseModel
from sqlalchemy import (
    JSON,
    ColumnElement,
    Connection,
    Select,
    Table,
    Text,
    and_,
    cast,
    delete,
    exists,
    func,
    insert,
    or_,
    select,
    update,
)

from gatekeeper.records.health import Incident, Period
from gatekeeper.records.runs import Action, Event, Page, Run
from gatekeeper.store import tables
from gatekeeper.store.database import Database
from gatekeeper.store.tables import runs, tallies

Json = dict[str, Any]
M = TypeVar("M", bound=BaseModel)

PRUNE_BATCH = 200  # a run's own writes wait for no more than this
_SEARCHED = [("id",), ("reason",), ("candidate", "name"), ("candidate", "model")]


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database

    def save_run(self, run: Run) -> "Future[None]":
        snapshot = run.model_copy(deep=True)
        return self.database.write(lambda connection: _save_run(connection, snapshot))

    async def annotate(self, run_id: str, **acts: BaseModel) -> None:
        """Adds to a finished run what an operator has done about it. The rest stays as it is."""
        added = {name: act.model_dump(mode="json") for name, act in acts.items()}

        def add(connection: Connection) -> None:
            document = connection.scalars(select(runs.c.document).filter_by(id=run_id)).one()
            connection.execute(update(runs).filter_by(id=run_id).values(document=document | added))

        await asyncio.shield(asyncio.wrap_future(self.database.write(add)))

    async def runs(self, limit: int = 50, after: int | None = None, **where: Any) -> Page[Run]:
        """Lists runs, the newest first. `where` holds column values, and None matches anything.

        It may also hold `but`, a kind to leave out, and `text` to find in a name, model or reason.
        """
        conditions = []
        if kind := where.pop("but", None):
            conditions.append(runs.c.kind != kind)
        if text := where.pop("text", None):
            document: ColumnElement[Any] = runs.c.document
            if self.database.engine.name == "postgresql":  # it cannot look into JSON with a NUL
                document = cast(func.replace(cast(document, Text), r"\u0000", r"\ufffd"), JSON)
            places = [document[path].as_string() for path in _SEARCHED]
            matches = [each.icontains(text, autoescape=True) for each in places]
            checked = document["baseline", "name"].as_string().icontains(text, autoescape=True)
            conditions.append(or_(*matches, and_(runs.c.kind == "check", checked)))
        page = await self._page(runs, Run, limit, after, where, conditions)
        await self._follow_overrides(page.items)
        return page

    async def find_runs(self, prefix: str) -> list[Run]:
        query = select(runs.c.document).where(runs.c.id.between(prefix, prefix + "z")).limit(2)
        found = [Run.model_validate(document) for document in await self._all(query)]
        await self._follow_overrides(found)
        return found

    async def _follow_overrides(self, found: Sequence[Run]) -> None:
        """Gives each canary's override the state of its promotion."""
        for run in found:
            override = run.override if run.kind == "canary" else None
            if override and (promotion := await self._get(runs, id=override.promotion)):
                run.override = override.after(Run.model_validate(promotion))

    async def unfinished(self, lane: str) -> list[Run]:
        query = select(runs.c.document).where(runs.c.lane == lane, runs.c.phase != "done")
        return [Run.model_validate(document) for document in await self._all(query)]

    async def finished(self, ids: Collection[str]) -> list[Run]:
        query = select(runs.c.document).where(runs.c.id.in_(list(ids)), runs.c.phase == "done")
        return [Run.model_validate(document) for document in await self._all(query)]

    async def awaiting_approval(self, lane: str, baseline: str) -> list[Run]:
        """Canaries that passed against this baseline, and have never been promoted."""
        child = runs.alias()
        promoted = exists().where(child.c.parent == runs.c.id, child.c.outcome == "promoted")
        query = (
            select(runs.c.document)
            .filter_by(baseline=baseline, kind="canary", verdict="passed")
            .where(runs.c.phase == "done", runs.c.outcome.in_(["restored", "untouched"]))
            .where(runs.c.lane == lane, runs.c.candidate != baseline, ~promoted)
            .order_by(runs.c.number.desc())
            .limit(20)
        )
        return [Run.model_validate(document) for document in await self._all(query)]

    async def tallies(self, lanes: Collection[str]) -> list[Json]:
        query = select(tallies).where(tallies.c.lane.in_(list(lanes)))
        return await self.database.read(lambda db: [row._asdict() for row in db.execute(query)])

    def add_event(self, run_id: str, event: Json) -> None:
        statement = insert(tables.events).values(run=run_id, document=event)
        self.database.write(lambda connection: connection.execute(statement))

    async def events(self, run_id: str, after: int = 0) -> list[Event]:
        table = tables.events
        query = select(table).where(table.c.run == run_id, table.c.id > after).order_by(table.c.id)
        rows = await self.database.read(lambda connection: connection.execute(query).all())
        return [Event(id=row.id, **row.document) for row in rows]

    def save_policy(self, sha256: str, policy: Json) -> None:
        self._put(tables.policies, sha256=sha256, document=policy)

    async def policy(self, sha256: str) -> Json | None:
        return await self._get(tables.policies, sha256=sha256)

    def save_samples(self, run_id: str, gate: str, sides: Json) -> None:
        self._put(tables.samples, run=run_id, gate=gate, document=sides)

    async def samples(self, run_id: str, gate: str) -> Json | None:
        return await self._get(tables.samples, run=run_id, gate=gate)

    def save_evidence(self, evidence_id: str, run_id: str, document: Json) -> None:
        self._put(tables.evidence, id=evidence_id, run=run_id, at=time.time(), document=document)

    async def evidence(self, evidence_id: str) -> Json | None:
        return await self._get(tables.evidence, id=evidence_id)

    async def prune_evidence(self, older_than: float) -> int:
        table, pruned = tables.evidence, 0
        old = select(table.c.id).where(table.c.at < time.time() - older_than).limit(PRUNE_BATCH)
        while ids := await self._all(old):
            await asyncio.shield(asyncio.wrap_future(self._delete(table, ids)))
            pruned += len(ids)
        return pruned

    def remember(self, key: str, document: Any) -> None:
        self._put(tables.memos, key=key, document=document)

    async def recall(self, key: str) -> Any:
        return await self._get(tables.memos, key=key)

    def save_period(self, lane: str, period: Period) -> None:
        document = period.model_dump(mode="json", exclude_defaults=True)
        self._put(tables.periods, lane=lane, at=period.start.timestamp(), document=document)

    async def periods(self, lane: str, since: float) -> list[Json]:
        """Returns them unparsed, since there may be thousands."""
        table = tables.periods
        query = select(table.c.document).filter_by(lane=lane).where(table.c.at >= since)
        return await self._all(query.order_by(table.c.at))

    def prune_periods(self, lane: str, before: float) -> None:
        old = delete(tables.periods).filter_by(lane=lane).where(tables.periods.c.at < before)
        self.database.write(lambda connection: connection.execute(old))

    def save_incident(self, incident: Incident) -> None:
        row = {"id": incident.id, "lane": incident.lane, "at": incident.started_at.timestamp()}
        self._put(tables.incidents, **row, document=incident.model_dump(mode="json"))

    async def incidents(self, lane: str, limit: int) -> list[Incident]:
        """Lists a lane's incidents, the latest first."""
        table = tables.incidents
        query = select(table.c.document).filter_by(lane=lane).order_by(table.c.at.desc())
        return [Incident.model_validate(each) for each in await self._all(query.limit(limit))]

    def add_action(self, action: Action) -> None:
        statement = insert(tables.actions).values(document=action.model_dump(mode="json"))
        self.database.write(lambda connection: connection.execute(statement))

    async def actions(self, limit: int, after: int | None) -> Page[Action]:
        return await self._page(tables.actions, Action, limit, after, {})

    async def _page(
        self,
        table: Table,
        model: type[M],
        limit: int,
        after: int | None,
        where: Json,
        conditions: Sequence[ColumnElement[bool]] = (),
    ) -> Page[M]:
        query = select(table.c.number, table.c.document).order_by(table.c.number.desc())
        query = query.where(*conditions)
        query = query.filter_by(**{key: value for key, value in where.items() if value is not None})
        query = query if after is None else query.where(table.c.number < after)
        rows = await self.database.read(lambda db: db.execute(query.limit(limit + 1)).all())
        return Page(
            items=[model.model_validate(row.document) for row in rows[:limit]],
            next=str(rows[limit - 1].number) if len(rows) > limit else None,
        )

    def _put(self, table: Table, **row: Any) -> None:
        def replace(connection: Connection) -> None:
            key = {column.name: row[column.name] for column in table.primary_key}
            connection.execute(delete(table).filter_by(**key))
            connection.execute(insert(table).values(row))

        self.database.write(replace)

    def _delete(self, table: Table, ids: list[str]) -> "Future[Any]":
        return self.database.write(lambda db: db.execute(delete(table).where(table.c.id.in_(ids))))

    async def _get(self, table: Table, **key: str) -> Json | None:
        return next(iter(await self._all(select(table.c.document).filter_by(**key))), None)

    async def _all(self, query: Select[Any]) -> list[Any]:
        return await self.database.read(lambda connection: list(connection.scalars(query)))


def run_row(run: Run) -> Json:
    searched = {"id", "lane", "kind", "phase", "verdict", "outcome", "parent", "schedule"}
    return run.model_dump(include=searched) | {
        "baseline": run.baseline.sha256 if run.baseline else None,
        "candidate": run.candidate.sha256 if run.candidate else None,
        "idempotency_key": run.receipt.key if run.receipt else None,
        "document": run.model_dump(mode="json"),
    }


def _save_run(connection: Connection, run: Run) -> None:
    stored_phase = connection.scalar(select(runs.c.phase).filter_by(id=run.id))
    if stored_phase == "done":
        return  # a verdict is never rewritten
    row = run_row(run)
    statement = update(runs).filter_by(id=run.id) if stored_phase else insert(runs)
    connection.execute(statement.values(row))
    if run.phase == "done":
        key = {column.name: row[column.name] for column in tallies.primary_key}
        offline = tallies.c.offline_seconds + run.offline_seconds
        add = (
            update(tallies)
            .filter_by(**key)
            .values(runs=tallies.c.runs + 1, offline_seconds=offline)
        )
        if not connection.execute(add).rowcount:
            first = insert(tallies).values(**key, runs=1, offline_seconds=run.offline_seconds)
            connection.execute(first)

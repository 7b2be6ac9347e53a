"""The store as people are shown it. An earlier release masked less of what it stored."""

import asyncio
from typing import Any

from sqlalchemy import select

from gatekeeper.runs import Event, Page, Run
from gatekeeper.secrets import Redactor
from gatekeeper.store import tables
from gatekeeper.store.store import Json, Store


class MaskedStore(Store):
    """Masks all that belongs to a run by the secrets that are left in that run's own recipes."""

    async def runs(self, limit: int = 50, after: int | None = None, **where: Any) -> Page[Run]:
        page = await super().runs(limit, after, **where)
        return Page(items=await _masked(page.items), next=page.next)

    async def find_runs(self, prefix: str) -> list[Run]:
        return await _masked(await super().find_runs(prefix))

    async def awaiting_approval(self, lane: str, baseline: str) -> list[Run]:
        return await _masked(await super().awaiting_approval(lane, baseline))

    async def events(self, run_id: str, after: int = 0) -> list[Event]:
        if events := await super().events(run_id, after):
            masked = await self._mask(run_id, [event.data for event in events])
            for event, data in zip(events, masked, strict=True):
                event.data = data
        return events

    async def samples(self, run_id: str, gate: str) -> Json | None:
        samples: Json | None = await self._mask(run_id, await super().samples(run_id, gate))
        return samples

    async def evidence(self, evidence_id: str) -> Json | None:
        if not (document := await super().evidence(evidence_id)):
            return None
        owners = await self._all(select(tables.evidence.c.run).filter_by(id=evidence_id))
        masked: Json = await self._mask(owners[0] if owners else "none", document)
        if "recipe" in masked:
            masked["recipe"] = Redactor().settings(masked["recipe"])
        return masked

    async def _mask(self, run_id: str, value: Any) -> Any:
        runs = await super().find_runs(run_id)
        return await asyncio.to_thread(lambda: _redactor(runs).data(value))


async def _masked(runs: list[Run]) -> list[Run]:
    return await asyncio.to_thread(lambda: [_masked_run(run) for run in runs]) if runs else []


def _masked_run(run: Run) -> Run:
    redactor = _redactor([run])
    for side in (run.baseline, run.candidate):
        if side and side.recipe:
            side.recipe = redactor.recipe(side.recipe)
    document = redactor.data(run.model_dump(mode="json"))
    document["engine_changes"] = redactor.settings(document["engine_changes"])
    return Run.model_validate(document)


def _redactor(runs: list[Run]) -> Redactor:
    redactor = Redactor()
    for run in runs:
        for side in (run.baseline, run.candidate):
            if side and side.recipe:
                redactor.learn(side.recipe)
    return redactor

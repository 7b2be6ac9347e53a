"""The REST API for schedules, tokens, pruning and the record of who did what."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query

from gatekeeper.config.cron import Schedule
from gatekeeper.config.values import NAME
from gatekeeper.records.lanes import ScheduleView
from gatekeeper.records.runs import Action, Page
from gatekeeper.web.access import Operator, viewer
from gatekeeper.web.api import Position
from gatekeeper.web.bodies import NewToken, Pruned, PruneRequest, TokenRequest
from gatekeeper.web.context import Control, Wired
from gatekeeper.web.tokens import Caller
from gates.policy import load_policy

router = APIRouter(prefix="/api/v1", dependencies=[Depends(viewer)])

Name = Annotated[str, Path(pattern=NAME)]


@router.get("/schedules")
async def list_schedules(parts: Wired, lane: str | None = None) -> Page[ScheduleView]:
    return Page(items=await parts.schedules.views(lane))


@router.put("/lanes/{lane}/schedules/{name}")
async def put_schedule(
    lane: str, name: Name, body: Schedule, parts: Wired, who: Operator
) -> ScheduleView:
    if body.policy:
        load_policy(body.policy, folder=None)  # the API must not read the server's files
    return await parts.schedules.put(lane, name, body)


@router.delete("/lanes/{lane}/schedules/{name}", status_code=204)
async def delete_schedule(lane: str, name: Name, parts: Wired, who: Operator) -> None:
    parts.schedules.remove(lane, name)


@router.get("/tokens")
async def list_tokens(parts: Wired, who: Operator) -> Page[Caller]:
    return Page(items=parts.tokens.callers)


@router.post("/tokens", status_code=201)
async def create_token(body: TokenRequest, parts: Wired, who: Operator) -> NewToken:
    return NewToken(**dict(body), token=parts.tokens.create(body.name, body.role))


@router.delete("/tokens/{name}", status_code=204)
async def revoke_token(name: Name, parts: Wired, who: Operator) -> None:
    parts.tokens.revoke(name)


@router.post("/evidence/prune")
async def prune_evidence(body: PruneRequest, service: Control, who: Operator) -> Pruned:
    return Pruned(pruned=await service.runs.prune_evidence(body.older_than))


@router.get("/actions")
async def list_actions(
    service: Control, after: Position = None, limit: Annotated[int, Query(ge=1, le=200)] = 50
) -> Page[Action]:
    return await service.store.actions(limit, after)

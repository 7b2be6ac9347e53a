"""The REST API for a lane's live health, its incidents and its flagged replies."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, Query

from gatekeeper.records.health import Flagged, FlaggedExchange, HealthHistory, Incident
from gatekeeper.records.runs import Page
from gatekeeper.web.access import Operator, viewer
from gatekeeper.web.context import Control

router = APIRouter(prefix="/api/v1/lanes/{lane}", dependencies=[Depends(viewer)])

Hours = Annotated[int, Query(ge=1, le=30 * 24)]


@router.get("/health")
async def get_health(lane: str, service: Control, hours: Hours = 24) -> HealthHistory:
    return await service.health_history(lane, hours * 3600)


@router.get("/incidents")
async def list_incidents(
    lane: str, service: Control, limit: Annotated[int, Query(ge=1, le=200)] = 50
) -> Page[Incident]:
    return Page(items=await service.incidents(lane, limit))


@router.get("/flagged")
async def list_flagged(lane: str, service: Control, who: Operator) -> Page[Flagged]:
    return Page(items=await asyncio.to_thread(service.flagged(lane).all))


@router.get("/flagged/{reply_id}")
async def get_flagged(lane: str, reply_id: str, service: Control, who: Operator) -> FlaggedExchange:
    return await asyncio.to_thread(service.flagged(lane).read, reply_id)


@router.put("/pins/{reply_id}")
async def pin(lane: str, reply_id: str, service: Control, who: Operator) -> Flagged:
    return service.flagged(lane).pin(reply_id)


@router.delete("/pins/{reply_id}", status_code=204)
async def unpin(lane: str, reply_id: str, service: Control, who: Operator) -> None:
    service.flagged(lane).unpin(reply_id)

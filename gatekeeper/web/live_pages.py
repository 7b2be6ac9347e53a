"""A lane's own page, with its live health, and the pages of its flagged replies."""

import asyncio
import json
from datetime import timedelta

from fastapi import APIRouter, Depends, Request
from fastapi.responses import RedirectResponse, Response

from gatekeeper.records.runs import now
from gatekeeper.web.access import FormOperator, operating_visitor, visitor
from gatekeeper.web.context import Control
from gatekeeper.web.exhibits import exhibit
from gatekeeper.web.guards import with_charts
from gatekeeper.web.live_api import Hours
from gatekeeper.web.render import render
from gatekeeper.web.trends import health_trends
from gates.client.dialects.known import DIALECTS
from gates.results import Evidence

router = APIRouter(prefix="/lanes/{lane}", dependencies=[Depends(visitor)])

RANGES = {3: "3 hours", 24: "1 day", 168: "7 days", 720: "30 days"}
MAX_INCIDENTS = 50
SHOWN_MESSAGES = 4


@router.get("")
async def one_lane(request: Request, lane: str, service: Control, hours: Hours = 24) -> Response:
    view, since = await service.lane(lane), now() - timedelta(hours=hours)
    history = await service.health_history(lane, hours * 3600)
    incidents = await service.incidents(lane, MAX_INCIDENTS)
    promotions = (await service.store.runs(lane=lane, outcome="promoted")).items
    is_operator = request.state.caller.role == "operator"
    page = render(
        request,
        "lane",
        lane=view,
        hours=hours,
        ranges=RANGES,
        clients=history.clients,
        incidents=incidents,
        trends=health_trends(history, incidents, promotions, since),
        flagged=await asyncio.to_thread(service.flagged(lane).all) if is_operator else None,
    )
    return with_charts(page)


@router.get("/flagged/{reply_id}", dependencies=[Depends(operating_visitor)])
async def one_reply(request: Request, lane: str, reply_id: str, service: Control) -> Response:
    found, shown = await asyncio.to_thread(service.flagged(lane).read, reply_id), None
    if found.request:
        messages = DIALECTS[found.path].as_chat(found.request)["messages"][-SHOWN_MESSAGES:]
        last = Evidence(
            request={"messages": messages}, status=200, response=json.dumps(found.reply)
        )
        shown = exhibit(last, found.findings[0].excerpt)
    return render(request, "flagged", lane=lane, reply=found, shown=shown)


@router.post("/flagged/{reply_id}/pin")
async def pin(lane: str, reply_id: str, service: Control, who: FormOperator) -> Response:
    service.flagged(lane).pin(reply_id)
    return RedirectResponse(f"/lanes/{lane}#flagged", 303)


@router.post("/flagged/{reply_id}/unpin")
async def unpin(lane: str, reply_id: str, service: Control, who: FormOperator) -> Response:
    service.flagged(lane).unpin(reply_id)
    return RedirectResponse(f"/lanes/{lane}#flagged", 303)

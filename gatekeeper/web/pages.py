"""The dashboard's pages about lanes, and about many runs."""

import asyncio
from datetime import datetime, timedelta
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import PlainTextResponse, Response

from gatekeeper.control.errors import NotFound
from gatekeeper.control.service import Service
from gatekeeper.records.runs import Kind, Run, now
from gatekeeper.reports.comparison import MAX_COMPARED, gate_names
from gatekeeper.reports.markdown import comparison_markdown
from gatekeeper.web.access import visitor
from gatekeeper.web.api import Position, Search, compare_runs
from gatekeeper.web.context import Control, Wired
from gatekeeper.web.exhibits import exhibit
from gatekeeper.web.guards import with_charts
from gatekeeper.web.render import render
from gatekeeper.web.trends import trends_of
from gates.common.errors import InputError
from gates.results import Evidence, Verdict

router = APIRouter(dependencies=[Depends(visitor)])

PAGE_SIZE = 25
TREND_DAYS = (1, 7, 30, 90)
MAX_TREND_RUNS = 2400  # an hourly check for 90 days, and some

Ticked = Annotated[list[str] | None, Query()]


@router.get("/")
async def lanes(request: Request, parts: Wired) -> Response:
    service = parts.service
    cards = [
        {
            "lane": lane,
            "runs": service.live_runs(lane.name),
            "passed": await service.awaiting_approval(lane.name),
            "schedules": sorted(await parts.schedules.views(lane.name), key=lambda it: it.next[0]),
        }
        for lane in await service.lanes()
    ]
    recent = (await service.store.runs(8, kind="canary", phase="done")).items
    values = {"runs": recent, "gates": gate_names(recent), "service": service}
    return render(request, "lanes", cards=cards, **values)


@router.get("/runs")
async def verdicts(
    request: Request,
    service: Control,
    lane: str = "",
    kind: Kind | Literal["", "any"] = "",
    verdict: Verdict | Literal[""] = "",
    q: Search = "",
    after: Position = None,
    run: Ticked = None,
) -> Response:
    chosen = {"lane": lane, "kind": kind, "verdict": verdict, "text": (q or "").strip()}
    where = {
        name: value for name, value in chosen.items() if value and (name, value) != ("kind", "any")
    }
    page = await service.store.runs(PAGE_SIZE, after, but=None if kind else "check", **where)
    choices = {
        "lane": {"": "Any lane"} | {name: name for name in service.lane_names},
        "kind": {"": "All but checks", "any": "Any kind"} | {each: each for each in get_args(Kind)},
        "verdict": {"": "Any verdict"} | {each: each for each in get_args(Verdict)},
    }
    values = {"chosen": chosen, "choices": choices, "page": page, "after": after}
    return render(request, "verdicts", **values, ticked=run or [], gates=gate_names(page.items))


@router.get("/compare")
async def side_by_side(
    request: Request, parts: Wired, run: Ticked = None, format: Literal["", "markdown"] = ""
) -> Response:
    if not run or len(set(run)) > MAX_COMPARED:
        raise InputError(f"Tick from 1 to {MAX_COMPARED} runs to compare.")
    comparison = await compare_runs(parts, run)
    if format:
        return PlainTextResponse(comparison_markdown(comparison))
    return render(request, "compare", comparison=comparison)


@router.get("/evidence/{evidence_id}")
async def evidence(request: Request, evidence_id: str, service: Control) -> Response:
    stored = await service.runs.evidence(evidence_id, request.state.caller.role == "operator")
    if not stored or "request" not in stored:
        raise NotFound("No such reply can be found. It may be pruned, or for operators alone.")
    return render(request, "evidence", id=evidence_id, shown=exhibit(Evidence(**stored), None))


@router.get("/lanes/{lane}/trends")
async def trends(
    request: Request, lane: str, service: Control, days: Annotated[int, Query(ge=1, le=366)] = 30
) -> Response:
    view, since = await service.lane(lane), now() - timedelta(days=days)
    runs = await _runs_since(service, lane, since)
    found = await asyncio.to_thread(trends_of, runs, since, now())
    values = {"days": days, "ranges": TREND_DAYS, "is_cut": len(runs) >= MAX_TREND_RUNS}
    return with_charts(render(request, "trends", lane=view, trends=found, **values))


async def _runs_since(service: Service, lane: str, since: datetime) -> list[Run]:
    runs: list[Run] = []
    after = None
    while len(runs) < MAX_TREND_RUNS:
        page = await service.store.runs(200, after, lane=lane, phase="done")
        runs += [run for run in page.items if run.created_at >= since]
        if not page.next or page.items[-1].created_at < since:
            break
        after = int(page.next)
    return runs

"""The dashboard's page of a lane's schedules, with its forms."""

from fastapi import APIRouter, Depends, Request
from fastapi.responses import RedirectResponse, Response

from gatekeeper.web.access import FormOperator, visitor
from gatekeeper.web.actions import REFUSALS, ask, read_form
from gatekeeper.web.context import Parts, Wired
from gatekeeper.web.forms import ScheduleForm

router = APIRouter(prefix="/lanes/{lane}/schedules", dependencies=[Depends(visitor)])


@router.get("")
async def schedules(request: Request, lane: str, parts: Wired) -> Response:
    return await _page(request, parts, lane)


@router.post("")
async def add(request: Request, lane: str, parts: Wired, who: FormOperator) -> Response:
    try:
        form = await read_form(request, ScheduleForm)
        await parts.schedules.put(lane, form.name, form.schedule())
    except REFUSALS as error:
        return await _page(request, parts, lane, str(error))
    return RedirectResponse(f"/lanes/{lane}/schedules", 303)


@router.post("/{name}/remove")
async def remove(lane: str, name: str, parts: Wired, who: FormOperator) -> Response:
    if any(each.name == name for each in await parts.schedules.views(lane)):  # or a second click
        parts.schedules.remove(lane, name)
    return RedirectResponse(f"/lanes/{lane}/schedules", 303)


async def _page(request: Request, parts: Parts, lane: str, problem: str | None = None) -> Response:
    views, store = await parts.schedules.views(lane), parts.service.store
    latest = {e.name: (await store.runs(1, lane=lane, schedule=e.name)).items for e in views}
    return await ask(
        request, parts.service, lane, "schedules", problem, schedules=views, latest=latest
    )

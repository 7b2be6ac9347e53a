"""The dashboard's forms for a lane. One that takes it offline says so on a page of its own."""

import asyncio
import secrets
from collections.abc import Mapping
from typing import TypeVar
from weakref import WeakValueDictionary

from fastapi import APIRouter, Depends, Request
from fastapi.responses import RedirectResponse, Response
from pydantic import BaseModel

from gatekeeper.config.cron import next_opening
from gatekeeper.control.errors import Conflict
from gatekeeper.control.service import Service
from gatekeeper.records.lanes import LaneView
from gatekeeper.records.runs import Origin, Run, now
from gatekeeper.web.access import FormOperator, operating_visitor
from gatekeeper.web.context import Control
from gatekeeper.web.forms import ActionForm, CandidateForm
from gatekeeper.web.idempotency import FormOnce
from gatekeeper.web.render import render
from gates.common.documents import validate
from gates.common.errors import InputError
from gates.policy import BUILT_IN

F = TypeVar("F", bound=BaseModel)

REFUSALS = (InputError, Conflict)  # after which a form is shown again
CONSENTS = ("confirmed", "force", "swap", "now", "partial")

router = APIRouter(dependencies=[Depends(operating_visitor)])

_recoveries: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


async def ask(
    request: Request,
    service: Service,
    lane: str,
    template: str,
    problem: str | None = None,
    **values: object,
) -> Response:
    """Shows a form. After a `problem` it has all that was typed and ticked."""
    config, view = service.lane_config(lane), await service.lane(lane)
    values |= {"opening": next_opening(config.windows, now()), "once": secrets.token_hex(8)}
    values |= {"sent": _still_meant(dict(await request.form()), view), "policies": sorted(BUILT_IN)}
    if problem:
        request.state.refused = True
    status = 422 if problem else 200
    return render(request, template, status, lane=view, config=config, problem=problem, **values)


def _still_meant(sent: Mapping[str, object], lane: LaneView) -> Mapping[str, object]:
    """Drops the consent of a form that was filled in for other engines than the lane has now."""
    engines = {"expect_baseline": lane.baseline, "expect_previous": lane.previous}
    if all(sent[key] == (each and each.sha256) for key, each in engines.items() if key in sent):
        return sent
    return {key: value for key, value in sent.items() if key not in CONSENTS}


async def read_form(request: Request, kind: type[F]) -> F:
    return validate(dict(await request.form()), kind, "form")


def see(run: Run) -> Response:
    return RedirectResponse(f"/runs/{run.id}", 303)


@router.get("/lanes/{lane}/submit")
async def submit_form(request: Request, lane: str, service: Control) -> Response:
    return await ask_for_candidate(request, service, lane)


@router.post("/lanes/{lane}/submit")
async def submit(request: Request, lane: str, service: Control, once: FormOnce) -> Response:
    if once.first:
        return see(once.first)
    try:
        form = await read_form(request, CandidateForm)
        options, candidates, policy = form.options(), form.candidates(), form.named_policy()
        return see((await service.submit(lane, once.origin, candidates, policy, options))[0])
    except REFUSALS as error:
        return await ask_for_candidate(request, service, lane, str(error))


async def ask_for_candidate(
    request: Request,
    service: Service,
    lane: str,
    problem: str | None = None,
    run: Run | None = None,
) -> Response:
    """With `run`, the candidate is that run's."""
    warning = await service.impatient_clients(lane)
    return await ask(request, service, lane, "submit", problem, warning=warning, run=run)


@router.get("/lanes/{lane}/rollback")
async def rollback_form(request: Request, lane: str, service: Control) -> Response:
    return await ask(request, service, lane, "rollback")


@router.post("/lanes/{lane}/rollback")
async def rollback(request: Request, lane: str, service: Control, once: FormOnce) -> Response:
    try:
        options = (await read_form(request, ActionForm)).options()
        return see(once.first or await service.rollback(lane, once.origin, options))
    except REFUSALS as error:
        return await ask(request, service, lane, "rollback", str(error))


@router.post("/lanes/{lane}/check")
async def check(lane: str, service: Control, who: FormOperator) -> Response:
    pending = [run for run in service.live_runs(lane) if (run.kind, run.actor) == ("check", who)]
    return see(pending[0] if pending else await service.check(lane, Origin(who), None, drain=False))


@router.get("/lanes/{lane}/recover")
async def recover_form(request: Request, lane: str, service: Control) -> Response:
    return await ask(request, service, lane, "recover")


@router.post("/lanes/{lane}/recover")
async def recover(request: Request, lane: str, service: Control, who: FormOperator) -> Response:
    lock = _recoveries.setdefault(lane, asyncio.Lock())
    is_repeated = lock.locked()
    try:
        options = (await read_form(request, ActionForm)).options()
        async with lock:
            view = await service.lane(lane)
            if view.state != "serving" and not is_repeated:
                view = await service.recover(lane, options)
    except REFUSALS as error:
        return await ask(request, service, lane, "recover", str(error))
    if view.state in ("degraded", "down"):
        problem = f"The lane is still {view.state}. {view.problem}"
        page = await ask(request, service, lane, "recover", problem)
        del request.state.refused  # it was tried, and belongs in the record of actions
        return page
    return RedirectResponse("/", 303)


@router.get("/lanes/{lane}/pause")
async def pause_form(request: Request, lane: str, service: Control) -> Response:
    return await ask(request, service, lane, "pause")


@router.post("/lanes/{lane}/pause")
async def pause(lane: str, service: Control, who: FormOperator) -> Response:
    await service.pause(lane, True)
    return RedirectResponse("/", 303)


@router.post("/lanes/{lane}/resume")
async def resume(lane: str, service: Control, who: FormOperator) -> Response:
    await service.pause(lane, False)
    return RedirectResponse("/", 303)

"""The dashboard's forms for a lane. One that takes it offline says so on a page of its own."""

import asyncio
import secrets
from weakref import WeakValueDictionary

from fastapi import APIRouter, Depends, Request
from fastapi.responses import RedirectResponse, Response

from gatekeeper.config.cron import next_opening
from gatekeeper.control.service import Service
from gatekeeper.records.runs import Origin, Run, now
from gatekeeper.web.access import FormOperator, operating_visitor
from gatekeeper.web.context import Control
from gatekeeper.web.forms import ActionForm, CandidateForm
from gatekeeper.web.idempotency import FormOnce
from gatekeeper.web.render import render
from gates.common.documents import validate
from gates.common.errors import InputError
from gates.policy import BUILT_IN, load_policy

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
    """Shows a form. A `problem` is shown above it, so that nothing typed is lost."""
    config, view = service.lane_config(lane), await service.lane(lane)
    values |= {"opening": next_opening(config.windows, now()), "once": secrets.token_hex(8)}
    if problem:
        request.state.refused = True
    status = 422 if problem else 200
    return render(request, template, status, lane=view, config=config, problem=problem, **values)


async def read_form(request: Request) -> ActionForm:
    return validate(dict(await request.form()), ActionForm, "form")


def see(run: Run) -> Response:
    return RedirectResponse(f"/runs/{run.id}", 303)


@router.get("/lanes/{lane}/submit")
async def submit_form(request: Request, lane: str, service: Control) -> Response:
    return await _ask_for_candidate(request, service, lane, CandidateForm(), None)


@router.post("/lanes/{lane}/submit")
async def submit(request: Request, lane: str, service: Control, once: FormOnce) -> Response:
    if once.first:
        return see(once.first)
    form = validate(dict(await request.form()), CandidateForm, "form")
    try:
        options, candidate = form.options(), form.candidate()
        policy = (form.policy, load_policy(form.policy, None)) if form.policy else None
        (run,) = await service.submit(lane, once.origin, [candidate], policy, options)
    except InputError as error:
        return await _ask_for_candidate(request, service, lane, form, str(error))
    return see(run)


async def _ask_for_candidate(
    request: Request, service: Service, lane: str, form: CandidateForm, problem: str | None
) -> Response:
    values = {"form": form, "policies": sorted(BUILT_IN)}
    warning = await service.impatient_clients(lane)
    return await ask(request, service, lane, "submit", problem, warning=warning, **values)


@router.get("/lanes/{lane}/rollback")
async def rollback_form(request: Request, lane: str, service: Control) -> Response:
    return await ask(request, service, lane, "rollback")


@router.post("/lanes/{lane}/rollback")
async def rollback(request: Request, lane: str, service: Control, once: FormOnce) -> Response:
    options = (await read_form(request)).options()
    return see(once.first or await service.rollback(lane, once.origin, options))


@router.post("/lanes/{lane}/check")
async def check(lane: str, service: Control, who: FormOperator) -> Response:
    pending = [run for run in service.live_runs(lane) if (run.kind, run.actor) == ("check", who)]
    return see(pending[0] if pending else await service.check(lane, Origin(who), None, drain=False))


@router.get("/lanes/{lane}/recover")
async def recover_form(request: Request, lane: str, service: Control) -> Response:
    return await ask(request, service, lane, "recover")


@router.post("/lanes/{lane}/recover")
async def recover(request: Request, lane: str, service: Control, who: FormOperator) -> Response:
    options, lock = (
        (await read_form(request)).options(),
        _recoveries.setdefault(lane, asyncio.Lock()),
    )
    is_repeated = lock.locked()
    async with lock:
        view = await service.lane(lane)
        if view.state != "serving" and not is_repeated:
            view = await service.recover(lane, options)
    if view.state in ("degraded", "down"):
        problem = f"The lane is still {view.state}. {view.problem}"
        page = await ask(request, service, lane, "recover", problem)
        del request.state.refused  # it was tried, and belongs in the record of actions
        return page
    return RedirectResponse("/", 303)


@router.post("/lanes/{lane}/resume")
async def resume(lane: str, service: Control, who: FormOperator) -> Response:
    await service.pause(lane, False)
    return RedirectResponse("/", 303)

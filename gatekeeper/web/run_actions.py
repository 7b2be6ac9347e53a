"""The dashboard's forms for a run."""

from fastapi import APIRouter, Depends, Request
from fastapi.responses import Response

from gatekeeper.control.errors import Conflict
from gatekeeper.control.service import Service
from gatekeeper.web.access import FormOperator, operating_visitor, own_form
from gatekeeper.web.actions import ask, read_form, see
from gatekeeper.web.context import Control
from gatekeeper.web.forms import changed_limits, limits_of
from gatekeeper.web.idempotency import FormOnce
from gatekeeper.web.render import render
from gates.common.errors import InputError
from gates.policy import BUILT_IN, load_policy

router = APIRouter(prefix="/runs/{run_id}", dependencies=[Depends(operating_visitor)])


@router.post("/cancel")
async def cancel(run_id: str, service: Control, who: FormOperator) -> Response:
    run = await service.run(run_id)  # whose page shows why, if it is too late
    return see(await service.cancel(run.id, who) if service.can_cancel(run) else run)


@router.get("/approve")
async def approve_form(request: Request, run_id: str, service: Control) -> Response:
    return await _ask_to_promote(request, service, run_id, override=False)


@router.post("/approve")
async def approve(request: Request, run_id: str, service: Control, once: FormOnce) -> Response:
    options = (await read_form(request)).options()
    return see(once.first or await service.approve(run_id, once.origin, options))


@router.get("/override")
async def override_form(request: Request, run_id: str, service: Control) -> Response:
    return await _ask_to_promote(request, service, run_id, override=True)


@router.post("/override")
async def override(request: Request, run_id: str, service: Control, once: FormOnce) -> Response:
    form = await read_form(request)
    reason, options = form.given_reason(), form.options()
    return see(once.first or await service.override(run_id, once.origin, reason, options))


async def _ask_to_promote(
    request: Request, service: Service, run_id: str, override: bool
) -> Response:
    run = await service.run(run_id)
    if refusal := await service.promotion_refusal(run, override):
        raise InputError(refusal)
    run, attempts = await service.with_shortfall(run), await service.attempts(run)
    return await ask(
        request, service, run.lane, "approve", run=run, attempts=attempts, override=override
    )


@router.get("/retry")
async def retry_form(request: Request, run_id: str, service: Control) -> Response:
    run = await service.run(run_id)
    if refusal := service.retry_refusal(run):
        raise InputError(refusal)
    return await ask(request, service, run.lane, "retry", run=run)


@router.post("/retry")
async def retry(request: Request, run_id: str, service: Control, once: FormOnce) -> Response:
    options = (await read_form(request)).options()
    return see(once.first or await service.retry(run_id, once.origin, options))


@router.get("/void")
async def void_form(request: Request, run_id: str, service: Control) -> Response:
    run = await service.run(run_id)
    if refusal := service.void_refusal(run):
        raise InputError(refusal)
    return render(request, "void", run=run)


@router.post("/void")
async def void(request: Request, run_id: str, service: Control, who: FormOperator) -> Response:
    try:
        return see(await service.void(run_id, who, (await read_form(request)).given_reason()))
    except Conflict:
        if (run := await service.run(run_id)).voided:  # by the first click of two
            return see(run)
        raise


@router.get("/rejudge")
@router.post("/rejudge", dependencies=[Depends(own_form)])
async def rejudge(request: Request, run_id: str, service: Control) -> Response:
    run, form = await service.run(run_id), await request.form()
    policy, other = await service.frozen_policy(run), str(form.get("policy", ""))
    rejudged = problem = None
    try:
        if other:
            rejudged = await service.rejudge(run.id, (other, load_policy(other, None)), {})
        elif form:
            rejudged = await service.rejudge(run.id, None, changed_limits(policy, form))
    except InputError as error:
        problem = str(error)
    values = {"limits": list(limits_of(policy)), "form": form, "policies": sorted(BUILT_IN)}
    status = 422 if problem else 200
    return render(request, "rejudge", status, run=run, rejudged=rejudged, problem=problem, **values)

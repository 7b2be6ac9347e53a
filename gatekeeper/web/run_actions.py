"""The dashboard's forms for a run."""

from dataclasses import replace

from fastapi import APIRouter, Depends, Request
from fastapi.responses import Response

from gatekeeper.control.service import NamedPolicy, Service
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.records.runs import Run
from gatekeeper.web.access import FormOperator, operating_visitor, own_form
from gatekeeper.web.actions import REFUSALS, ask, ask_for_candidate, read_form, see
from gatekeeper.web.context import Control
from gatekeeper.web.forms import ActionForm, TrialForm, changed_limits, limits_of
from gatekeeper.web.idempotency import FormOnce
from gatekeeper.web.render import render
from gates.common.errors import InputError
from gates.policy import BUILT_IN, load_policy

AS_BEFORE = "as before"  # the choice of policy that stands for the run's own

router = APIRouter(prefix="/runs/{run_id}", dependencies=[Depends(operating_visitor)])


@router.post("/cancel")
async def cancel(run_id: str, service: Control, who: FormOperator) -> Response:
    run = await service.runs.find(run_id)  # whose page shows why, if it is too late
    return see(await service.cancel(run.id, who) if service.can_cancel(run) else run)


@router.get("/approve")
async def approve_form(request: Request, run_id: str, service: Control) -> Response:
    return await _ask_to_promote(request, service, run_id, override=False)


@router.post("/approve")
async def approve(request: Request, run_id: str, service: Control, once: FormOnce) -> Response:
    try:
        options = (await read_form(request, ActionForm)).options()
        return see(once.first or await service.approve(run_id, once.origin, options))
    except REFUSALS as error:
        return await _ask_to_promote(request, service, run_id, False, str(error))


@router.get("/override")
async def override_form(request: Request, run_id: str, service: Control) -> Response:
    return await _ask_to_promote(request, service, run_id, override=True)


@router.post("/override")
async def override(request: Request, run_id: str, service: Control, once: FormOnce) -> Response:
    try:
        form = await read_form(request, ActionForm)
        reason, options = form.given_reason(), form.options()
        return see(once.first or await service.override(run_id, once.origin, reason, options))
    except REFUSALS as error:
        return await _ask_to_promote(request, service, run_id, True, str(error))


async def _ask_to_promote(
    request: Request, service: Service, run_id: str, override: bool, problem: str | None = None
) -> Response:
    run = await service.runs.find(run_id)
    if refusal := await service.promotion_refusal(run, override):
        raise InputError(refusal)
    run, attempts = await service.with_shortfall(run), await service.runs.attempts(run)
    return await ask(
        request,
        service,
        run.lane,
        "approve",
        problem,
        run=run,
        attempts=attempts,
        override=override,
    )


@router.get("/retry")
async def retry_form(request: Request, run_id: str, service: Control) -> Response:
    return await _ask_to_retry(request, service, run_id)


@router.post("/retry")
async def retry(request: Request, run_id: str, service: Control, once: FormOnce) -> Response:
    try:
        options = (await read_form(request, ActionForm)).options()
        return see(once.first or await service.retry(run_id, once.origin, options))
    except REFUSALS as error:
        return await _ask_to_retry(request, service, run_id, str(error))


async def _ask_to_retry(
    request: Request, service: Service, run_id: str, problem: str | None = None
) -> Response:
    run = await service.runs.find(run_id)
    if refusal := service.retry_refusal(run):
        raise InputError(refusal)
    return await ask(request, service, run.lane, "retry", problem, run=run)


@router.get("/again")
async def again_form(request: Request, run_id: str, service: Control) -> Response:
    _candidate_of(service, run := await service.runs.find(run_id))
    return await ask_for_candidate(request, service, run.lane, run=run)


@router.post("/again")
async def again(request: Request, run_id: str, service: Control, once: FormOnce) -> Response:
    if once.first:
        return see(once.first)
    candidate = _candidate_of(service, run := await service.runs.find(run_id))
    try:
        form = await read_form(request, TrialForm)
        if form.policy == AS_BEFORE and run.policy:
            policy: NamedPolicy | None = run.policy.name, await service.runs.frozen_policy(run)
        else:
            policy = form.named_policy()
        options = replace(form.options(), skip_auto_promotion=True)
        return see((await service.submit(run.lane, once.origin, [candidate], policy, options))[0])
    except REFUSALS as error:
        return await ask_for_candidate(request, service, run.lane, str(error), run)


def _candidate_of(service: Service, run: Run) -> Candidate:
    if not (candidate := service.candidate_of(run)):
        raise InputError("A candidate is kept for 30 days after its canary. Enter this one anew.")
    return candidate


@router.get("/void")
async def void_form(request: Request, run_id: str, service: Control) -> Response:
    run = await service.runs.find(run_id)
    if refusal := service.void_refusal(run):
        raise InputError(refusal)
    return await ask(request, service, run.lane, "void", run=run)


@router.post("/void")
async def void(request: Request, run_id: str, service: Control, who: FormOperator) -> Response:
    try:
        reason = (await read_form(request, ActionForm)).given_reason()
        return see(await service.void(run_id, who, reason))
    except REFUSALS as error:
        if (run := await service.runs.find(run_id)).voided:  # by the first click of two
            return see(run)
        return await ask(request, service, run.lane, "void", str(error), run=run)


@router.get("/rejudge")
@router.post("/rejudge", dependencies=[Depends(own_form)])
async def rejudge(request: Request, run_id: str, service: Control) -> Response:
    run, form = await service.runs.find(run_id), await request.form()
    policy, other = await service.runs.frozen_policy(run), str(form.get("policy", ""))
    rejudged = problem = None
    try:
        if form:
            named = (other, load_policy(other, None)) if other else None
            rejudged = await service.runs.rejudge(run.id, named, changed_limits(policy, form))
    except InputError as error:
        problem = str(error)
    values = {"limits": list(limits_of(policy)), "form": form, "policies": sorted(BUILT_IN)}
    status = 422 if problem else 200
    return render(request, "rejudge", status, run=run, rejudged=rejudged, problem=problem, **values)

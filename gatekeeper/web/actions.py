"""The dashboard's forms. One that takes a lane offline says so on a page of its own first."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Form, Request
from fastapi.responses import RedirectResponse, Response
from pydantic import BaseModel

from gatekeeper.control.service import Service
from gatekeeper.cron import next_opening
from gatekeeper.recipes.candidate import Candidate, flag_changes, split_arguments
from gatekeeper.runs import Origin, Run, now
from gatekeeper.web.access import FormOperator, visitor
from gatekeeper.web.context import Control
from gatekeeper.web.render import render
from gates.common.documents import validate
from gates.common.errors import InputError
from gates.policy import BUILT_IN, load_policy

router = APIRouter(dependencies=[Depends(visitor)])

Tick = Annotated[bool, Form()]


class CandidateForm(BaseModel):
    name: str = ""
    line: str = ""
    model: str = ""
    image: str = ""
    arguments: str = ""
    variables: str = ""
    policy: str = ""
    now: bool = False
    swap: bool = False
    confirmed: bool = False

    def candidate(self) -> Candidate:
        lines = [
            line.strip().partition("=") for line in self.variables.splitlines() if line.strip()
        ]
        document = {
            "name": self.name.strip() or self.model.strip() or self.image.strip() or "candidate",
            "line": self.line.strip() or None,
            "model": self.model.strip() or None,
            "image": self.image.strip() or None,
            "args": {"set": flag_changes(split_arguments(self.arguments))},
            "env": {name: value if equals else None for name, equals, value in lines},
        }
        return validate(document, Candidate, "candidate")


async def _ask(
    request: Request,
    service: Service,
    lane: str,
    template: str,
    status: int = 200,
    **values: object,
) -> Response:
    config, view = service.lane_config(lane), await service.lane(lane)
    opening = next_opening(config.windows, now())
    if template == "submit":
        values["warning"] = await service.impatient_clients(lane)
    return render(request, template, status, lane=view, config=config, opening=opening, **values)


def _see(run: Run) -> Response:
    return RedirectResponse(f"/runs/{run.id}", 303)


def _require(confirmed: bool) -> None:
    if not confirmed:
        raise InputError("This takes the lane offline. Tick the box to say that it may.")


@router.get("/lanes/{lane}/submit")
async def submit_form(request: Request, lane: str, service: Control) -> Response:
    values = {"form": CandidateForm(), "policies": sorted(BUILT_IN), "problem": None}
    return await _ask(request, service, lane, "submit", 200, **values)


@router.post("/lanes/{lane}/submit")
async def submit(request: Request, lane: str, service: Control, who: FormOperator) -> Response:
    form = validate(dict(await request.form()), CandidateForm, "form")
    try:
        _require(form.confirmed)
        policy = (form.policy, load_policy(form.policy, None)) if form.policy else None
        candidates = [form.candidate()]
        (run,) = await service.submit(lane, Origin(who), candidates, policy, form.now, form.swap)
        return _see(run)
    except InputError as error:  # shown above the form, so that nothing typed is lost
        request.state.refused = True
        values = {"form": form, "policies": sorted(BUILT_IN), "problem": str(error)}
        return await _ask(request, service, lane, "submit", 422, **values)


@router.get("/runs/{run_id}/approve")
async def approve_form(request: Request, run_id: str, service: Control) -> Response:
    run = await service.run(run_id)
    if refusal := service.approval_refusal(run):
        raise InputError(refusal)
    attempts = await service.attempts(run)
    return await _ask(request, service, run.lane, "approve", run=run, attempts=attempts)


@router.post("/runs/{run_id}/approve")
async def approve(
    run_id: str,
    service: Control,
    who: FormOperator,
    confirmed: Tick = False,
    now: Tick = False,
    swap: Tick = False,
) -> Response:
    _require(confirmed)
    return _see(await service.approve(run_id, Origin(who), now, swap))


@router.get("/lanes/{lane}/rollback")
async def rollback_form(request: Request, lane: str, service: Control) -> Response:
    return await _ask(request, service, lane, "rollback")


@router.post("/lanes/{lane}/rollback")
async def rollback(
    lane: str,
    service: Control,
    who: FormOperator,
    confirmed: Tick = False,
    force: Tick = False,
    swap: Tick = False,
) -> Response:
    _require(confirmed)
    return _see(service.rollback(lane, Origin(who), force, swap))


@router.post("/runs/{run_id}/cancel")
async def cancel(run_id: str, service: Control, who: FormOperator) -> Response:
    return _see(await service.cancel(run_id, who))


@router.post("/lanes/{lane}/check")
async def check(lane: str, service: Control, who: FormOperator) -> Response:
    return _see(service.check(lane, Origin(who), None, drain=False))


@router.get("/lanes/{lane}/recover")
async def recover_form(request: Request, lane: str, service: Control) -> Response:
    return await _ask(request, service, lane, "recover")


@router.post("/lanes/{lane}/{verb}")
async def mend(
    lane: str,
    verb: Literal["recover", "resume"],
    service: Control,
    who: FormOperator,
    confirmed: Tick = False,
) -> Response:
    if verb == "recover":
        _require(confirmed)
        await service.recover(lane)
    else:
        await service.pause(lane, False)
    return RedirectResponse("/", 303)

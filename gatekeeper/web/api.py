"""The REST API."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query
from fastapi.responses import StreamingResponse

from gatekeeper.control.errors import NotFound
from gatekeeper.records.lanes import LaneView
from gatekeeper.records.runs import (
    Kind,
    OtherAttempt,
    Page,
    Plan,
    Ranking,
    RehearsalReport,
    Rejudged,
    Run,
)
from gatekeeper.reports.comparison import MAX_COMPARED, Comparison, compare
from gatekeeper.reports.ranking import rank
from gatekeeper.reports.trade_offs import Present
from gatekeeper.web.access import Operator, viewer
from gatekeeper.web.bodies import (
    Approval,
    Batch,
    CheckRequest,
    Expectation,
    OverrideRequest,
    RehearsalRequest,
    RejudgeRequest,
    RollbackRequest,
    Submission,
    VoidRequest,
)
from gatekeeper.web.context import Control, Wired
from gatekeeper.web.idempotency import Once
from gatekeeper.web.tokens import Caller
from gates.results import Verdict

router = APIRouter(prefix="/api/v1", dependencies=[Depends(viewer)])

Search = Annotated[str | None, Query(max_length=200, description="In a name, model or reason.")]
Compared = Annotated[list[str], Query(min_length=1, max_length=MAX_COMPARED)]
Position = Annotated[int | None, Query(ge=0, lt=2**31)]


@router.get("/lanes")
async def list_lanes(service: Control) -> Page[LaneView]:
    return Page(items=await service.lanes())


@router.get("/lanes/{lane}")
async def get_lane(lane: str, service: Control) -> LaneView:
    return await service.lane(lane)


@router.post("/lanes/{lane}/candidates", status_code=202)
async def submit_candidate(lane: str, body: Submission, service: Control, once: Once) -> Run:
    runs = once.earlier or await service.submit(
        lane, once.origin, [body.candidate()], await body.named_policy(), body.options()
    )
    return runs[0]


@router.post("/lanes/{lane}/batches", status_code=202)
async def submit_batch(lane: str, body: Batch, service: Control, once: Once) -> Page[Run]:
    runs = once.earlier or await service.submit(
        lane, once.origin, body.candidates, await body.named_policy(), body.options()
    )
    return Page(items=runs)


@router.post("/lanes/{lane}/plans")
async def plan_batch(lane: str, body: Batch, service: Control, who: Operator) -> Page[Plan]:
    trials = len(body.candidates) if body.tuning and body.tuning.together else 1
    plan = partial(service.plan, lane, policy=await body.named_policy(), options=body.options())
    return Page(items=[await plan(each, trials=trials) for each in body.candidates])


@router.post("/lanes/{lane}/rehearsals")
async def rehearse_candidate(
    lane: str, body: RehearsalRequest, service: Control, who: Operator
) -> RehearsalReport:
    return await service.rehearse(lane, body.candidate, await body.named_policy())


@router.post("/lanes/{lane}/checks", status_code=202)
async def start_check(
    lane: str, service: Control, once: Once, body: CheckRequest | None = None
) -> Run:
    body = body or CheckRequest()
    return once.first or await service.check(
        lane, once.origin, await body.named_policy(), body.drain, body.options()
    )


@router.post("/lanes/{lane}/rollback", status_code=202)
async def roll_back(
    lane: str, service: Control, once: Once, body: RollbackRequest | None = None
) -> Run:
    body = body or RollbackRequest()
    return once.first or await service.rollback(lane, once.origin, body.options())


@router.post("/lanes/{lane}/recover")
async def recover(
    lane: str, service: Control, who: Operator, body: Expectation | None = None
) -> LaneView:
    return await service.recover(lane, (body or Expectation()).options())


@router.post("/lanes/{lane}/pause")
async def pause(lane: str, service: Control, who: Operator) -> LaneView:
    return await service.pause(lane, True)


@router.post("/lanes/{lane}/resume")
async def resume(lane: str, service: Control, who: Operator) -> LaneView:
    return await service.pause(lane, False)


@router.get("/runs")
async def list_runs(
    service: Control,
    lane: str | None = None,
    kind: Kind | None = None,
    verdict: Verdict | None = None,
    q: Search = None,
    after: Position = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> Page[Run]:
    if lane:
        service.require_lane(lane)
    return await service.store.runs(limit, after, lane=lane, kind=kind, verdict=verdict, text=q)


@router.get("/runs/{run_id}")
async def get_run(run_id: str, service: Control) -> Run:
    return await service.runs.find(run_id)


@router.get("/runs/{run_id}/events")
async def follow_run(
    run_id: str, service: Control, last_event_id: Annotated[int, Header(ge=0, lt=2**31)] = 0
) -> StreamingResponse:
    run = await service.runs.find(run_id)

    async def frames() -> AsyncIterator[str]:
        async for event in service.runs.events(run, last_event_id):
            if event is None:
                yield ": waiting\n\n"
            else:
                yield f"id: {event.id}\nevent: {event.type}\ndata: {event.model_dump_json()}\n\n"

    return StreamingResponse(frames(), media_type="text/event-stream")


@router.get("/runs/{run_id}/attempts")
async def list_attempts(run_id: str, service: Control) -> Page[OtherAttempt]:
    return Page(items=await service.runs.attempts(await service.runs.find(run_id)))


@router.get("/runs/{run_id}/ranking")
async def get_ranking(run_id: str, service: Control) -> Ranking:
    return rank(await service.runs.compared_with(await service.runs.find(run_id)))


@router.get("/runs/{run_id}/samples/{gate}")
async def get_samples(run_id: str, gate: str, service: Control) -> dict[str, Any]:
    run = await service.runs.find(run_id)
    return _found(await service.store.samples(run.id, gate), "samples")


@router.post("/runs/{run_id}/cancel")
async def cancel_run(run_id: str, service: Control, who: Operator) -> Run:
    return await service.cancel(run_id, who)


@router.post("/runs/{run_id}/approve", status_code=202)
async def approve_run(
    run_id: str, service: Control, once: Once, body: Approval | None = None
) -> Run:
    body = body or Approval()
    return once.first or await service.approve(run_id, once.origin, body.options())


@router.post("/runs/{run_id}/retry", status_code=202)
async def retry_run(run_id: str, service: Control, once: Once, body: Approval | None = None) -> Run:
    return once.first or await service.retry(run_id, once.origin, (body or Approval()).options())


@router.post("/runs/{run_id}/override", status_code=202)
async def override_run(run_id: str, body: OverrideRequest, service: Control, once: Once) -> Run:
    return once.first or await service.override(run_id, once.origin, body.reason, body.options())


@router.post("/runs/{run_id}/void")
async def void_run(run_id: str, body: VoidRequest, service: Control, who: Operator) -> Run:
    return await service.void(run_id, who, body.reason)


@router.post("/runs/{run_id}/rejudge")
async def rejudge_run(
    run_id: str, body: RejudgeRequest, service: Control, who: Operator
) -> Rejudged:
    return await service.runs.rejudge(run_id, await body.named_policy(), body.changes)


@router.get("/comparison")
async def compare_runs(parts: Wired, run: Compared) -> Comparison:
    service, url = parts.service, parts.config.dashboard_url
    runs = [await service.with_shortfall(await service.runs.find(e)) for e in dict.fromkeys(run)]
    refusals = {each.id: why for each in runs if (why := await service.promotion_refusal(each))}
    serving = {each.id for each in runs if service.has_taken_lane(each)}
    approved = {each.id for each in runs if service.is_approved(each)}
    rolled_back = {each.id for each in runs if await service.was_rolled_back(each)}
    present = Present(serving, approved, rolled_back, refusals)
    return compare(runs, await service.runs.policies_of(runs), url, present)


@router.get("/policies/{sha256}")
async def get_policy(sha256: str, service: Control) -> dict[str, Any]:
    return _found(await service.store.policy(sha256), "policy")


@router.get("/evidence/{evidence_id}")
async def get_evidence(
    evidence_id: str, service: Control, caller: Annotated[Caller, Depends(viewer)]
) -> dict[str, Any]:
    found = await service.runs.evidence(evidence_id, may_read_captured=caller.role == "operator")
    return _found(found, "evidence", " It may have been pruned, or be for operators alone.")


def _found(document: dict[str, Any] | None, what: str, hint: str = "") -> dict[str, Any]:
    if document is None:
        raise NotFound(f"No such {what} can be found.{hint}")
    return document

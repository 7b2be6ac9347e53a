"""The dashboard's pages."""

import json
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import Response

from gatekeeper.control.service import Service
from gatekeeper.reports.ranking import rank
from gatekeeper.runs import Kind, Run
from gatekeeper.web.access import visitor
from gatekeeper.web.api import Position
from gatekeeper.web.context import Control, Wired
from gatekeeper.web.exhibits import Exhibit, exhibit
from gatekeeper.web.render import render
from gates.common.errors import InputError
from gates.results import Evidence, Verdict

router = APIRouter(dependencies=[Depends(visitor)])

PAGE_SIZE = 25
MAX_COMPARED = 12
MAX_EXHIBITS = 5  # for each gate
TREND_RUNS = 200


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
    recent = await service.store.runs(8, kind="canary", phase="done")
    return render(request, "lanes", cards=cards, runs=recent.items, gates=_gates(recent.items))


@router.get("/runs")
async def verdicts(
    request: Request,
    service: Control,
    lane: str = "",
    kind: Kind | Literal[""] = "",
    verdict: Verdict | Literal[""] = "",
    after: Position = None,
) -> Response:
    chosen = {"lane": lane, "kind": kind, "verdict": verdict}
    page = await service.store.runs(PAGE_SIZE, after, **{k: v or None for k, v in chosen.items()})
    choices = {"lane": service.lane_names, "kind": get_args(Kind), "verdict": get_args(Verdict)}
    values = {"chosen": chosen, "choices": choices, "page": page, "after": after}
    return render(request, "verdicts", **values, gates=_gates(page.items))


@router.get("/compare")
async def compare(
    request: Request, service: Control, run: Annotated[list[str] | None, Query()] = None
) -> Response:
    if not run or len(run) > MAX_COMPARED:
        raise InputError(f"Tick from 1 to {MAX_COMPARED} runs to compare.")
    runs = [await service.run(run_id) for run_id in dict.fromkeys(run)]
    return render(request, "compare", runs=runs, gates=_gates(runs))


@router.get("/runs/{run_id}")
async def one_run(request: Request, run_id: str, service: Control) -> Response:
    run, store = await service.run(run_id), service.store
    policy = run.policy and await store.policy(run.policy.sha256)
    log = run.engine_log and await store.evidence(run.engine_log.rpartition("/")[2])
    return render(
        request,
        "run",
        run=run,
        ranking=rank(await service.compared_with(run)) if run.tuning else None,
        events=await store.events(run.id),
        children=(await store.runs(parent=run.id)).items,
        approvable=run.lane in service.lane_names and not service.approval_refusal(run),
        policy=json.dumps(policy, indent=2, ensure_ascii=False),
        log=log["log"] if log else None,
        findings={
            gate.gate: [
                (
                    each,
                    await _exhibit(service, each.evidence, each.excerpt),
                    await _exhibit(service, each.baseline_evidence, None),
                )
                for each in gate.findings[:MAX_EXHIBITS]
            ]
            for gate in run.gates
        },
    )


@router.get("/lanes/{lane}/trends")
async def trends(request: Request, lane: str, service: Control) -> Response:
    view = await service.lane(lane)
    checks = await service.store.runs(TREND_RUNS, lane=lane, kind="check", phase="done")
    return render(request, "trends", lane=view, runs=checks.items)


async def _exhibit(service: Service, link: str | None, excerpt: str | None) -> Exhibit | None:
    stored = link and await service.store.evidence(link.rpartition("/")[2])
    return exhibit(Evidence(**stored), excerpt) if stored else None


def _gates(runs: list[Run]) -> list[str]:
    longest_first = sorted(runs, key=lambda run: -len(run.gates))
    return list(dict.fromkeys(gate.gate for run in longest_first for gate in run.gates))

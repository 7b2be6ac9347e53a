"""The dashboard's pages about one run."""

import json
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Depends, Request
from fastapi.responses import Response

from gatekeeper.control.errors import NotFound
from gatekeeper.control.service import Service
from gatekeeper.records.runs import Run
from gatekeeper.reports.comparison import MAX_COMPARED
from gatekeeper.reports.figures import failed_first
from gatekeeper.reports.ranking import rank
from gatekeeper.web.access import visitor
from gatekeeper.web.context import Control
from gatekeeper.web.exhibits import Exhibit, exhibit
from gatekeeper.web.render import render
from gates.results import Evidence, Finding, GateResult

router = APIRouter(prefix="/runs/{run_id}", dependencies=[Depends(visitor)])

MAX_EXHIBITS = 3  # for each gate, on the run's own page. The others have pages of their own


@dataclass
class Shown:
    finding: Finding
    exhibit: Exhibit | None
    baseline: Exhibit | None


@dataclass
class Readings:
    """A timed gate's samples, a round to a row."""

    names: list[str]
    rows: list[tuple[str, dict[str, float], str]]  # the side, the values, and what disturbed it


@router.get("")
async def one_run(request: Request, run_id: str, service: Control) -> Response:
    live, store = await service.runs.find(run_id), service.store
    run = live.model_copy(deep=True)  # it goes on changing while this page is put together
    policy = run.policy and await store.policy(run.policy.sha256)
    log = run.engine_log and await store.evidence(run.engine_log.rpartition("/")[2])
    wanting = [each for each in run.gates if each.status in ("failed", "inconclusive", "error")]
    can = {
        "approve": not await service.promotion_refusal(run),
        "override": not await service.promotion_refusal(run, override=True),
        "rejudge": bool(run.policy) and run.phase == "done",
        "retry": not service.retry_refusal(run),
        "again": bool(service.candidate_of(run)),
        "void": not service.void_refusal(run),
    }
    return render(
        request,
        "run",
        run=run,
        can=can,
        service=service,
        max_compared=MAX_COMPARED,
        leading=failed_first(each for each in wanting if not each.advisory),
        ranking=rank(await service.runs.compared_with(run)) if run.tuning else None,
        events=await store.events(run.id),
        children=(await store.runs(parent=run.id)).items,
        policy=json.dumps(policy, indent=2, ensure_ascii=False),
        log=log["log"] if log else None,
        readings={e.gate: _readings(await store.samples(run.id, e.gate) or {}) for e in wanting},
        findings={
            gate.gate: [
                await _show(request, service, each) for each in gate.findings[:MAX_EXHIBITS]
            ]
            for gate in run.gates
        },
    )


@router.get("/gates/{gate}")
async def one_gate(request: Request, run_id: str, gate: str, service: Control) -> Response:
    run = await service.runs.find(run_id)
    result, sides = _result(run, gate), await service.store.samples(run.id, gate) or {}
    values = {"readings": _readings(sides), "findings": await service.runs.findings(run, gate)}
    return render(request, "samples", run=run, result=result, **values)


@router.get("/gates/{gate}/findings/{number}")
async def one_finding(
    request: Request, run_id: str, gate: str, number: int, service: Control
) -> Response:
    run = await service.runs.find(run_id)
    findings = await service.runs.findings(run, _result(run, gate).gate)
    if not 0 < number <= len(findings):
        raise NotFound(f"The {gate} gate has no finding {number}.")
    shown = await _show(request, service, findings[number - 1])
    return render(request, "finding", run=run, gate=gate, shown=shown)


def _result(run: Run, gate: str) -> GateResult:
    if result := next((each for each in run.gates if each.gate == gate), None):
        return result
    raise NotFound(f"Run {run.id} has no gate '{gate}'.")


def _readings(sides: dict[str, Any]) -> Readings | None:
    rows = []
    for side in ("candidate", "baseline"):
        taken = [e for e in sides.get(side) or [] if "values" in e and not e.get("stale")]
        for each in taken:
            again = "" if each.get("boot") == taken[0].get("boot") else ", timed again"
            trouble = "; ".join(finding["message"] for finding in each["findings"])
            rows.append((side + again, each["values"], trouble))
    names = list(dict.fromkeys(name for _, values, _ in rows for name in values))
    return Readings(names, rows) if rows else None


async def _show(request: Request, service: Service, finding: Finding) -> Shown:
    async def shown(link: str | None, excerpt: str | None) -> Exhibit | None:
        is_operator = request.state.caller.role == "operator"
        stored = link and await service.runs.evidence(link.rpartition("/")[2], is_operator)
        return exhibit(Evidence(**stored), excerpt) if stored else None

    own = await shown(finding.evidence, finding.excerpt)
    return Shown(finding, own, await shown(finding.baseline_evidence, None))

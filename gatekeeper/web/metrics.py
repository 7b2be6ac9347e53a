"""/metrics. Every figure is read from what is stored, so a restart changes none that alerts use."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from itertools import takewhile
from typing import get_args

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.metrics_core import Metric

from gatekeeper.records.health import IncidentKind, Summary
from gatekeeper.records.lanes import LaneState, LaneView, ScheduleView
from gatekeeper.records.runs import Phase, Run, now
from gatekeeper.store.database import StoreUnavailable
from gatekeeper.web.context import Parts, Wired
from gates.results import Status, Verdict

router = APIRouter()

MEANINGS = {
    "lane_state": "1 for the state that the lane is in.",
    "lane_phase": "1 for the phase of the run that has the lane.",
    "lane_degraded": "1 until `recover` or a rollback succeeds.",
    "lane_offline_seconds": "How long a run has kept the lane closed; 0 while it is open.",
    "lane_max_offline_seconds": "The lane's max_offline.",
    "lane_engine_hung": "1 if the engine's /health is 200 and it generates nothing.",
    "lane_changed_timestamp_seconds": "When someone else last replaced the engine.",
    "lane_watched": "1 while a promotion is being watched.",
    "lane_rolled_back_timestamp_seconds": "When the watch last rolled a promotion back.",
    "lane_warnings": "Warnings that `gatekeeper lanes` shows.",
    "lane_bypassing_requests": "Requests that reached the engine past the router in the last hour.",
    "lane_probes_total": "Requests that the controller has sent straight to the lane's engines.",
    "lane_queued_runs": "Runs that wait.",
    "lane_awaiting_approval": "Canaries that passed against what serves and are not promoted.",
    "lane_verification_passed": "1 if the step passed in the latest verification.",
    "lane_router_up": "1 if the router answers the controller.",
    "lane_requests_in_flight": "Requests at the engine, from the router.",
    "lane_requests_held": "Requests that wait, from the router.",
    "lane_requests_total": "Requests answered, from the router.",
    "lane_requests_refused_total": "Requests answered 503, from the router.",
    "lane_incident": "1 for the kind of each incident that has not ended.",
    "live_error_ratio": "The share of requests that the engine failed.",
    "live_fault_ratio": "The share of checked replies with a fault.",
    "live_first_token_seconds": "The median time to a streamed reply's first token.",
    "live_decode_tokens_per_second": "The median decode rate, by the prompt's depth.",
    "live_cache_hit_ratio": "The share of the prompts' tokens that the prefix cache held.",
    "live_acceptance_ratio": "The share of drafted tokens that speculation accepted.",
    "runs_total": "Finished runs.",
    "offline_seconds_total": "Time for which finished runs kept the lane closed.",
    "last_run_verdict": "1 for the verdict of the latest finished run of its kind.",
    "last_gate_status": "1 for each gate's status in that run.",
    "last_gate_value": "The candidate's figure in that run; for a check, the lane's.",
    "last_gate_ratio": "That figure as a ratio to the baseline's.",
    "schedule_last_success_timestamp_seconds": "When a run of the schedule last passed.",
    "schedule_next_timestamp_seconds": "When the schedule fires next.",
    "schedule_failing": "1 if its latest run was rejected or ended in an error.",
    "schedule_missed": "1 if its latest firing could not start a run.",
    "schedule_inconclusive_runs": "Its latest runs in a row without a clear verdict, up to 10.",
    "database_up": "1 if the database answered this scrape.",
    "database_pending_writes": "Writes that wait for the database.",
    "webhook_failures_total": "Webhooks given up on since the controller started.",
}


class _Scrape:
    def __init__(self) -> None:
        self._families: dict[str, Metric] = {}

    def add(self, name: str, value: float | datetime | None, **labels: str) -> None:
        if value is None:
            return
        full = f"gatekeeper_{name}"
        kind = "counter" if name.endswith("_total") else "gauge"
        family = self._families.setdefault(
            name, Metric(full.removesuffix("_total"), MEANINGS[name], kind)
        )
        family.add_sample(full, labels, value.timestamp() if isinstance(value, datetime) else value)

    def one_of(self, name: str, label: str, choices: object, chosen: object, **labels: str) -> None:
        for choice in get_args(choices):
            self.add(name, choice == chosen, **labels, **{label: choice})

    def collect(self) -> Iterable[Metric]:
        return self._families.values()


@router.get("/metrics")
async def metrics(parts: Wired) -> Response:
    scrape, stored = _Scrape(), False
    for lane in await parts.service.lanes():
        _lane(scrape, lane, parts)
    for name in parts.service.waiting_lanes:
        scrape.one_of("lane_state", "state", LaneState, "down", lane=name)
    with suppress(StoreUnavailable):  # the lane's own alerts must not depend on the database
        await _records(scrape, parts)
        stored = True
    scrape.add("database_up", stored)
    scrape.add("database_pending_writes", parts.service.store.database.backlog)
    scrape.add("webhook_failures_total", parts.notifier.failures)
    return Response(generate_latest(scrape), media_type=CONTENT_TYPE_LATEST)


def _lane(scrape: _Scrape, view: LaneView, parts: Parts) -> None:
    service, traffic = parts.service, view.router
    figures: dict[str, float | datetime | None] = {
        "degraded": service.is_degraded(view.name),
        "offline_seconds": (now() - view.offline_since).total_seconds()
        if view.offline_since
        else 0,
        "max_offline_seconds": service.lane_config(view.name).max_offline,
        "engine_hung": view.pulse == "hung",
        "changed_timestamp_seconds": view.changed_at,
        "watched": bool(view.watched_until),
        "rolled_back_timestamp_seconds": view.rolled_back_at,
        "warnings": len(view.warnings),
        "bypassing_requests": view.bypassing_requests,
        "probes_total": view.probes,
        "queued_runs": len(view.queue),
        "router_up": bool(traffic),
    }
    if traffic:
        figures |= {"requests_in_flight": traffic.in_flight, "requests_held": traffic.held}
        figures |= {"requests_total": traffic.answered, "requests_refused_total": traffic.refused}
    for name, value in figures.items():
        scrape.add(f"lane_{name}", value, lane=view.name)
    scrape.one_of("lane_state", "state", LaneState, view.state, lane=view.name)
    scrape.one_of("lane_phase", "phase", Phase, view.phase, lane=view.name)
    for step in view.verification:
        scrape.add(
            "lane_verification_passed", step.status == "passed", lane=view.name, step=step.step
        )
    for kind in get_args(IncidentKind):
        is_open = any(each.kind == kind for each in view.incidents)
        scrape.add("lane_incident", is_open, lane=view.name, kind=kind)
    for span, summary in view.health or ():
        _live(scrape, summary, lane=view.name, of=span)


def _live(scrape: _Scrape, summary: Summary, **labels: str) -> None:
    figures = {
        "error_ratio": summary.error_rate,
        "fault_ratio": summary.fault_rate,
        "first_token_seconds": summary.first_token,
        "cache_hit_ratio": summary.cache_hits,
        "acceptance_ratio": summary.acceptance,
    }
    for name, value in figures.items():
        scrape.add(f"live_{name}", value, **labels)
    for depth, rate in summary.decode.items():
        scrape.add("live_decode_tokens_per_second", rate, **labels, depth=depth)


async def _records(scrape: _Scrape, parts: Parts) -> None:
    service = parts.service
    for row in await service.store.tallies(service.lane_names):
        labels = {key: row[key] for key in ("lane", "kind", "verdict", "outcome")}
        scrape.add("runs_total", row["runs"], **labels)
        scrape.add("offline_seconds_total", row["offline_seconds"], **labels)
    for lane in service.lane_names:
        scrape.add("lane_awaiting_approval", len(await service.awaiting_approval(lane)), lane=lane)
        for kind in ("canary", "check"):
            for run in (await service.store.runs(1, lane=lane, kind=kind, phase="done")).items:
                _last_run(scrape, run)
    for schedule in await parts.schedules.views():
        _schedule(scrape, schedule)


def _last_run(scrape: _Scrape, run: Run) -> None:
    scrape.one_of("last_run_verdict", "verdict", Verdict, run.verdict, lane=run.lane, kind=run.kind)
    for result in run.gates:
        labels = {"lane": run.lane, "kind": run.kind, "gate": result.gate}
        scrape.one_of("last_gate_status", "status", Status, result.status, **labels)
        for each in result.measurements:
            scrape.add("last_gate_value", each.candidate, **labels, measure=each.name)
            scrape.add("last_gate_ratio", each.ratio, **labels, measure=each.name)


def _schedule(scrape: _Scrape, view: ScheduleView) -> None:
    unclear = takewhile(lambda verdict: verdict in ("inconclusive", "aborted"), view.verdicts)
    figures: dict[str, float | datetime | None] = {
        "last_success_timestamp_seconds": view.last_success,
        "next_timestamp_seconds": view.next[0],
        "failing": view.verdicts[:1] in (["rejected"], ["error"]),
        "missed": bool(view.last and view.last.result in ("missed", "skipped")),
        "inconclusive_runs": len(list(unclear)),
    }
    labels = {
        "lane": view.lane,
        "schedule": view.name,
        "kind": "canary" if view.candidate else "check",
    }
    for name, value in figures.items():
        scrape.add(f"schedule_{name}", value, **labels)

"""Lanes and their schedules as the API shows them."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from gatekeeper.records.health import Health, Incident
from gatekeeper.records.runs import EngineSummary, Override, Phase, VerificationStep
from gates.results import Verdict

LaneState = Literal["serving", "offline", "paused", "down", "degraded"]
Pulse = Literal["generating", "hung", "silent"]


class RouterView(BaseModel):
    closed: bool
    paused: bool
    in_flight: int
    held: int
    answered: int  # since the router started
    refused: int
    on_spare: bool = False  # it is closed, and the spare answers meanwhile


class LaneView(BaseModel):
    name: str
    state: LaneState
    problem: str | None
    url: str
    baseline: EngineSummary | None
    since: datetime | None
    promoted_by: str | None = None  # the run that gave the baseline the lane
    override: Override | None = None  # by which it got there
    replicas: int = Field(0, description="Its pods, on Kubernetes.")
    previous: EngineSummary | None
    router: RouterView | None  # None while it does not answer
    run: str | None
    phase: Phase | None
    queue: list[str]
    verification: list[VerificationStep]  # the latest
    offline_since: datetime | None
    changed_at: datetime | None  # when someone else last replaced the engine
    watched_until: datetime | None  # after a promotion, or someone else's change
    rolled_back_at: datetime | None  # when the watch last undid one
    pulse: Pulse | None  # None until a heartbeat has been tried
    warnings: list[str]
    health: Health | None = None
    incidents: list[Incident] = Field([], description="Those that have not ended.")
    recovery: list[str] = Field([], description="The steps so far of a `recover` under way.")
    bypassing_requests: int = Field(0, description="That went past the router in the last hour.")
    probes: int = Field(0, description="That this controller has sent straight to its engines.")


class Firing(BaseModel):
    at: datetime
    result: Literal["started", "unchanged", "skipped", "missed"]
    detail: str


class ScheduleView(BaseModel):
    lane: str
    name: str
    source: Literal["config", "api"]
    cron: str
    timezone: str
    candidate: str | None  # None for a check
    policy: str | None
    drain: bool
    next: list[datetime]
    last: Firing | None
    verdicts: list[Verdict]  # the latest first
    last_success: datetime | None

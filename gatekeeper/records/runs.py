"""Runs as the API shows them and the store keeps them."""

import secrets
from datetime import UTC, datetime
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

from pydantic import BaseModel, Field, computed_field

from gatekeeper.recipes.recipe import Change, Recipe, differences
from gates.results import Evidence, GateResult, Measurement, Status, Verdict

T = TypeVar("T")

Kind = Literal["canary", "check", "promotion", "rollback"]
Outcome = Literal["untouched", "restored", "promoted", "degraded"]
Phase = Literal[
    "queued",
    "preflight",
    "draining",
    "baseline",
    "swapping",
    "gating",
    "restoring",
    "promoting",
    "verifying",
    "rechecking",
    "done",
]

NOT_PROMOTABLE = "It cannot be promoted until its system prompt is in its chat template."


def now() -> datetime:
    return datetime.now(UTC)


def _is_unset(value: object) -> bool:
    """Leaves a field out while it is not used, so that older runs are stored as they were."""
    return not value


class EngineSummary(BaseModel):
    """A baseline or a candidate, with its secrets masked."""

    name: str
    model: str | None = None
    sha256: str | None = None
    recipe: Recipe | None = None
    version: str | None = Field(None, description="The engine's.", exclude_if=_is_unset)


class FrozenPolicy(BaseModel):
    name: str
    sha256: str


class HookUsed(BaseModel):
    name: str
    sha256: str  # of its command


class Tuning(BaseModel):
    """Marks the runs of candidates that were submitted to be compared with each other."""

    runs: list[str] = []
    together: bool = False  # they share one outage
    rank_by: str | None = None


class Act(BaseModel):
    """Something that an operator did about a finished run. Its verdict stays as it was."""

    actor: str
    reason: str
    at: datetime = Field(default_factory=now)


class Override(Act):
    run: str  # the canary
    verdict: Verdict
    gates: list[str]  # the deciding ones that it had not passed
    promotion: str
    state: Literal["waiting", "failed"] | None = Field(
        None, description="On the canary, unless its promotion has succeeded.", exclude_if=_is_unset
    )

    @property
    def sentence(self) -> str:
        gates = f" ({', '.join(self.gates)})" if self.gates else ""
        what = f"the verdict {self.verdict}{gates}"
        said = {
            None: f"overrode {what}",
            "waiting": f"has asked to override {what}",
            "failed": f"asked to override {what}, but it was not promoted",
        }
        return f"{self.actor} {said[self.state]}: {self.reason}"

    def after(self, promotion: "Run") -> Self:
        """Returns it in the state that its promotion has reached."""
        state = "failed" if promotion.phase == "done" else "waiting"
        return self.model_copy(update={"state": None if promotion.outcome == "promoted" else state})


class Kept(BaseModel):
    """A trial that is left up after its gates."""

    url: str
    until: datetime
    request: str  # a command that asks it something
    ended: bool = False


class PhaseChange(BaseModel):
    phase: Phase
    at: datetime


class VerificationStep(BaseModel):
    step: str
    status: Status
    detail: str
    evidence: str | None = None
    key_refused: bool = Field(False, exclude=True)  # for the advice; it is not stored


class OtherAttempt(BaseModel):
    run: str
    verdict: Verdict | None
    reason: str | None
    loosened: list[str]  # from its policy to this run's
    overrules: bool = False  # it came later, under the same policy, and spoke against the recipe
    voided: Act | None = Field(None, exclude_if=_is_unset)


class Receipt(BaseModel):
    key: str  # the request's Idempotency-Key
    request: str  # a keyed digest, since the request may hold secrets


class Origin(NamedTuple):
    """Who asked for a run, and by what means."""

    actor: str
    schedule: str | None = None
    receipt: Receipt | None = None


class Run(BaseModel):
    id: str = Field(default_factory=lambda: secrets.token_hex(6))
    lane: str
    kind: Kind
    parent: str | None = None
    retry_of: str | None = Field(None, description="An inconclusive run.", exclude_if=_is_unset)
    actor: str
    schedule: str | None = None
    receipt: Receipt | None = None
    candidate: EngineSummary | None = None
    system_prompt: str | None = None  # added to what the candidate was asked
    hook: HookUsed | None = Field(None, exclude_if=_is_unset)
    baseline: EngineSummary | None = None
    spare: bool = Field(False, description="It uses the spare.", exclude_if=_is_unset)
    rolls: bool = Field(False, description="It takes one replica at a time.", exclude_if=_is_unset)
    tuning: Tuning | None = Field(None, exclude_if=_is_unset)
    all: bool = Field(False, description="Every gate runs, whatever fails.", exclude_if=_is_unset)
    kept: Kept | None = Field(None, exclude_if=_is_unset)
    override: Override | None = Field(
        None, description="On the canary, and on its promotion.", exclude_if=_is_unset
    )
    voided: Act | None = Field(None, exclude_if=_is_unset)
    policy: FrozenPolicy | None = None
    shortfall: list[str] = Field(
        [], description="How its policy asks less than the lane's.", exclude_if=_is_unset
    )
    phase: Phase = "queued"
    verdict: Verdict | None = None
    outcome: Outcome | None = None
    reason: str | None = None
    created_at: datetime = Field(default_factory=now)
    not_before: datetime | None = None  # while it waits for a maintenance window
    started_at: datetime | None = None
    finished_at: datetime | None = None
    offline_seconds: float = 0
    phases: list[PhaseChange] = []
    attempts: list[OtherAttempt] = []
    plan: list[str] = []  # how the candidate was fitted to the lane
    parsed_changes: list[Change] | None = Field(
        None,
        description="Between the flags that vLLM parsed in the two rehearsals.",
        exclude_if=lambda changes: changes is None,
    )
    engine_changes: list[Change] = []  # between the settings that the two engines logged
    gates: list[GateResult] = []
    verification: list[VerificationStep] = []
    engine_log: str | None = None  # a link
    evidence: str | None = Field(
        None, description="A link to the reply that ended it early.", exclude_if=_is_unset
    )
    hardware: str | None = Field(None, description="That it was tried on.", exclude_if=_is_unset)

    @property
    def cause(self) -> str | None:
        """Returns a link to the reply that ended it outside any gate, if one did."""
        failed = (step.evidence for step in self.verification if step.status == "failed")
        return self.evidence or next(failed, None)

    @property
    def override_sentence(self) -> str | None:
        if self.override and self.kind == "promotion":
            return self.override.after(self).sentence
        return self.override.sentence if self.override else None

    @property
    def changes(self) -> list[Change]:
        """Returns how the recipes differ, with the flags as vLLM parsed them if that is known."""
        before, after = (side and side.recipe for side in (self.baseline, self.candidate))
        written = differences(before, after) if before and after else []
        if self.parsed_changes is None:
            return written
        return [each for each in written if not each.setting.startswith("-")] + self.parsed_changes

    @property
    def unpassed(self) -> list[GateResult]:
        """Returns the deciding gates that it did not pass."""
        return [each for each in self.gates if each.status != "passed" and not each.advisory]

    @property
    def objections(self) -> list[str]:
        """Names the deciding gates that failed it, or else those that left it undecided."""
        status = "failed" if self.verdict == "rejected" else "inconclusive"
        return [each.gate for each in self.unpassed if each.status == status]

    @property
    def speaks_against_its_recipe(self) -> bool:
        """Tells whether it outweighs an earlier pass, whose samples it was judged with."""
        is_in_doubt = self.verdict in ("inconclusive", "error") and bool(self.objections)
        return not self.voided and (self.verdict == "rejected" or is_in_doubt)

    @property
    def caution(self) -> str | None:
        """Says what its pass does not show, if it ran under less than the lane's policy."""
        lacks = "; ".join(self.shortfall)
        return f"It was tried under less than the lane's policy: {lacks}." if lacks else None

    @property
    def title(self) -> str:
        subject = self.candidate or self.baseline
        return subject.name if subject else self.lane


class Outage(BaseModel):
    """Seconds offline, at the least and at the most. A part is None until it has been seen."""

    parts: dict[str, tuple[float, float] | None]
    least: float
    most: float
    allowed: float

    @computed_field  # type: ignore[prop-decorator]
    @property
    def fits(self) -> bool:
        return self.least < self.allowed


class Plan(BaseModel):
    candidate: EngineSummary
    policy: FrozenPolicy
    changes: list[Change]
    notes: list[str]
    hopeless: str | None
    outage: Outage
    spare: bool = Field(False, description="It would run on the spare, with no outage.")
    rolls: bool = Field(False, description="It would take one replica's place, with no outage.")
    trials: int = Field(1, description="The candidates that share this outage.")
    warnings: list[str] = []


class RehearsalReport(BaseModel):
    result: GateResult
    changes: list[Change] = Field([], description="Between the flags that vLLM parsed.")
    evidence: dict[str, Evidence] = {}
    log: str = ""


class Rejudged(BaseModel):
    """What a run's samples would come to under another policy. It cannot be approved."""

    run: str
    policy: FrozenPolicy
    verdict: Verdict
    reason: str
    gates: list[GateResult]
    loosened: list[str]  # from the run's own policy


class Standing(BaseModel):
    run: str
    name: str
    verdict: Verdict | None
    reason: str | None
    measurement: Measurement | None = None
    places: tuple[int, int] | None = Field(None, description="The best and worst it may have.")


class Ranking(BaseModel):
    measure: str | None
    items: list[Standing]


class Event(BaseModel):
    id: int
    at: datetime
    type: Literal["phase", "note", "gate_started", "gate", "verification"]
    data: dict[str, Any]


class Action(BaseModel):
    at: datetime = Field(default_factory=now)
    actor: str
    request: str


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = None

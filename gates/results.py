"""What gates report. Reports and pages draw these with no code for any one gate."""

from typing import Any, ClassVar, Literal

from pydantic import BaseModel, Field

Status = Literal["passed", "failed", "inconclusive", "error", "skipped"]
Verdict = Literal["passed", "rejected", "inconclusive", "aborted", "error"]

# Each of these breaks a client. Other findings only tell of a weaker model.
FAULT_MEANINGS = {
    "bad_arguments": "a call's arguments were not one JSON object",
    "bad_delta": "clients cannot assemble the stream",
    "crosstalk": "it held text from another request",
    "degenerate": "it looped, or had broken characters",
    "duplicate_call": "it made the same call twice",
    "empty_reply": "it had no content and no call",
    "finish_reason": "the stated reason for its end disagreed with what was sent",
    "markup_leak": "a call or a template token leaked into its content",
    "schema_violation": "a call's arguments broke the tool's schema",
    "server_error": "the engine answered with an error",
    "swallowed_call": "a call stayed in the reasoning",
    "tool_choice": "it did not obey tool_choice or parallel_tool_calls",
    "unknown_tool": "it called a tool that the request did not declare",
}
PROTOCOL_FAULTS = frozenset(FAULT_MEANINGS)


class Finding(BaseModel):
    code: str
    severity: Literal["fault", "warning"] = "fault"
    message: str
    waived: bool = False
    excerpt: str | None = None  # the offending text, to mark in the reply
    evidence: str | None = None
    baseline_evidence: str | None = None  # what the baseline did with the same task
    probe: str | None = None
    streamed: bool | None = None
    turn: int = 0  # which of its probe's requests got the reply
    inherited: bool = False  # the baseline has it on the same probe
    quirk: str | None = None  # what is known of it in this version of the engine
    fatal: bool = False  # the engine hung or went away, so there is no use in asking again

    @property
    def question(self) -> str:
        return question(self.probe, bool(self.streamed)) if self.probe else ""

    @property
    def sentence(self) -> str:
        return f"{self.message} (probe '{self.question}')" if self.probe else self.message

    @property
    def excuse(self) -> str | None:
        """Says why it is not held against the candidate, if it is not."""
        if self.waived:
            return "waived"
        if self.inherited:
            return "inherited"
        return "known quirk" if self.quirk else None

    @property
    def counts(self) -> bool:
        return self.severity == "fault" and not self.excuse


def question(probe: str, streamed: bool) -> str:
    """Names a probe together with the way in which it was asked."""
    return f"{probe}, streamed" if streamed else probe


class Evidence(BaseModel):
    """The request and the raw reply behind a finding."""

    path: str = "/v1/chat/completions"
    request: dict[str, Any]
    status: int
    response: str
    version: str | None = None  # the engine's
    recipe: str | None = None
    port: int | None = None  # where that recipe was reached


class Measurement(BaseModel):
    """With a `ratio`, `interval` and `limit` are ratios too. Otherwise they are in `unit`."""

    name: str
    unit: str
    better: Literal["higher", "lower"]
    baseline: float | None = None
    candidate: float | None = None
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    limit: float | None = None
    boot_noise: float | None = None  # what the interval allows for
    absolute_limit: float | None = Field(
        None, description="In `unit`, beside a ratio's.", exclude_if=lambda limit: limit is None
    )
    status: Status | None = Field(
        None, description="Against its limits.", exclude_if=lambda status: status is None
    )


class ModelChanges(BaseModel):
    """Names what a candidate's recipe, files and log show that it may change about the model."""

    numerical: list[str] = []  # such as its weights or its KV cache's type
    behavioural: list[str] = []  # such as its template or its default sampling


class Usage(BaseModel):
    replies: int = 0
    truncated: int = 0
    tokens: int = 0
    seconds: float = 0

    def add(self, tokens: int, seconds: float, truncated: bool) -> None:
        self.replies += 1
        self.truncated += truncated
        self.tokens += tokens
        self.seconds += seconds

    def since(self, earlier: "Usage") -> "Usage":
        return Usage(**{name: value - vars(earlier)[name] for name, value in vars(self).items()})


class Sample(BaseModel):
    """One round of a gate's measuring. Samples are stored, and are all that a judge sees."""

    # The fields that a judge matches between samples. Masking a secret must leave them alone.
    identifiers: ClassVar[frozenset[str]] = frozenset({"probe"})

    findings: list[Finding] = []
    usage: Usage = Field(default_factory=Usage)
    confirming: bool = False  # an extra try at one item, which would skew a sum over all
    run: str | None = Field(None, exclude_if=lambda run: run is None)  # that took it, once pooled

    @property
    def questions(self) -> list[str]:
        """Names the items that it is a try at. A gate without items gives one empty name."""
        return [""]

    @property
    def asked_items(self) -> list[str]:
        """Names those too that were asked, but whose replies measured nothing."""
        return self.questions

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if self.is_fault(finding)]

    def is_fault(self, finding: Finding) -> bool:
        return finding.severity == "fault" and finding.code in PROTOCOL_FAULTS

    @property
    def broke(self) -> bool:
        return any(finding.fatal for finding in self.findings)

    @property
    def survived(self) -> bool:
        """Tells whether the engine surely went on running."""
        return not self.broke

    @property
    def spoiled(self) -> bool:
        """Tells whether something other than the model disturbed it."""
        return any(finding.code == "disturbed" for finding in self.findings)

    @property
    def is_worth_pooling(self) -> bool:
        """Tells whether it shows anything of the model that a later attempt should answer for."""
        return bool(self.faults) or not self.spoiled

    @property
    def had_server_error(self) -> bool:
        return any(fault.code == "server_error" for fault in self.faults)


class Judgement(BaseModel):
    status: Status
    summary: str
    measurements: list[Measurement] = []
    findings: list[Finding] = []


class GateResult(Judgement):
    gate: str
    advisory: bool = False
    replies: int = 0
    truncated: int = 0  # replies that the token budget ended
    more_findings: int = Field(
        0, description="That only its samples hold.", exclude_if=lambda more: not more
    )

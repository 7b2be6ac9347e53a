"""What a lane's live traffic shows, as it is stored and as the API gives it."""

import math
from collections import Counter
from datetime import datetime
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field

from gates.common.units import duration

STEPS = 16  # of a histogram, for each doubling
DEPTHS = {"0-8k": 8192, "8k-32k": 32768, "32k-128k": 131072, "128k+": math.inf}

# The worst comes first.
IncidentKind = Literal[
    "down", "hung", "failing", "faulty", "slow", "cache_misses", "low_acceptance", "changed"
]
_HEADLINES = {
    "down": "is DOWN",
    "hung": "is HUNG",
    "failing": "is FAILING",
    "faulty": "sends FAULTY replies",
    "slow": "is SLOW",
    "cache_misses": "has LOST its cache hits",
    "low_acceptance": "has LOST its speculation",
    "changed": "was CHANGED by someone else",
}


class LiveReply(BaseModel):
    """The figures of one reply that the router has checked."""

    client: str
    session: str | None = None  # a hash of how its conversation began; None for a first turn
    load: int = 1  # the most requests that the engine had meanwhile
    depth: int  # tokens of its prompt
    repeated: int = 0  # those at its start that the request before it had too
    cached: int | None = None
    tokens: int
    seconds: float = 0
    first_token: float | None = None
    decode: float | None = None
    unstalled: float | None = None  # the same, without the stalls in which other prompts were read
    faults: list[str] = []
    flagged: str | None = None


class Histogram(BaseModel):
    counts: Counter[int] = Field(default_factory=Counter)

    def add(self, value: float) -> None:
        self.counts[round(STEPS * math.log2(max(value, 1e-6)))] += 1

    @property
    def size(self) -> int:
        return self.counts.total()

    @property
    def median(self) -> float | None:
        return self.at_rank(self.size // 2)

    def at_rank(self, rank: int) -> float | None:
        """Returns the value that has so many below it."""
        for step, count in sorted(self.counts.items()):
            if (rank := rank - count) < 0:
                return math.exp2(step / STEPS)
        return None


class Summary(BaseModel):
    requests: int
    errors: int = Field(description="With a 5xx, or with an error inside the reply.")
    checked: int
    faulty: int = Field(description="Checked replies with a protocol fault, a hazard or a loop.")
    first_token: float | None = Field(description="The median, in seconds.")
    decode: dict[str, float] = Field(description="Median tokens a second, by the prompt's depth.")
    cache_hits: float | None = Field(description="The share of the prompts' tokens.")
    acceptance: float | None = Field(description="The share of the drafted tokens.")

    @property
    def error_rate(self) -> float | None:
        return self.errors / self.requests if self.requests else None

    @property
    def fault_rate(self) -> float | None:
        return self.faulty / self.checked if self.checked else None


class Figures(BaseModel):
    """Counts that can be added up over any stretch of time."""

    requests: int = 0
    errors: int = 0
    checked: int = 0
    faulty: int = 0
    cache_queries: float = 0
    cache_hits: float = 0
    drafts: float = 0  # steps of speculation
    drafted: float = 0
    accepted: float = 0
    first_token: Histogram = Field(default_factory=Histogram)
    decode: dict[str, Histogram] = {}

    def add_reply(self, reply: LiveReply) -> None:
        is_broken = "server_error" in reply.faults
        self.checked += 1
        self.errors += is_broken
        self.faulty += bool(reply.faults) and not is_broken
        if reply.cached is not None:
            self.cache_queries += reply.depth
            self.cache_hits += reply.cached
        if reply.first_token:
            self.first_token.add(reply.first_token)
        if reply.decode:
            depth = next(name for name, most in DEPTHS.items() if reply.depth < most)
            self.decode.setdefault(depth, Histogram()).add(reply.decode)

    def add(self, other: Self) -> Self:
        for name, amount in vars(other).items():
            if isinstance(amount, int | float):
                setattr(self, name, getattr(self, name) + amount)
        self.first_token.counts.update(other.first_token.counts)
        for depth, rates in other.decode.items():
            self.decode.setdefault(depth, Histogram()).counts.update(rates.counts)
        return self

    @property
    def summary(self) -> Summary:
        return Summary(
            **self.model_dump(include={"requests", "errors", "checked", "faulty"}),
            first_token=self.first_token.median,
            decode={each: self.decode[each].median or 0 for each in DEPTHS if each in self.decode},
            cache_hits=self.cache_hits / self.cache_queries if self.cache_queries else None,
            acceptance=self.accepted / self.drafted if self.drafted else None,
        )


class Period(BaseModel):
    """A few minutes of one baseline's traffic."""

    start: datetime
    lane: Figures = Field(default_factory=Figures)
    clients: dict[str, Figures] = {}


class Health(BaseModel):
    recent: Summary = Field(description="Of about the last 15 minutes.")
    usual: Summary = Field(description="Of this baseline, outside incidents.")
    previous: Summary = Field(description="The same, of the baseline before it.")


class HealthHistory(BaseModel):
    periods: list[tuple[datetime, Summary]]
    clients: dict[str, Summary]


class Symptom(NamedTuple):
    kind: IncidentKind
    text: str
    evidence: tuple[str, ...] = ()
    slow_replies: int = 0  # a running count, by which new ones can be told from old


class Incident(BaseModel):
    id: str
    lane: str
    kind: IncidentKind
    summary: str
    baseline: str
    started_at: datetime
    ended_at: datetime | None = None
    evidence: list[str] = []
    run: str | None = Field(None, description="The check or the rollback that it led to.")

    @property
    def sentence(self) -> str:
        """Says the bad news first."""
        if not self.ended_at:
            fix = " `gatekeeper recover` restarts it." if self.kind == "hung" else ""
            return f"{self.lane} {_HEADLINES[self.kind]}. {self.summary}{fix}"
        lasted = duration(round((self.ended_at - self.started_at).total_seconds()))
        return f"{self.lane}: the incident is over, after {lasted}. It was: {self.summary}"


class LiveFinding(BaseModel):
    code: str
    message: str
    excerpt: str | None = None


class Flagged(BaseModel):
    """A live reply that had a fault."""

    id: str
    at: datetime
    client: str
    path: str
    turn: int
    findings: list[LiveFinding]
    captured: bool = Field(False, description="Its request and its reply are kept.")
    pinned: bool = False


class FlaggedExchange(Flagged):
    request: dict[str, Any] | None = None
    reply: dict[str, Any] | None = Field(None, description="Whole, as a chat completion.")
    raw_reply: str | None = Field(None, description="As it was sent, unless it held a secret.")

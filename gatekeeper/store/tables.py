"""The database's tables. A change here needs a revision in migrations/."""

from sqlalchemy import JSON, Column, Float, Index, Integer, MetaData, String, Table

metadata = MetaData()

# An index for each way of asking, so that no list slows down as the runs pile up.
_SEARCHES = (
    "lane",
    "kind",
    "verdict",
    "lane kind",
    "lane verdict",
    "kind verdict",
    "lane kind verdict",
    "parent",
    "idempotency_key",
    "candidate lane kind",
    "schedule lane",
    "schedule lane verdict",
    "baseline lane kind verdict outcome",
)

# `document` is the run as the API shows it; the other columns exist to be searched.
runs = Table(
    "runs",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("id", String, nullable=False, unique=True),
    Column("lane", String, nullable=False),
    Column("kind", String, nullable=False),
    Column("phase", String, nullable=False),
    Column("verdict", String),
    Column("outcome", String),
    Column("parent", String),
    Column("schedule", String),
    Column("baseline", String),
    Column("candidate", String),
    Column("idempotency_key", String),
    Column("document", JSON, nullable=False),
    *(Index(f"runs_by_{key.replace(' ', '_')}", *key.split(), "number") for key in _SEARCHES),
)

events = Table(
    "events",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run", String, nullable=False, index=True),
    Column("document", JSON, nullable=False),
)

policies = Table(
    "policies",
    metadata,
    Column("sha256", String, primary_key=True),
    Column("document", JSON, nullable=False),
)

# Both sides' samples, from which a gate's result can be judged again.
samples = Table(
    "samples",
    metadata,
    Column("run", String, primary_key=True),
    Column("gate", String, primary_key=True),
    Column("document", JSON, nullable=False),
)

# Bulky, and kept apart so that it can be pruned while verdicts stay.
evidence = Table(
    "evidence",
    metadata,
    Column("id", String, primary_key=True),
    Column("run", String, nullable=False, index=True),
    Column("at", Float, nullable=False, index=True),
    Column("document", JSON, nullable=False),
)

# What can be measured again if it is lost, such as the baseline's samples.
memos = Table(
    "memos",
    metadata,
    Column("key", String, primary_key=True),
    Column("document", JSON, nullable=False),
)

# Running totals, so that a scrape costs the same however many runs there are.
tallies = Table(
    "tallies",
    metadata,
    Column("lane", String, primary_key=True),
    Column("kind", String, primary_key=True),
    Column("verdict", String, primary_key=True),
    Column("outcome", String, primary_key=True),
    Column("runs", Integer, nullable=False),
    Column("offline_seconds", Float, nullable=False),
)

# A lane's live health, a few minutes to a row. It holds nothing that clients wrote or were told.
periods = Table(
    "periods",
    metadata,
    Column("lane", String, primary_key=True),
    Column("at", Float, primary_key=True),
    Column("document", JSON, nullable=False),
)

incidents = Table(
    "incidents",
    metadata,
    Column("id", String, primary_key=True),
    Column("lane", String, nullable=False),
    Column("at", Float, nullable=False),
    Column("document", JSON, nullable=False),
    Index("incidents_by_lane", "lane", "at"),
)

actions = Table(
    "actions",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("document", JSON, nullable=False),
)

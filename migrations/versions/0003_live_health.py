"""Adds the tables of live health and of incidents."""

from alembic import op
from sqlalchemy import JSON, Column, Float, String

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "periods",
        Column("lane", String, primary_key=True),
        Column("at", Float, primary_key=True),
        Column("document", JSON, nullable=False),
    )
    op.create_table(
        "incidents",
        Column("id", String, primary_key=True),
        Column("lane", String, nullable=False),
        Column("at", Float, nullable=False),
        Column("document", JSON, nullable=False),
    )
    op.create_index("incidents_by_lane", "incidents", ["lane", "at"])

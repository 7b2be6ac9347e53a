"""Masks the secrets that 0.1.0 left in runs, and in all that belongs to them."""

from collections.abc import Callable
from typing import Any

from alembic import op
from sqlalchemy import JSON, String, column, select, table, update

from gatekeeper.recipes.recipe import Recipe
from gatekeeper.recipes.redaction import Redactor

revision = "0002"
down_revision = "0001"

# Samples are matched by these, so a key that is a common word must not garble them.
IDENTIFIERS = frozenset({"scenario", "probe", "shape", "case", "too_long"})


def upgrade() -> None:
    every = Redactor()
    for run in op.get_bind().scalars(select(column("id", String)).select_from(table("runs"))).all():
        _mask_run(run, every)
    for name, key in (("memos", "key"), ("actions", "number")):
        _rewrite(name, key, lambda document: every.data(document, IDENTIFIERS))


def _mask_run(run: str, every: Redactor) -> None:
    redactor = Redactor()

    def mask_recipes(document: Any) -> Any:
        masked = dict(document)
        for side in ("baseline", "candidate"):
            if stored := (document.get(side) or {}).get("recipe"):
                every.learn(recipe := Recipe.model_validate(stored))
                if (hidden := redactor.recipe(recipe)) != recipe:
                    masked[side] = document[side] | {"recipe": hidden.model_dump(mode="json")}
        return _mask_settings(redactor, masked, "engine_changes")

    _rewrite("runs", "id", mask_recipes, id=run)
    _rewrite("events", "id", redactor.data, run=run)
    _rewrite("samples", "gate", lambda document: redactor.data(document, IDENTIFIERS), run=run)
    _rewrite("evidence", "id", lambda each: _mask_settings(redactor, each, "recipe"), run=run)


def _mask_settings(redactor: Redactor, document: Any, key: str) -> Any:
    """Masks a document, whose `key` quotes an engine's settings."""
    masked = redactor.data(document)
    return masked | {key: redactor.settings(masked[key])} if key in masked else masked


def _rewrite(name: str, key: str, mask: Callable[[Any], Any], **where: str) -> None:
    rows = table(name, column("document", JSON), *map(column, {key, *where}))
    found = op.get_bind().execute(select(rows.c[key], rows.c.document).filter_by(**where))
    for value, document in found.all():
        if (masked := mask(document)) != document:
            row = update(rows).filter_by(**where | {key: value})
            op.get_bind().execute(row.values(document=masked))

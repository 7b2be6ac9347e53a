"""Deletes the unmasked recipes of runs that can no longer be approved, overridden or retried."""

import time
from collections.abc import Collection
from contextlib import suppress

from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.run.request import RequestFiles
from gatekeeper.store.database import StoreUnavailable

KEEP_SECONDS = 30 * 86400


async def prune_recipes(lane: Lane, files: RequestFiles, needed: Collection[str | None]) -> None:
    """A run against the previous baseline keeps its recipe, since a rollback revives it."""
    state = lane.journal.state
    baselines = {each.recipe.sha256 for each in (*state.history[-1:], lane.journal.baseline)}
    with suppress(OSError, StoreUnavailable):
        for path in files.recipes():
            if path.stem in needed:
                continue
            is_void = any(
                run.voided or not run.baseline or run.baseline.sha256 not in baselines
                for run in await lane.store.find_runs(path.stem)
            )
            if is_void or time.time() - path.stat().st_mtime > KEEP_SECONDS:
                path.unlink(missing_ok=True)

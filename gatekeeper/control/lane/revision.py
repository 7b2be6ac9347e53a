"""Notices a baseline that has come back with other weights, since its branch on the hub moved."""

from contextlib import suppress
from pathlib import Path

from gatekeeper.control.lane.lane import Lane
from gatekeeper.host.weights import is_same_model, list_folder


def cached_revision(lane: Lane) -> str | None:
    """Reads the revision that the baseline's branch means in its cache, if that is in sight."""
    if home := _home(lane):
        branch = "".join(lane.journal.baseline.recipe.args.get("--revision") or ["main"])
        with suppress(OSError, ValueError):
            return (home / "refs" / branch).read_text()
    return None


def other_weights(lane: Lane, before: str | None) -> str | None:
    """Says so if its start has fetched a revision with other files than `before`."""
    home, now = _home(lane), cached_revision(lane)
    if not (home and before and now) or now == before:
        return None
    with suppress(OSError):
        old, new = (list_folder(home / "snapshots" / each) for each in (before, now))
        if is_same_model(old.model_copy(update={"revision": before}), new):
            return None
    return (
        f"The baseline came back with other weights, since the hub has moved on to {now[:12]}. "
        f"Start it with --revision {before} to go back, or run `gatekeeper recover` to accept them."
    )


def _home(lane: Lane) -> Path | None:
    recipe = lane.journal.baseline.recipe
    files, model = lane.files_of(recipe), recipe.args.model
    cache = files.hub_cache() if files else None
    return cache / f"models--{model.replace('/', '--')}" if cache and model else None

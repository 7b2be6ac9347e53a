"""Fetches and pins all that a candidate needs, and rejects one that cannot work. No outage."""

import asyncio
import os
from collections.abc import Collection
from dataclasses import dataclass, field

from gatekeeper.control.candidates import intake
from gatekeeper.control.candidates.feasibility import hopeless_arguments, reject
from gatekeeper.control.candidates.fingerprints import take_fingerprint
from gatekeeper.control.candidates.models import Download, pin_models
from gatekeeper.control.candidates.rehearsal import require_rehearsal
from gatekeeper.control.candidates.sources import (
    loads_from_cache,
    require_own_weights,
    require_trusted_code,
)
from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.recipe import Recipe
from gates.common.errors import InputError
from gates.policy import Policy


@dataclass
class Pinned:
    engine: EngineRecord
    compared: Recipe  # with the baseline's. It lacks a pin that only names the cached revision
    downloads: list[Download] = field(default_factory=list)
    rehearsed: Collection[str] = ()  # the shapes of request that its rehearsal honoured
    unwatched: str | None = None  # why some of its files have no fingerprint

    async def fetch(self, reporter: Reporter, with_weights: bool) -> None:
        for download in self.downloads:
            await download.fetch(reporter, with_weights)


async def prepare_candidate(
    lane: Lane,
    reporter: Reporter,
    candidate: Candidate,
    policy: Policy,
    names: list[str],
    context: int | None,
    may_be_the_same: bool,
    refresh: bool,
) -> Pinned:
    """Pins, rehearses and fetches a candidate. The weights come last, since they take longest."""
    pinned = await pin_candidate(
        lane, reporter, candidate, names, context, may_be_the_same, refresh
    )
    await pinned.fetch(reporter, with_weights=False)
    pinned.unwatched = await take_fingerprint(lane, pinned.engine)
    found = await require_rehearsal(lane, reporter, candidate, pinned.engine.recipe, policy)
    pinned.rehearsed = found.shapes
    await pinned.fetch(reporter, with_weights=True)
    return pinned


async def pin_candidate(
    lane: Lane,
    reporter: Reporter,
    candidate: Candidate,
    names: list[str],
    context: int | None = None,
    may_be_the_same: bool = False,
    refresh: bool = False,
) -> Pinned:
    """Pulls its image and pins it and its models, or rejects one that cannot work.

    With `refresh`, a tag or a branch is looked up again even if the candidate does not name it.
    """
    baseline, gpus = lane.journal.baseline.recipe, await asyncio.to_thread(lane.read_gpus)
    overlay, draft = intake.draft(lane, candidate)
    require_mounts(lane, draft)
    if draft.image and not draft.pinned:
        reporter.note(f"Fetching the image {draft.image}.")
    latest = refresh or bool(candidate.image)
    recipe = overlay.finish(await lane.runtime.prepare(draft, latest), names)
    reporter.identify(candidate.name, recipe)
    for note in overlay.notes:
        reporter.plan(note)
    if recipe.sha256 == baseline.sha256 and not refresh:
        if candidate.changes_anything and not may_be_the_same:
            fix = f"`gatekeeper recipe --lane {lane.name}` shows that."
            raise InputError(
                f"The candidate comes to the baseline's own recipe, so it changes nothing. {fix}"
            )
        reporter.plan("It is the baseline's own recipe, tried against itself.")
    reject(hopeless_arguments(recipe, baseline, gpus, context))
    require_trusted_code(lane, candidate, recipe)
    require_own_weights(lane, recipe)
    if loads_from_cache(lane, recipe):
        refresh = False  # the cache has the revision that serves
    pinned = Pinned(EngineRecord(name=candidate.name, recipe=recipe), recipe)
    if not lane.runtime.capabilities.local:
        reporter.plan(
            "The engine runs elsewhere, so no GPU is read and no weights are fetched or pinned; "
            "any that its volumes lack will download while the lane is offline."
        )
        return pinned
    if recipe.profile.pins_weights and recipe.args.model:
        exact, pinned.downloads, is_cached = await pin_models(lane, reporter, recipe, refresh)
        pinned.engine.recipe, pinned.compared = exact, recipe if is_cached else exact
        reporter.identify(candidate.name, exact)
    return pinned


def remember_names(lane: Lane, names: list[str]) -> None:
    lane.store.remember(_names_key(lane), {"names": names})


async def recall_names(lane: Lane) -> list[str]:
    """Returns the names that a canary last found the baseline to have. Its flags may hide them."""
    stored = await lane.store.recall(_names_key(lane))
    return stored["names"] if stored else lane.journal.baseline.recipe.args.served_names


def _names_key(lane: Lane) -> str:
    return f"names {lane.name} {lane.journal.baseline.recipe.sha256}"


def require_mounts(lane: Lane, recipe: Recipe) -> None:
    """Refuses a missing one, in whose place Docker would make an empty folder."""
    files = lane.files_of(recipe)
    if files and (missing := [path for path in files.bind_sources if not os.path.exists(path)]):
        fix = "Create it, or correct the mount."
        raise InputError(f"The candidate mounts {missing[0]}, which does not exist. {fix}")

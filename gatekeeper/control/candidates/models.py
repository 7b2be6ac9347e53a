"""Pins a candidate's model and its draft model to a revision, and downloads them."""

import asyncio
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gatekeeper.control.candidates.feasibility import hopeless_weights, reject
from gatekeeper.control.candidates.model_cache import Contents, ModelCache
from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.host import weights
from gatekeeper.host.hub import Listing, Request, weights_among
from gatekeeper.host.page_cache import preload
from gatekeeper.recipes.engine_args import EngineArgs
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import Runtime
from gates.common.errors import InputError

HUB_SECONDS = 20  # for a look that a run can do without
_DRAFT = "--speculative-config"
_COMMIT = re.compile("[0-9a-f]{40}")
_YES = ("1", "true", "yes", "on")


@dataclass
class Download:
    cache: ModelCache
    request: Request
    missing: dict[str, int]

    async def fetch(self, reporter: Reporter, with_weights: bool) -> None:
        """Fetches what is still missing. A rehearsal needs all but the weights."""
        large = [] if with_weights else weights_among(list(self.missing))
        if wanted := [name for name in self.missing if name not in large]:
            size = sum(self.missing.pop(name) for name in wanted)
            request = self.request.model_copy(update={"download": wanted})
            await self.cache.download(request, size, reporter.note)


async def pin_models(
    lane: Lane, reporter: Reporter, recipe: Recipe, refresh: bool
) -> tuple[Recipe, list[Download], bool]:
    """Returns the pinned recipe, what has to be downloaded, and whether the cache has its model."""
    args, model, downloads = recipe.args, recipe.args.model or "", list[Download]()
    serving, cached = lane.journal.baseline.recipe.args, set[str]()

    async def look_up(name: str, revision: list[str] | None, is_served: bool) -> Listing:
        cache = ModelCache(lane, recipe)
        if not _is_from_hub(lane, recipe, name):
            return _list_local(lane, recipe, name)
        request = cache.request(name, "".join(revision or []) or None)
        contents = await cache.look(request)
        if contents.is_folder:
            return Listing()
        listing = await _list_repository(request, contents, keep=is_served and not refresh)
        reporter.plan(f"{name} is pinned to revision {listing.revision[:12]}.")
        if contents.cached and weights.is_same_model(contents.cached, listing):
            cached.add(name)
        if not contents.mounted:
            reporter.plan(
                "No folder is mounted as its model cache, so it will download while offline."
            )
        elif listing is not contents.cached:
            downloads.append(await _plan_download(cache, request, listing))
        return listing

    reject(missing_folder(lane, recipe))
    listing = await look_up(model, args.get("--revision"), model == serving.model)
    if args.get("--trust-remote-code") is not None:
        code = ", ".join(name for name in listing.files if name.endswith(".py"))
        reporter.plan(f"It may run the model's own code{f': {code}' if code else ''}.")
    reject(hopeless_weights(recipe, listing, await asyncio.to_thread(lane.read_gpus)))
    if listing.revision:
        # A tokenizer from another repository would be looked for at this revision too.
        if args.get("--tokenizer") not in (None, [model]) and not args.get("--tokenizer-revision"):
            args.set("--tokenizer-revision", ["main"])
        args.set("--revision", [listing.revision])
    if draft := _draft_model(args):
        is_served = draft == _draft_model(serving)
        listing = await look_up(draft, args.get(f"{_DRAFT}.revision"), is_served)
        if listing.revision:
            args.set(f"{_DRAFT}.revision", [f'"{listing.revision}"'])
    return recipe.with_args(args), downloads, model in cached


async def require_restorable_weights(lane: Lane, recipe: Recipe) -> None:
    """Ends a run whose baseline would load other weights from the hub when it starts again."""
    args, cache = recipe.args, ModelCache(lane, recipe)
    if not args.profile.pins_weights or recipe.env.get("HF_HUB_OFFLINE", "").lower() in _YES:
        return
    for name, flag in _hub_models(lane, recipe):
        revision = "".join(args.get(flag) or [])
        if _COMMIT.fullmatch(revision):
            continue
        request = cache.request(name, revision or None)
        if not (cached := (await cache.look(request)).cached):
            continue
        with suppress(TimeoutError):
            latest = await asyncio.wait_for(weights.ask_hub(request), HUB_SECONDS)
            if latest.revision and not weights.is_same_model(cached, latest):
                raise Stop(
                    "error",
                    f"{name} has changed on the hub, so the baseline would come back with other "
                    f"weights than it serves. Start it with {flag} {cached.revision} first.",
                )


async def fetch_to(remote: Runtime, lane: Lane, reporter: Reporter, recipe: Recipe) -> Recipe:
    """Gives another machine's cache the revisions that this one has, and pins them."""
    args, here, there = recipe.args, ModelCache(lane, recipe), ModelCache(lane, recipe, remote)
    for name, flag in _hub_models(lane, recipe):
        revision = "".join(args.get(flag) or []) or None
        if not (listing := (await here.look(here.request(name, revision))).cached):
            continue
        args.set(flag, [f'"{listing.revision}"' if "." in flag else listing.revision])
        request = there.request(name, listing.revision)
        if (await there.look(request)).mounted:
            await (await _plan_download(there, request, listing)).fetch(reporter, with_weights=True)
    return recipe.with_args(args)


async def preload_weights(lane: Lane, recipe: Recipe) -> None:
    """Reads its weights into the page cache, where they are in sight and there is room."""
    files, model = lane.files_of(recipe), recipe.args.model
    if not (files and model):
        return
    folder = files.on_host(model)
    if recipe.profile.pins_weights and _is_from_hub(lane, recipe, model):
        revision = "".join(recipe.args.get("--revision") or []) or None
        request = ModelCache(lane, recipe).request(model, revision)
        folder = await asyncio.to_thread(weights.cached_folder, request)
    with suppress(OSError):
        if folder and folder.is_dir():
            await preload(
                [folder / name for name in weights_among([each.name for each in folder.iterdir()])]
            )
        elif folder:
            await preload([folder])


def _hub_models(lane: Lane, recipe: Recipe) -> list[tuple[str, str]]:
    """Lists its model and its draft model, if from the hub, each with its revision's flag."""
    args = recipe.args
    named = [(args.model, "--revision"), (_draft_model(args), f"{_DRAFT}.revision")]
    return [
        (n, flag)
        for n, flag in named
        if n and args.profile.pins_weights and _is_from_hub(lane, recipe, n)
    ]


def _draft_model(args: EngineArgs) -> str | None:
    name = "".join(args.get(f"{_DRAFT}.model") or [])
    return name if "/" in name and "$" not in name else None  # it may also be a method's name


def _is_from_hub(lane: Lane, recipe: Recipe, name: str) -> bool:
    files = lane.files_of(recipe)
    folder = files.on_host(name) if files else None
    if not (lane.config.fetch_weights and lane.runtime.capabilities.local):
        return False
    is_local = name.startswith(("/", ".", "~")) or (folder and os.path.exists(folder))
    return not is_local and name.count("/") <= 1 and ":" not in name


def missing_folder(lane: Lane, recipe: Recipe) -> str | None:
    """Says so if vLLM's model or draft model is given as a path, and is not there."""
    args = recipe.args
    if not args.profile.pins_weights:
        return None
    for name in filter(None, [args.model, _draft_model(args)]):
        folder = _folder_in_sight(lane, recipe, name)
        if folder and name.startswith(("/", ".", "~")) and not os.path.exists(folder):
            return f"{folder} does not exist"
    return None


def _folder_in_sight(lane: Lane, recipe: Recipe, name: str) -> Path | None:
    files = lane.files_of(recipe)
    folder = files.on_host(name) if files else None
    return folder if folder and os.access(folder.parent, os.R_OK) else None


def _list_local(lane: Lane, recipe: Recipe, name: str) -> Listing:
    folder = _folder_in_sight(lane, recipe, name)
    return weights.list_folder(folder) if folder and os.path.exists(folder) else Listing()


async def _list_repository(request: Request, contents: Contents, keep: bool) -> Listing:
    """With `keep` the cached revision stays, so that a toggle is compared alone."""
    cached = contents.cached if contents.cached and weights.weight_bytes(contents.cached) else None
    if cached and keep:
        return cached
    listing = await weights.ask_hub(request)
    if not (listing.failure or listing.hopeless):
        return listing
    if cached:
        return cached
    reject(listing.hopeless)
    fix = "To leave weights to the engine, set `fetch_weights: false`"
    raise InputError(f"{request.repository} cannot be looked up ({listing.failure}). {fix}.")


async def _plan_download(cache: ModelCache, request: Request, listing: Listing) -> Download:
    pinned = request.model_copy(update={"revision": listing.revision})
    here = (await cache.look(pinned)).cached or Listing()
    return Download(cache, pinned, {n: s for n, s in listing.files.items() if n not in here.files})

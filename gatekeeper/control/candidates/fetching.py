"""Fetches and pins all that a candidate needs, and rejects one that cannot work. No outage."""

import asyncio
import os

from gatekeeper.control.candidates import intake
from gatekeeper.control.candidates.feasibility import hopeless_arguments, hopeless_weights
from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.journal_format import Served
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.narrator import Narrator
from gatekeeper.host import weights
from gatekeeper.host.files import EngineFiles
from gatekeeper.host.hub import Listing, Request
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.recipe import Recipe
from gates.common.errors import InputError


async def prepare_candidate(
    lane: Lane,
    record: Narrator,
    candidate: Candidate,
    names: list[str],
    context: int | None = None,
    refresh: bool = False,
) -> Served:
    """Fetches and pins a candidate, or rejects one that cannot work.

    With `refresh`, a tag or a branch is looked up again even if it is here.
    """
    baseline, gpus = lane.journal.baseline.recipe, await asyncio.to_thread(lane.read_gpus)
    overlay, draft = intake.draft(lane, candidate)
    files = lane.files_of(draft)
    if files and (missing := [path for path in files.bind_sources if not os.path.exists(path)]):
        raise InputError(f"The candidate mounts {missing[0]}, which does not exist.")
    if draft.image and not draft.pinned:
        record.note(f"Fetching the image {draft.image}.")
    recipe = overlay.finish(await lane.runtime.prepare(draft, refresh), names)
    record.identify(candidate.name, recipe)
    for note in overlay.notes:
        record.plan(note)
    if recipe.sha256 == baseline.sha256 and not refresh:
        if candidate.changes_anything:
            raise InputError(
                "The candidate comes to the baseline's own recipe, so it changes nothing."
            )
        record.plan("It is the baseline's own recipe, tried against itself.")
    _reject(hopeless_arguments(recipe, baseline, gpus, context))
    if not lane.runtime.capabilities.local:
        record.plan(
            "The engine runs elsewhere, so no GPU is read and no weights are fetched or pinned; "
            "any that its volumes lack will download while the lane is offline."
        )
        return Served(name=candidate.name, recipe=recipe)
    if not (files := lane.files_of(recipe)):
        record.plan("The engine's files cannot be seen from here, so none was fetched or pinned.")
        return Served(name=candidate.name, recipe=recipe)
    if recipe.args.is_vllm and recipe.args.model:
        recipe = await _fetch_weights(lane, record, recipe, files, refresh)
        record.identify(candidate.name, recipe)
    return Served(
        name=candidate.name, recipe=recipe, files=await asyncio.to_thread(files.fingerprint)
    )


async def changed_file(lane: Lane, tested: Served) -> str | None:
    """Names a file that has changed since the test, so that only what was tested is promoted."""
    now = await asyncio.to_thread(EngineFiles(tested.recipe, lane.home).fingerprint)
    changed = [path for path, mark in tested.files.items() if now.get(path) != mark]
    if changed:
        return f"{changed[0]} has changed since it was tested. Submit the candidate again."
    return None


async def _fetch_weights(
    lane: Lane, record: Narrator, recipe: Recipe, files: EngineFiles, refresh: bool
) -> Recipe:
    args, model = recipe.args, recipe.args.model or ""
    folder, request = files.on_host(model), _hub_request(recipe, files)
    from_hub = not (model.startswith(("/", ".", "~")) or (folder and os.path.exists(folder)))
    if from_hub and lane.config.fetch_weights and model.count("/") <= 1 and ":" not in model:
        keep = model == lane.journal.baseline.recipe.args.model and not refresh
        listing, here = await _look_up(request, keep)
    elif not from_hub and folder and os.access(folder.parent, os.R_OK):
        _reject(None if folder.exists() else f"{folder} does not exist")
        listing, here = weights.list_folder(folder), True
    else:
        listing, here = Listing(), True
    if args.get("--trust-remote-code") is not None:
        code = ", ".join(name for name in listing.files if name.endswith(".py"))
        record.plan(f"It may run the model's own code{f': {code}' if code else ''}.")
    _reject(hopeless_weights(recipe, listing, await asyncio.to_thread(lane.read_gpus)))
    if not here and request.cache:
        await weights.download(request, listing, record.note)
    elif not here:
        record.plan("No folder is mounted as its model cache, so it will download while offline.")
    if listing.revision:
        # A tokenizer from another repository would be looked for at this revision too.
        if args.get("--tokenizer") not in (None, [model]) and not args.get("--tokenizer-revision"):
            args.set("--tokenizer-revision", ["main"])
        args.set("--revision", [listing.revision])
        record.plan(f"{model} is pinned to revision {listing.revision[:12]}.")
    return recipe.with_args(args)


async def _look_up(request: Request, keep: bool) -> tuple[Listing, bool]:
    """Lists a repository's files, and tells whether they are the cached ones.

    With `keep` the cached revision stays, so that a toggle is compared alone.
    """
    cached = await asyncio.to_thread(weights.cached_folder, request)
    if not (cached and keep):
        listing = await weights.ask_hub(request)
        if not (listing.failure or listing.hopeless):
            return listing, False
        if not cached:
            _reject(listing.hopeless)
            fix = "To leave weights to the engine, set `fetch_weights: false`"
            raise InputError(
                f"{request.repository} cannot be looked up ({listing.failure}). {fix}."
            )
    return weights.list_folder(cached).model_copy(update={"revision": cached.name}), True


def _hub_request(recipe: Recipe, files: EngineFiles) -> Request:
    args, env, cache = recipe.args, recipe.env, files.hub_cache()
    token = (
        env.get("HF_TOKEN")
        or env.get("HUGGING_FACE_HUB_TOKEN")
        or "".join(args.get("--hf-token") or [])
    )
    return Request(
        repository=args.model or "",
        revision="".join(args.get("--revision") or []) or None,
        cache=str(cache) if cache else None,
        token=token or None,
        consolidated=(args.get("--load-format") or ["auto"])[0] in ("auto", "mistral"),
        endpoint=env.get("HF_ENDPOINT"),
    )


def _reject(cause: str | None) -> None:
    if cause:
        raise Stop("rejected", f"It cannot work: {cause}.")

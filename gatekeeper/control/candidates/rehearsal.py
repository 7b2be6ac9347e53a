"""Rehearses a candidate while the baseline serves, and refuses flags that would have no effect."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gatekeeper.common.disk import private_folder, write_durably
from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.host.files import EngineFiles
from gatekeeper.host.fingerprint import fingerprint
from gatekeeper.host.gpus import visible_gpus
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.effect import Asked
from gatekeeper.recipes.recipe import Change, Recipe, compare, shown_flags
from gatekeeper.rehearsal.job import job_files, rehearse
from gatekeeper.rehearsal.judging import judge
from gatekeeper.rehearsal.reading import Rehearsal
from gates.common.digests import digest
from gates.common.errors import InputError
from gates.policy import Policy
from gates.results import GateResult


@dataclass(frozen=True)
class Rehearsed:
    result: GateResult
    changes: list[Change] | None = None  # between the flags that vLLM parsed
    log: str = ""
    shapes: Collection[str] = ()  # of request, that it honoured


async def require_rehearsal(
    lane: Lane, reporter: Reporter, candidate: Candidate, recipe: Recipe, policy: Policy
) -> Rehearsed:
    """Ends the run if the candidate fails its rehearsal, and else says in the plan how it went."""
    found = await rehearse_candidate(lane, reporter, candidate, recipe, policy)
    reporter.rehearsed(found.changes, found.result)
    if found.result.status == "failed":
        reporter.keep_log(found.log)
        raise Stop("rejected", f"Its rehearsal failed: {found.result.summary}.")
    if found.result.status == "passed":
        reporter.plan(f"Rehearsed: {found.result.summary}.")
    elif may_be_vllm(lane, recipe):
        reporter.plan(f"Not rehearsed: {found.result.summary}.")
    return found


async def rehearse_candidate(
    lane: Lane, reporter: Reporter, candidate: Candidate, recipe: Recipe, policy: Policy
) -> Rehearsed:
    """Rehearses it and the baseline. Raises if a flag that it changes does not reach vLLM."""
    serving = lane.journal.baseline.recipe
    new = old = Rehearsal(failure=_skip_reason(lane, recipe))
    if not new.failure:
        new = await rehearse_recipe(lane, reporter, recipe, "candidate")
    if new.refusal or new.arguments:
        old = await rehearse_recipe(lane, reporter, serving, "baseline")
    result = judge(new, old, policy, reporter.keep)
    if result.status == "failed" and new.is_recalled:  # it may have been mended out of our sight
        new = await rehearse_recipe(lane, reporter, recipe, "candidate", afresh=True)
        result = judge(new, old, policy, reporter.keep)
    if not new.arguments:
        if result.status != "failed" and (problem := await overridden(lane, candidate, recipe)):
            raise InputError(problem)
        return Rehearsed(result, log=new.log)
    asked = Asked.of(candidate, *map(lane.redactor.recipe, (serving, recipe)))
    if problem := asked.missing_from(new.args.settings, old.args.settings, new.known_flags):
        raise InputError(problem)
    if not old.arguments:
        return Rehearsed(result, log=new.log)
    if recipe.args.model != serving.args.model and new.args.model == old.args.model:
        fix = "Change the model where the script names it."
        raise InputError(
            f"Its entrypoint ignores the model, and serves {new.args.model} again. {fix}"
        )
    changes = compare(*(shown_flags(each.args.settings) for each in (old, new)))
    honoured = {case.name for case in new.cases if case.is_shape and not case.finding}
    return Rehearsed(result, changes, new.log, () if new.is_recalled else honoured)


async def overridden(lane: Lane, candidate: Candidate, recipe: Recipe) -> str | None:
    """Names a flag that its entrypoint would override, as far as reading the script can tell."""
    baseline, scripts = lane.journal.baseline, lane.scripts_of(recipe)
    if recipe.env != baseline.recipe.env or scripts != lane.scripts_of(baseline.recipe):
        return None  # the change may then be the script's own
    asked = Asked.of(candidate, baseline.recipe, recipe)
    if not asked.overridden_by(scripts, None):
        return None
    log = await lane.runtime.logs(baseline.id, start=True) if baseline.id else ""
    return asked.overridden_by(scripts, baseline.recipe.profile.logged_arguments(log))


def may_be_vllm(lane: Lane, recipe: Recipe) -> bool:
    if recipe.args.is_engine:
        return recipe.profile.can_be_rehearsed
    return any("vllm" in each for each in (recipe.image or "", *lane.scripts_of(recipe)))


def _skip_reason(lane: Lane, recipe: Recipe) -> str | None:
    if not lane.config.rehearse:
        return "`rehearse` is off"
    if not lane.runtime.capabilities.local:
        return "the engine runs elsewhere"
    return None if may_be_vllm(lane, recipe) else "it is not vLLM"


async def rehearse_recipe(
    lane: Lane, reporter: Reporter, recipe: Recipe, side: str, afresh: bool = False
) -> Rehearsal:
    """Rehearses a recipe, or recalls its last rehearsal. Its secrets are masked."""
    if cause := _skip_reason(lane, recipe):
        return Rehearsal(failure=cause)
    gpus = visible_gpus(recipe, await asyncio.to_thread(lane.read_gpus))
    settings, folder = lane.config.client_settings, private_folder(lane.folder / "rehearsals")
    files = await asyncio.to_thread(fingerprint, EngineFiles(recipe, lane.home))
    job = [each.decode() for each in job_files(gpus, settings).values()]
    path = folder / f"{digest([recipe.sha256, files, job])}.json"
    _forget_older(folder, lane.config.baseline_max_age)
    with suppress(OSError, ValueError):
        if not afresh:
            return Rehearsal.model_validate_json(path.read_bytes()).model_copy(
                update={"is_recalled": True}
            )
    reporter.note(f"Rehearsing the {side}.")
    lane.redactor.learn(recipe)
    found = await rehearse(lane.runtime, recipe, gpus, settings)
    if found.arguments:
        found.arguments = lane.redactor.recipe(Recipe(command=found.args.argv)).argv[2:]
    found.log = lane.redactor.text(found.log)
    with suppress(OSError):
        if found.version:
            write_durably(path, found.model_dump_json())
    return found


def _forget_older(folder: Path, seconds: float) -> None:
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            if abs(time.time() - path.stat().st_mtime) > seconds:
                path.unlink()

"""Rehearses a candidate with no controller. It stores nothing, and changes no lane."""

from pathlib import Path

from gatekeeper.config.file import Config, choose_lane
from gatekeeper.control.candidates.fetching import Pinned
from gatekeeper.control.candidates.models import pin_models
from gatekeeper.control.candidates.rehearsal import Rehearsed, rehearse_recipe
from gatekeeper.control.candidates.rehearsal_report import (
    RehearsalReporter,
    rehearse_beside_baseline,
)
from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.host.files import EngineFiles
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.effect import Asked
from gatekeeper.recipes.overlay import Overlay
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.records.runs import RehearsalReport
from gatekeeper.rehearsal.judging import judge
from gatekeeper.setup.lanes import ConsoleReporter, Tell, find_baseline, scratch_lane
from gates.common.errors import InputError
from gates.policy import Policy, load_policy

_NAME = "rehearsal"


async def baseline_of(config: Config, name: str | None) -> Recipe:
    with scratch_lane(config, choose_lane(name, list(config.lanes))) as lane:
        await find_baseline(lane)
        return lane.journal.baseline.recipe


async def rehearse_on_lane(
    config: Config, name: str | None, candidate: Candidate, policy: Policy | None, tell: Tell
) -> RehearsalReport:
    """Rehearses it as a canary would, beside the lane's baseline."""
    name = choose_lane(name, list(config.lanes))
    policy = policy or load_policy(config.lanes[name].policy, config.folder)
    with scratch_lane(config, name) as lane:
        await find_baseline(lane)
        note = ConsoleReporter(lane, tell).note
        return await rehearse_beside_baseline(lane, candidate, policy, note)


async def rehearse_alone(
    candidate: Candidate, policy: Policy | None, tell: Tell
) -> RehearsalReport:
    """Rehearses a whole recipe, with no baseline to compare it with."""
    if not (whole := candidate.recipe):
        raise InputError(
            "With no config there is no baseline to change. Give a whole recipe: a `docker run` "
            "or `vllm serve` command, or a Compose file. Or pass -c FILE."
        )
    blank = Recipe(image=candidate.image or whole.image)
    if blank.image:
        runtime, blank.options = {"kind": "docker", "container": _NAME}, {"host": {}, "config": {}}
    else:
        runtime = {"kind": "process", "command": "vllm"}
    lanes = {_NAME: {"runtime": runtime, "engine_url": "http://127.0.0.1:1"}}
    with scratch_lane(Config.model_validate({"lanes": lanes}), _NAME) as lane:
        record = RehearsalReporter(lane, ConsoleReporter(lane, tell).note)
        overlay = Overlay(candidate, blank, privileges=True)
        draft = _without_missing_mounts(overlay.draft(), record)
        written = _with_a_model_cache(await lane.runtime.pin(draft), lane)
        lane.journal.adopt(EngineRecord(name=candidate.name, recipe=blank))
        recipe = overlay.finish(written, [])
        pinned = Pinned(EngineRecord(name=candidate.name, recipe=recipe), recipe)
        record.identify(candidate.name, recipe)
        try:
            if recipe.profile.pins_weights and recipe.args.model:
                recipe, pinned.downloads, _ = await pin_models(lane, record, recipe, refresh=False)
        except Stop as stop:
            return record.report_stop(stop)
        await pinned.fetch(record, with_weights=False)
        found = await rehearse_recipe(lane, record, recipe, "candidate")
        asked = Asked.of(candidate, *map(lane.redactor.recipe, (written, pinned.engine.recipe)))
        if problem := asked.missing_from(found.args.settings, {}, found.known_flags):
            raise InputError(problem)
        result = judge(found, None, policy or load_policy("screen", Path()), record.keep)
        return record.report(Rehearsed(result, log=found.log))


def _without_missing_mounts(recipe: Recipe, reporter: Reporter) -> Recipe:
    """Leaves out the folders that this machine lacks, which Docker would create."""
    mounts = []
    for mount in recipe.mounts:
        if (source := mount.partition(":")[0]).startswith("/") and not Path(source).exists():
            reporter.note(f"{source} does not exist here, so it is not mounted.")
        else:
            mounts.append(mount)
    return recipe.model_copy(update={"mounts": mounts})


def _with_a_model_cache(recipe: Recipe, lane: Lane) -> Recipe:
    """Gives a container that mounts none a place for its model's config and tokenizer."""
    cache = EngineFiles(recipe, lane.home).hub_cache()
    if not recipe.image or (cache and cache.parent.exists()):
        return recipe
    (cache := lane.folder / "hub").mkdir(mode=0o755)
    mounts = [*recipe.mounts, f"{cache}:/gatekeeper-hub"]
    env = recipe.env | {"HF_HUB_CACHE": "/gatekeeper-hub"}
    return recipe.model_copy(update={"mounts": mounts, "env": env})

"""Rehearses a candidate with no controller. It stores nothing, and changes no lane."""

import asyncio
from pathlib import Path

from pydantic import BaseModel

from gatekeeper.config.file import Config, choose_lane
from gatekeeper.control.candidates import intake
from gatekeeper.control.candidates.fetching import Pinned, pin_candidate
from gatekeeper.control.candidates.models import pin_models
from gatekeeper.control.candidates.rehearsal import Rehearsed, rehearse_candidate, rehearse_recipe
from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.host.files import EngineFiles
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.effect import Asked
from gatekeeper.recipes.overlay import Overlay
from gatekeeper.recipes.recipe import Change, Recipe
from gatekeeper.rehearsal.judging import NAME, judge
from gatekeeper.setup.lanes import ConsoleReporter, Tell, find_baseline, scratch_lane
from gates.common.errors import InputError
from gates.policy import Policy, load_policy
from gates.results import Evidence, GateResult

_NAME = "rehearsal"


class Report(BaseModel):
    result: GateResult
    changes: list[Change] = []
    evidence: dict[str, Evidence] = {}
    log: str = ""


class _Teller(ConsoleReporter):
    def __init__(self, lane: Lane, tell: Tell) -> None:
        super().__init__(lane, tell)
        self._evidence: dict[str, Evidence] = {}

    def keep(self, evidence: Evidence) -> str:
        self._evidence[link := str(len(self._evidence) + 1)] = evidence
        return link

    def report(self, found: Rehearsed) -> Report:
        facts = {"changes": found.changes or [], "evidence": self._evidence, "log": found.log}
        report = Report.model_validate({"result": found.result, **facts})
        return Report.model_validate(self._lane.redactor.data(report.model_dump(mode="json")))


async def baseline_of(config: Config, name: str | None) -> Recipe:
    with scratch_lane(config, choose_lane(name, list(config.lanes))) as lane:
        await find_baseline(lane)
        return lane.journal.baseline.recipe


async def rehearse_on_lane(
    config: Config, name: str | None, candidate: Candidate, policy: Policy | None, tell: Tell
) -> Report:
    """Rehearses it as a canary would, beside the lane's baseline."""
    name = choose_lane(name, list(config.lanes))
    policy = policy or load_policy(config.lanes[name].policy, config.folder)
    with scratch_lane(config, name) as lane:
        await find_baseline(lane)
        record, baseline = _Teller(lane, tell), lane.journal.baseline.recipe
        candidate = await asyncio.to_thread(intake.resolve, lane, candidate)
        try:
            pinned = await pin_candidate(lane, record, candidate, baseline.args.served_names)
        except Stop as stop:
            return record.report(_stopped(stop))
        await pinned.fetch(record, with_weights=False)
        recipe = pinned.engine.recipe
        return record.report(await rehearse_candidate(lane, record, candidate, recipe, policy))


async def rehearse_alone(candidate: Candidate, policy: Policy | None, tell: Tell) -> Report:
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
        record, overlay = _Teller(lane, tell), Overlay(candidate, blank, privileges=True)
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
            return record.report(_stopped(stop))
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


def _stopped(stop: Stop) -> Rehearsed:
    return Rehearsed(GateResult(gate=NAME, status="failed", summary=str(stop).rstrip(".")))

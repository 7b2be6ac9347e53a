"""Samples that outlast their run: the baseline's, and those of earlier attempts at a candidate."""

import asyncio
import time
from typing import Any

from gatekeeper.control.candidates.intake import files_of
from gatekeeper.control.lane.journal import Served
from gatekeeper.control.lane.lane import Lane
from gatekeeper.host.files import EngineFiles
from gatekeeper.host.gpus import hardware
from gatekeeper.recipes.recipe import Recipe
from gates.common.digests import digest
from gates.gate import Gate
from gates.packs.gate import PackGate
from gates.results import Sample

MAX_BOOTS = 10
MAX_POOLED = 5000
POOL_SECONDS = 30 * 86400
EARLIER = ", in an earlier attempt"


async def note_conditions(lane: Lane) -> None:
    """Samples compare only while the baseline, its files, the settings and the machine hold."""
    recipe = lane.journal.baseline.recipe
    files = await asyncio.to_thread(EngineFiles(recipe, lane.home).fingerprint)
    machine = recipe.placement.node or hardware(await asyncio.to_thread(lane.read_gpus))
    lane.conditions = digest([recipe.sha256, files, lane.config.client_settings, machine])


async def recall_baseline(
    lane: Lane, gate: Gate[Any], max_age: float | None
) -> list[Sample] | None:
    """Returns the baseline's stored samples, or None unless some are fresh.

    For a timed gate, older ones come along, marked, to tell how much boots differ. A check gives no
    `max_age`, and for any other gate gets the first samples, from before the lane can have decayed.
    """
    visits = await lane.store.recall(_key(lane, _method(lane, gate))) or []
    if not gate.timed:
        visits = visits[:1] if max_age is None else visits[-1:]
    fresh = [max_age is None or time.time() - visit["at"] < max_age for visit in visits]
    samples = [
        gate.sample.model_validate(sample | {"stale": not is_fresh})
        for visit, is_fresh in zip(visits, fresh, strict=True)
        for sample in visit["samples"]
    ]
    return samples if any(fresh) else None


async def remember_baseline(
    lane: Lane, gate: Gate[Any], boot: float, samples: list[Sample]
) -> None:
    key = _key(lane, _method(lane, gate))
    earlier = await lane.store.recall(key) or []
    kept = [each for each in earlier if each["boot"] != boot] if gate.timed else earlier[:1]
    visit = {"at": time.time(), "boot": boot, "samples": lane.redactor.samples(samples)}
    lane.store.remember(key, [*kept, visit][-MAX_BOOTS:])


async def recall_attempts(
    lane: Lane, gate: Gate[Any], candidate: Served, prompt: str | None
) -> list[Sample]:
    """None are pooled if its files cannot be seen, since they may have been mended meanwhile."""
    stored = await lane.store.recall(_pool_key(lane, gate, candidate, prompt))
    if (
        not stored
        or time.time() - stored["at"] > POOL_SECONDS
        or not files_of(lane, candidate.recipe)
    ):
        return []
    samples = [gate.sample.model_validate(sample) for sample in stored["samples"]]
    for finding in (finding for sample in samples for finding in sample.findings):
        finding.message = finding.message.removesuffix(EARLIER) + EARLIER
    return samples


def remember_attempts(
    lane: Lane, gate: Gate[Any], candidate: Served, prompt: str | None, samples: list[Sample]
) -> None:
    """A boot or a broken engine may have been the machine's fault, so those get a fresh chance."""
    errors = any(fault.code == "server_error" for sample in samples for fault in sample.faults)
    sound = [sample for sample in samples if sample.faults or not sample.spoiled][-MAX_POOLED:]
    if sound and gate.compares and gate.gate != "fit" and not errors:
        pool = {"at": time.time(), "samples": lane.redactor.samples(sound)}
        lane.store.remember(_pool_key(lane, gate, candidate, prompt), pool)


async def recall_longest_prompt(lane: Lane, recipe: Recipe) -> int:
    """Returns the tokens of the longest prompt that a recipe is known to have served here."""
    stored = await lane.store.recall(_prompt_key(lane, recipe))
    return int(stored["tokens"]) if stored else 0


def remember_longest_prompt(lane: Lane, recipe: Recipe, tokens: int) -> None:
    """An engine's own record of it is lost at every start."""
    lane.store.remember(_prompt_key(lane, recipe), {"tokens": tokens})


def _prompt_key(lane: Lane, recipe: Recipe) -> str:
    return digest([lane.name, recipe.sha256, "longest prompt"])


def _pool_key(lane: Lane, gate: Gate[Any], candidate: Served, prompt: str | None) -> str:
    method = gate.pooling_method | _sandbox(lane, gate)
    return _key(lane, [method, candidate.recipe.sha256, candidate.files, prompt])


def _method(lane: Lane, gate: Gate[Any]) -> dict[str, Any]:
    return gate.method | _sandbox(lane, gate)


def _sandbox(lane: Lane, gate: Gate[Any]) -> dict[str, Any]:
    sandboxed = isinstance(gate, PackGate) and gate.sandboxed
    return {"sandbox": lane.sandbox.image_id} if sandboxed else {}


def _key(lane: Lane, subject: object) -> str:
    return digest([lane.name, lane.conditions, subject])

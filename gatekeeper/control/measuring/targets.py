"""Presents an engine on a lane to the gates. Every such `Target` is built here."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

from gatekeeper.control.captured.evidence import keep_evidence
from gatekeeper.control.captured.flagged import FlaggedReplies
from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.slot import Slot
from gatekeeper.control.measuring.longest_prompt import (
    recall_longest_prompt,
    remember_longest_prompt,
)
from gatekeeper.control.measuring.setup import GateSetup
from gatekeeper.host.contention import start_meter
from gatekeeper.host.gpus import visible_gpus
from gatekeeper.recipes.formats.export import as_command
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import Instance
from gates.client.endpoint import Endpoint, ServedModel
from gates.gate import CannotMeasure, Gate, MustNotRun
from gates.policy import Policy
from gates.target import Boot, GpuState, Observed, Target

YIELD_STEPS = 10
QUIET_SECONDS = 60  # with no client's request, after which the baseline is asked two things at once


@asynccontextmanager
async def _connected(
    setup: GateSetup,
    instance: Instance,
    boot: Callable[[], Awaitable[Boot]],
    served: ServedModel | None,
    log: str,
) -> AsyncIterator[Target]:
    """Builds what the targets of a baseline and of a candidate have in common."""
    lane = setup.lane
    async with (
        lane.direct(instance.recipe, instance.one_url) as endpoint,
        lane.direct(lane.journal.baseline.recipe) as lanes_own,
    ):
        yield Target(
            endpoint,
            model=served.name if served else "",
            context=served.context if served else None,
            timeout=setup.policy.request_timeout,
            client_settings=lane.config.client_settings,
            keep=setup.record.keep,
            version=await endpoint.version() if served else None,
            recipe=as_command(lane.redactor.recipe(instance.recipe)),
            capacity=capacity_of(instance.recipe, log),
            boot_id=instance.boot,
            occasion=setup.cache.run,
            boot=boot,
            gpus=partial(_read_gpus, setup.slot, instance.recipe),
            contention=partial(start_meter, instance.pid, instance.boot),
            neighbour=lanes_own if setup.cards.are_shared and instance.role == "trial" else None,
            sandbox=setup.sandbox,
            containers=setup.slot.runtime.containers_beside(instance),
            captured_requests=lambda limit: asyncio.to_thread(setup.capture.pin, limit),
            pinned_case=FlaggedReplies(lane.folder).case,
            keep_captured=partial(keep_evidence, lane),
            is_lane_at=lane.config.is_at,
        )


@asynccontextmanager
async def trial_target(
    setup: GateSetup,
    instance: Instance,
    boot: Callable[[], Awaitable[Boot]],
    served: ServedModel | None,
    log: str,
) -> AsyncIterator[Target]:
    """Connects to a candidate. `served` is None if it never came up."""
    prompt = setup.system_prompt
    async with _connected(setup, instance, boot, served, log) as target:
        rehearsed = () if prompt else setup.rehearsed
        yield replace(
            target, role="trial", system_prompt=prompt, hook=setup.hook, rehearsed=rehearsed
        )


@asynccontextmanager
async def baseline_target(
    setup: GateSetup, instance: Instance, boot_seconds: float | None = None
) -> AsyncIterator[Target]:
    """Connects to the baseline as it serves, or to a copy of it on the spare."""
    lane = setup.lane
    log = await setup.slot.runtime.logs(instance.id, start=True)

    async def boot() -> Boot:
        seconds = boot_seconds or lane.journal.baseline.boot_seconds
        latest = await setup.slot.runtime.logs(instance.id, start=True)
        return Boot(seconds=seconds, log=latest, offloads=instance.recipe.args.offloads_weights)

    async with lane.direct(instance.recipe, instance.one_url) as endpoint:
        served = (await endpoint.models())[0]
    async with _connected(setup, instance, boot, served, log) as target:
        if instance.role == "trial":
            longest = await recall_longest_prompt(lane, lane.journal.baseline.recipe)
            yield replace(target, longest_served=longest)
        else:
            yield replace(
                target,
                has_clients=True,
                longest_served=await longest_served(lane, target.endpoint),
                wait_turn=ClientsFirst(lane, target.observed).wait,
            )


async def prepare_gates(
    policy: Policy, baseline: Target, system_prompt: str | None = None
) -> list[Gate[Any]]:
    """Returns the policy's gates as this run uses them, or says now what cannot work."""
    gates: list[Gate[Any]] = []
    as_tried = replace(baseline, system_prompt=system_prompt)
    for gate in policy.gates:
        try:
            gates.append(await gate.prepare(as_tried))
        except CannotMeasure as error:
            if not gate.advisory or isinstance(error, MustNotRun):
                raise Stop("error", f"The {gate.label} gate cannot run: {error}.") from None
            gates.append(gate)  # it decides nothing, and will say for itself what is wrong
    return gates


@dataclass
class ClientsFirst:
    lane: Lane
    ours: Observed
    _answered: int | None = None
    _last_seen: float = -QUIET_SECONDS

    async def wait(self) -> None:
        """Waits for an open lane to be idle, for up to one drain poll.

        While clients are about, it also waits for our own last request to end.
        """
        for step in count():
            if self.lane.journal.state.intent or not (state := await self.lane.router.state()):
                return
            if state.in_flight or self._answered not in (None, state.answered):
                self._last_seen = time.monotonic()
            self._answered = state.answered
            is_quiet = time.monotonic() - self._last_seen > QUIET_SECONDS
            has_yielded = not state.in_flight or step >= YIELD_STEPS
            if is_quiet or (has_yielded and not self.ours.in_flight):
                return
            await asyncio.sleep(self.lane.config.drain.poll / YIELD_STEPS)


async def _read_gpus(slot: Slot, recipe: Recipe) -> list[GpuState]:
    visible = visible_gpus(recipe, await asyncio.to_thread(slot.read_gpus))
    read = [gpu for gpu in visible if gpu.total]
    return [GpuState(used=gpu.used, total=gpu.total, throttled=gpu.throttled) for gpu in read]


async def longest_served(lane: Lane, baseline: Endpoint) -> int:
    """Returns the tokens of the longest prompt that the baseline is known to have served."""
    recipe = lane.journal.baseline.recipe
    known = await recall_longest_prompt(lane, recipe)
    counted = int((await baseline.metrics()).longest_prompt or 0)
    if counted > known:
        remember_longest_prompt(lane, recipe, counted)
    return max(known, counted)


def capacity_of(recipe: Recipe, log: str) -> int | None:
    return recipe.profile.capacity(recipe.args.settings, log)

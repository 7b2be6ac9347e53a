"""Presents an engine on a lane to the gates. Every such `Target` is built here, whole."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.measuring.longest_prompt import (
    recall_longest_prompt,
    remember_longest_prompt,
)
from gatekeeper.control.measuring.setup import GateSetup
from gatekeeper.control.run.context import RunContext
from gatekeeper.host.contention import start_meter
from gatekeeper.host.gpus import visible_gpus
from gatekeeper.recipes.formats.export import as_command
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import Instance
from gates.client.endpoint import Endpoint, ServedModel
from gates.gate import CannotMeasure, Gate, MustNotRun
from gates.target import Boot, GpuState, Target

YIELD_STEPS = 10
_CAPACITY_FLAGS = ("--max-num-seqs", "--max-running-requests", "--parallel", "-np")


async def build_target(
    setup: GateSetup,
    instance: Instance,
    endpoint: Endpoint,
    served: ServedModel | None,
    boot: Callable[[], Awaitable[Boot]],
) -> Target:
    """Builds the target for a trial or a baseline. `served` is None if it never came up."""
    context, lane, is_trial = setup.context, setup.context.lane, instance.role == "trial"
    return Target(
        endpoint,
        model=served.name if served else "",
        context=served.context if served else None,
        timeout=context.policy.request_timeout,
        client_settings=lane.config.client_settings,
        keep=context.record.keep,
        version=await endpoint.version() if served else None,
        recipe=as_command(lane.redactor.recipe(instance.recipe)),
        system_prompt=context.system_prompt if is_trial else None,
        hook=setup.hook if is_trial else None,
        capacity=_capacity(instance.recipe) if is_trial else 1,
        longest_served=0 if is_trial else await _longest_served(lane, endpoint),
        boot_id=instance.boot,
        boot=boot,
        wait_turn=None if is_trial else partial(_let_clients_go_first, lane),
        gpus=partial(_read_gpus, lane, instance.recipe),
        contention=partial(start_meter, instance.pid, instance.boot),
        sandbox=setup.sandbox,
        containers=lane.runtime.containers_beside(instance),
        captured_requests=lambda limit: asyncio.to_thread(setup.capture.pin, limit),
        is_lane_at=lane.config.is_at,
        role="trial" if is_trial else "serving",
    )


@asynccontextmanager
async def baseline_target(setup: GateSetup, instance: Instance) -> AsyncIterator[Target]:
    """Connects to the baseline as it serves."""
    lane = setup.context.lane

    async def boot() -> Boot:
        log = await lane.runtime.logs(instance.id, start=True)
        offloads = instance.recipe.args.offloads_weights
        return Boot(seconds=lane.journal.baseline.boot_seconds, log=log, offloads=offloads)

    async with lane.direct(instance.recipe, instance.one_url) as endpoint:
        served = (await endpoint.models())[0]
        yield await build_target(setup, instance, endpoint, served, boot)


async def prepare_gates(context: RunContext, baseline: Target) -> list[Gate[Any]]:
    """Returns the policy's gates as this run uses them, or says now what cannot work."""
    gates: list[Gate[Any]] = []
    as_tried = replace(baseline, system_prompt=context.system_prompt)
    for gate in context.policy.gates:
        try:
            gates.append(await gate.prepare(as_tried))
        except CannotMeasure as error:
            if not gate.advisory or isinstance(error, MustNotRun):
                raise Stop("error", f"The {gate.label} gate cannot run: {error}.") from None
            gates.append(gate)  # it decides nothing, and will say for itself what is wrong
    return gates


async def _let_clients_go_first(lane: Lane) -> None:
    """Waits for an open lane to be idle, for up to one drain poll."""
    if lane.journal.state.intent:
        return
    for _ in range(YIELD_STEPS):
        state = await lane.router.state()
        if not state or not state.in_flight:
            return
        await asyncio.sleep(lane.config.drain.poll / YIELD_STEPS)


async def _read_gpus(lane: Lane, recipe: Recipe) -> list[GpuState]:
    visible = visible_gpus(recipe, await asyncio.to_thread(lane.read_gpus))
    read = [gpu for gpu in visible if gpu.total]
    return [GpuState(used=gpu.used, total=gpu.total, throttled=gpu.throttled) for gpu in read]


async def _longest_served(lane: Lane, baseline: Endpoint) -> int:
    recipe = lane.journal.baseline.recipe
    known = await recall_longest_prompt(lane, recipe)
    counted = int((await baseline.metrics()).longest_prompt or 0)
    if counted > known:
        remember_longest_prompt(lane, recipe, counted)
    return max(known, counted)


def _capacity(recipe: Recipe) -> int | None:
    given = [value for flag in _CAPACITY_FLAGS for value in recipe.args.get(flag) or []]
    return next((int(value) for value in given if value.isdecimal()), None)

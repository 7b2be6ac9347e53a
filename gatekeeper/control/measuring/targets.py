"""An engine on a lane, made ready for the gates."""

import asyncio
from functools import partial

from gatekeeper.config.lane import DockerConfig
from gatekeeper.control.candidates.feasibility import lane_gpus
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.measuring import cache as memory
from gatekeeper.control.measuring.capture import containers_beside
from gatekeeper.control.run.recorder import Recorder
from gatekeeper.host.contention import start_meter
from gatekeeper.recipes.formats.export import as_command
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import Instance
from gatekeeper.runtimes.docker.sandbox import find_sandbox
from gates.client.endpoint import Endpoint
from gates.packs.gate import sandbox_needs
from gates.policy import Policy
from gates.sandbox import NoSandbox
from gates.target import Boot, GpuState, Target

YIELD_STEPS = 10
_CAPACITY_FLAGS = ("--max-num-seqs", "--max-running-requests", "--parallel", "-np")


async def prepare_sandbox(lane: Lane, policy: Policy, record: Recorder) -> None:
    """Decided once, under live traffic, so that both sides play the same scenarios."""
    if (needs := sandbox_needs(policy.gates)) is None:
        return
    settings, runtime = lane.config.sandbox, lane.config.runtime
    host = settings.host or (runtime.host if isinstance(runtime, DockerConfig) else None)
    usual = isinstance(runtime, DockerConfig) or bool(settings.host)
    if usual if settings.enabled is None else settings.enabled:
        record.note(f"Preparing the sandbox, from the image {settings.image}.")
        lane.sandbox = await find_sandbox(host, settings.image, needs)
    else:
        lane.sandbox = NoSandbox("`sandbox.enabled` is not on for this lane")
    if isinstance(lane.sandbox, NoSandbox):
        record.plan(f"Only scripted scenarios will be played, since {lane.sandbox.reason}.")


def new_target(
    lane: Lane, instance: Instance, endpoint: Endpoint, policy: Policy, record: Recorder
) -> Target:
    async def gpus() -> list[GpuState]:
        visible = lane_gpus(instance.recipe, await asyncio.to_thread(lane.read_gpus))
        return [GpuState(used=g.used, total=g.total, throttled=g.throttled) for g in visible]

    prompt = record.order.candidate.system_prompt if record.order.candidate else None
    return Target(
        endpoint,
        model="",
        timeout=policy.request_timeout,
        client_settings=lane.config.client_settings,
        keep=record.keep,
        gpus=gpus,
        contention=partial(start_meter, instance.pid, instance.boot),
        containers=containers_beside(lane, instance),
        boot_id=instance.boot,
        recipe=as_command(lane.redactor.recipe(instance.recipe)),
        system_prompt=prompt if instance.role == "trial" else None,
        capacity=_capacity(instance.recipe) if instance.role == "trial" else 1,
        sandbox=lane.sandbox,
    )


async def live_target(
    lane: Lane, instance: Instance, endpoint: Endpoint, policy: Policy, record: Recorder
) -> Target:
    """The baseline as it serves. Each probe lets clients go first, for up to one drain poll."""

    async def wait_turn() -> None:
        for _ in range(0 if lane.journal.state.intent else YIELD_STEPS):
            state = await lane.router.state()
            if not state or not state.in_flight:
                return
            await asyncio.sleep(lane.config.drain.poll / YIELD_STEPS)

    async def boot() -> Boot:
        log = await lane.runtime.logs(instance.id, start=True)
        offloads = instance.recipe.args.offloads_weights
        return Boot(seconds=lane.journal.baseline.boot_seconds, log=log, offloads=offloads)

    target, served = (
        new_target(lane, instance, endpoint, policy, record),
        (await endpoint.models())[0],
    )
    target.model, target.context, target.version = (
        served.name,
        served.context,
        await endpoint.version(),
    )
    target.boot, target.wait_turn = boot, wait_turn
    known = await memory.recall_longest_prompt(lane, lane.journal.baseline.recipe)
    target.longest_served = max(known, int((await endpoint.metrics()).longest_prompt or 0))
    if target.longest_served > known:
        memory.remember_longest_prompt(lane, lane.journal.baseline.recipe, target.longest_served)
    return target


def _capacity(recipe: Recipe) -> int | None:
    given = [value for flag in _CAPACITY_FLAGS for value in recipe.args.get(flag) or []]
    return next((int(value) for value in given if value.isdecimal()), None)

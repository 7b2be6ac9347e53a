"""Waits for an engine to generate its first token, and says what became of one that does not."""

import asyncio
import time
from contextlib import suppress
from pathlib import PurePosixPath

from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.slot import Slot
from gatekeeper.control.lane.start_log import StartLog
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import (
    ClusterFault,
    Instance,
    RuntimeFailure,
    exit_reason,
)
from gates.client.endpoint import Endpoint, EndpointError, ServedModel
from gates.common.units import duration
from gates.target import Boot, user

POLL_SECONDS = 0.02
OBSERVE_SECONDS = 0.5
READ_LOG_SECONDS = 10
STRIKES = 2  # failed generations by an engine that has finished loading


class NotGenerating(EndpointError):
    """The engine has loaded, and waiting longer will not help. Completes "The engine ..."."""


class Hung(NotGenerating):
    """The engine takes a request, and neither answers nor refuses it."""


class StillStarting(Stop):
    """The engine is not ready but still writes to its log, which shows no broken model."""

    def __init__(self, waited: float, setting: str) -> None:
        reason = (
            f"The engine was still starting, and still logging, after {duration(waited)}; "
            f"read its log, and raise {setting} if it needs longer."
        )
        super().__init__("inconclusive", reason)


async def first_token(lane: Lane, endpoint: Endpoint, recipe: Recipe) -> ServedModel:
    """Has the engine generate one token, since /health stays 200 on one that hangs."""
    served = (await endpoint.models())[0]
    if not same_checkpoint(served.checkpoint, recipe.args.model):
        raise NotGenerating(f"serves {served.checkpoint} instead of {recipe.args.model}")
    await generate(lane, endpoint, served.name)
    return served


async def generate(lane: Lane, endpoint: Endpoint, model: str) -> None:
    body = {"model": model, "messages": [user("Say OK.")], "max_tokens": 1}
    reply = await endpoint.chat(body, lane.config.probe_timeout)
    if reply.lost and reply.seconds >= lane.config.probe_timeout:
        raise Hung(f"hung: no token in {duration(lane.config.probe_timeout)}")
    if reply.error and reply.status in (0, 503):
        raise EndpointError(reply.error)
    if reply.error or not (reply.completion_tokens or reply.content or reply.reasoning):
        raise NotGenerating(f"generates nothing ({reply.error or 'its reply is empty'})")


async def await_boot(slot: Slot, instance: Instance) -> Boot:
    """Waits for as long as the engine's log advances, up to `max_offline`."""
    started = time.monotonic()
    if (
        instance.replicas or instance.replica_of
    ):  # time has gone into scheduling them, volumes and init containers
        started -= max(time.time() - instance.boot, 0)
    raise_if_cluster_fault(instance, instance)
    stall = asyncio.create_task(_await_stall(slot, instance))
    waits = [asyncio.create_task(wait(slot, instance)) for wait in (_await_token, _await_death)]
    try:
        done, _ = await asyncio.wait([*waits, stall], return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in (*waits, stall):
            task.cancel()
        await asyncio.gather(*waits, stall, return_exceptions=True)
    first = next(task for task in (*waits, stall) if task in done)
    if not (problem := first.result()):
        return Boot(seconds=time.monotonic() - started)
    now = await slot.find(instance.id)
    raise_if_cluster_fault(instance, now)
    if first is stall and now and now.seems_ready:
        await _require_reachable(slot, now)
    return Boot(
        problem=exit_reason(instance, now) or problem, log=await slot.runtime.logs(instance.id)
    )


async def _await_stall(slot: Slot, instance: Instance) -> str | None:
    """Returns once a start has hung. Raises if it may only be slow, but cannot be waited for."""
    started, log = time.monotonic(), StartLog(slot, instance.id)
    timeout, limit = slot.lane.config.startup_timeout, slot.lane.config.max_offline
    while not log.is_stalled:
        await asyncio.sleep(min(timeout / 10, READ_LOG_SECONDS))
        with suppress(RuntimeFailure):  # the wait for its death deals with a runtime that is away
            await log.read()
        waited = time.monotonic() - started
        if not log.is_stalled and waited > max(limit, 2 * timeout):
            raise StillStarting(waited, "max_offline")
    if log.repeats_itself:
        raise StillStarting(time.monotonic() - started, "startup_timeout")
    return f"hung: it was not ready in {duration(timeout)}, and logged nothing in that time"


def raise_if_cluster_fault(started: Instance, now: Instance | None) -> None:
    """Raises if the cluster has hindered the engine, which is no verdict on it."""
    if now is None or now.stopped_by_request:
        return
    if now.obstacle or now.replicas.keys() != started.replicas.keys():
        raise ClusterFault(f"The engine {exit_reason(started, now)}.")


async def _require_reachable(slot: Slot, instance: Instance) -> None:
    for url in (*instance.replicas.values(), instance.url):
        async with slot.lane.direct(instance.recipe, url) as endpoint:
            if not await endpoint.healthy():
                raise ClusterFault(
                    f"The engine fails no readiness probe, but cannot be reached at {url}. "
                    f"{slot.runtime.capabilities.how_to_reach}."
                )


async def _await_token(slot: Slot, instance: Instance) -> str | None:
    for pod, url in instance.replicas.items():
        if problem := await _await_token_at(slot.lane, instance.recipe, url):
            return f"{problem} in the pod {pod}"
    return await _await_token_at(slot.lane, instance.recipe, instance.url)


async def _await_token_at(lane: Lane, recipe: Recipe, url: str) -> str | None:
    strikes = 0
    async with lane.direct(recipe, url) as endpoint:
        while True:
            with suppress(EndpointError):
                try:
                    await first_token(lane, endpoint, recipe)
                    return None
                except NotGenerating as error:
                    if (strikes := strikes + 1) == STRIKES:
                        return str(error)
            await asyncio.sleep(POLL_SECONDS)


async def _await_death(slot: Slot, instance: Instance) -> str | None:
    while True:
        await asyncio.sleep(OBSERVE_SECONDS)
        if problem := exit_reason(instance, await slot.find(instance.id)):
            return problem


def same_checkpoint(reported: str | None, wanted: str | None) -> bool:
    """Compares checkpoints. Offline, vLLM reports a hub model by its path in the cache."""
    if not reported or not wanted:
        return True
    in_cache = f"models--{wanted.replace('/', '--')}" in reported.split("/")
    return in_cache or PurePosixPath(reported) == PurePosixPath(wanted)


def describe_failure(boot: Boot, recipe: Recipe) -> str:
    """Says why a start failed, with the cause that its log gives."""
    return ": ".join(filter(None, [f"it {boot.problem}", recipe.profile.explain(boot.log)]))

"""The six steps that prove a lane works."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from gatekeeper.control.lane.boot import (
    NotGenerating,
    first_token,
    generate,
    raise_if_cluster_fault,
)
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.records.runs import VerificationStep
from gatekeeper.runtimes.base import OOM_KILL, Instance, exit_reason
from gates.client.endpoint import Endpoint, EndpointError, KeyRefused, ServedModel
from gates.probes.single import ONE_CALL
from gates.target import Target

TRIES = 3  # one flaky probe must not condemn a lane
CALL_TRIES = 20  # a sampled model that misses half of its calls passes all but once in a million
CALL_SECONDS = 300  # for those; a model that loops takes a minute at each
PAUSE_SECONDS = 0.2
REPORT_SECONDS = 15
MAX_TOKENS = 4096
STEPS = (
    "direct_ready",
    "routed_ready",
    "direct_tool_call",
    "routed_tool_call",
    "no_oom",
    "no_restart",
)
ROUTED_STEPS = ("routed_ready", "routed_tool_call")
NOT_A_CALL = (
    "server_error",
    "call_count",
    "unknown_tool",
    "bad_arguments",
    "schema_violation",
    "truncated",
)


class _Miss(Exception):
    def __init__(self, detail: str, evidence: str | None, is_the_models: bool) -> None:
        super().__init__(detail)
        self.evidence, self.is_the_models = evidence, is_the_models


async def verify(lane: Lane, instance: Instance, reporter: Reporter) -> list[VerificationStep]:
    recipe = instance.recipe
    along = partial(verify_along, lane, recipe, reporter)

    # Side by side, since the lane is offline meanwhile.
    direct, routed, *pods = await asyncio.gather(
        along("direct", lane.direct(recipe)),
        along("routed", lane.routed(recipe)),
        *(along("direct", lane.direct(recipe, url)) for url in instance.replicas.values()),
    )
    direct = [
        _in_every_pod(step, dict(zip(instance.replicas, others, strict=True)))
        for step, *others in zip(direct, *pods, strict=True)
    ]
    ready, calls = zip(direct, routed, strict=True)
    failed = [step for step in (*ready, *calls) if step.status == "failed"]
    now = await (_once_reported(lane, instance) if failed else lane.find(instance.id))
    raise_if_cluster_fault(instance, now)
    change = exit_reason(instance, now)
    steady = bool(now and now.running and now.boot == instance.boot)
    oom = bool(now and (now.oom or (now.restarted_after == OOM_KILL and not steady)))
    if failed and change:  # the first failure becomes the run's reason
        failed[0].detail = f"{failed[0].detail.rstrip('.')}; the engine {change}"
    return [
        *ready,
        *calls,
        _fact("no_oom", not oom, f"the engine {change}" if oom else "no OOM kill since its start"),
        _fact("no_restart", steady, "the same process throughout" if steady else f"it {change}"),
    ]


async def verify_directly(
    lane: Lane, instance: Instance, reporter: Reporter, path: str = "spare"
) -> list[VerificationStep]:
    """Takes the two steps that an engine can with no router before it, as on a spare."""
    endpoint = lane.direct(instance.recipe, instance.url)
    return await verify_along(lane, instance.recipe, reporter, path, endpoint)


async def verify_along(
    lane: Lane, recipe: Recipe, reporter: Reporter, path: str, endpoint: Endpoint
) -> list[VerificationStep]:
    """Takes the two steps of one path to the engine."""
    async with endpoint:
        ready = await _step(f"{path}_ready", partial(_ready, lane, endpoint, recipe))
        if ready.status != "passed":
            return [ready, _not_ready(f"{path}_tool_call")]
        call = partial(_tool_call, lane, endpoint, reporter)
        return [ready, await _step(f"{path}_tool_call", call)]


async def _once_reported(lane: Lane, instance: Instance) -> Instance | None:
    """Looks at the engine again, once a cluster has had the seconds it takes to report a death."""
    deadline = time.monotonic() + REPORT_SECONDS
    for url in instance.replicas.values():
        async with lane.direct(instance.recipe, url) as pod:
            while time.monotonic() < deadline and not await pod.healthy():
                if exit_reason(instance, now := await lane.find(instance.id)):
                    return now
                await asyncio.sleep(PAUSE_SECONDS)
    return await lane.find(instance.id)


async def verify_gateway(lane: Lane, reporter: Reporter) -> list[VerificationStep]:
    """Repeats the routed steps through the user's own gateway, which needs an open lane."""
    config, recipe, router = lane.config, lane.journal.baseline.recipe, await lane.router.state()
    if not config.routed_url or not router or router.paused:
        return []
    async with (
        Endpoint(config.routed_url, config.routed_key or lane.key(recipe)) as gateway,
        lane.direct(recipe) as engine,
    ):
        gateway.engine = engine  # the probes queue there, behind the requests that were held
        name = config.routed_model or next(iter(recipe.args.served_names), "")
        model = ServedModel(name, None, await _context(lane, recipe))
        ready = await _patiently(lane, "gateway_ready", partial(_generates, lane, gateway, model))
        call = partial(_tool_call, lane, gateway, reporter, model)
        if ready.status != "passed":
            return [ready, await _step("gateway_tool_call", call)]
        return [ready, await _patiently(lane, "gateway_tool_call", call)]


async def _patiently(
    lane: Lane, name: str, probe: Callable[[], Awaitable[str]]
) -> VerificationStep:
    """Bears with a gateway that shuns the lane after an outage, or times out behind its queue."""
    started = quiet_since = time.monotonic()
    while (step := await _step(name, probe)).status != "passed":
        async with lane.direct(lane.journal.baseline.recipe) as engine:
            is_busy = (await engine.metrics()).busy
        if is_busy and time.monotonic() - started < lane.config.drain.timeout:
            quiet_since = time.monotonic()
        if time.monotonic() - quiet_since > lane.config.probe_timeout:
            break
    return step


async def _context(lane: Lane, recipe: Recipe) -> int | None:
    """Asks the engine how much context there is, since a gateway does not say."""
    with suppress(EndpointError):
        async with lane.direct(recipe) as engine:
            return (await engine.models())[0].context
    return None


def _in_every_pod(step: VerificationStep, pods: dict[str, VerificationStep]) -> VerificationStep:
    """Fails a step if it failed in any pod, since a Service hides a broken replica."""
    for name, own in pods.items():
        if own.status != "passed":
            return own.model_copy(update={"detail": f"in the pod {name}, {own.detail}"})
    if len(pods) > 1 and step.status == "passed":
        step.detail += f", in each of {len(pods)} pods"
    return step


def never_ready(problem: str) -> list[VerificationStep]:
    return [_fact(STEPS[0], False, problem), *map(_not_ready, STEPS[1:])]


def _not_ready(name: str) -> VerificationStep:
    return VerificationStep(step=name, status="skipped", detail="not ready")


def first_failure(steps: list[VerificationStep]) -> str | None:
    return next((f"{s.step}: {s.detail.rstrip('.')}" for s in steps if s.status != "passed"), None)


def _fact(name: str, holds: bool, detail: str) -> VerificationStep:
    return VerificationStep(step=name, status="passed" if holds else "failed", detail=detail)


async def _step(name: str, probe: Callable[[], Awaitable[str]]) -> VerificationStep:
    """Tries a probe until it passes, and reports its last failure if it never does.

    An engine that fails gets a few tries, and a model that answers wrongly gets many.
    """
    failures, deadline = 0, time.monotonic() + CALL_SECONDS
    for attempt in range(1, CALL_TRIES + 1):
        try:
            detail = await probe()
            return _fact(name, True, f"{detail}, at try {attempt}" if attempt > 1 else detail)
        except NotGenerating as error:
            step = _fact(name, False, f"it {error}")
        except EndpointError as error:
            step = _fact(name, False, str(error))
            step.key_refused = isinstance(error, KeyRefused)
        except _Miss as error:
            step = _fact(name, False, str(error))
            step.evidence = error.evidence
            if error.is_the_models and time.monotonic() < deadline:
                continue
        if (failures := failures + 1) == TRIES:
            break
        await asyncio.sleep(PAUSE_SECONDS)
    return step


async def _ready(lane: Lane, endpoint: Endpoint, recipe: Recipe) -> str:
    served = await first_token(lane, endpoint, recipe)
    return f"{served.checkpoint or served.name} generated a token"


async def _generates(lane: Lane, endpoint: Endpoint, model: ServedModel) -> str:
    await generate(lane, endpoint, model.name)
    return f"{model.name} generated a token"


async def _tool_call(
    lane: Lane,
    endpoint: Endpoint,
    reporter: Reporter,
    model: ServedModel | None = None,
) -> str:
    served, config = model or (await endpoint.models())[0], lane.config
    target = Target(
        endpoint,
        served.name,
        served.context,
        timeout=config.probe_timeout,
        client_settings=config.client_settings,
        keep=reporter.keep,
    )
    exchange = await target.chat(ONE_CALL.body(MAX_TOKENS), ONE_CALL.calls)
    for finding in exchange.findings:
        if finding.code in NOT_A_CALL:
            raise _Miss(finding.message, finding.evidence, not exchange.has("server_error"))
    return f"one call to {exchange.reply.calls[0].name}, with valid arguments"

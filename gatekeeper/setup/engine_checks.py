"""The doctor's checks that ask the engine something."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import get_args

import httpx
from prometheus_client.parser import text_string_to_metric_families

from gatekeeper import app
from gatekeeper.config.file import Config
from gatekeeper.config.values import local_url
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.restorable import what_a_promotion_would_lose, what_a_stop_would_lose
from gatekeeper.control.lane.router_client import RouterState
from gatekeeper.control.measuring.capture import PinnedCapture
from gatekeeper.control.measuring.setup import WITHOUT_A_SANDBOX
from gatekeeper.control.measuring.targets import ClientsFirst
from gatekeeper.control.spares.cards import placement_problem
from gatekeeper.records.health import IncidentKind
from gatekeeper.runtimes.base import Instance
from gatekeeper.setup import outage_checks
from gatekeeper.setup.asking import why_no_call
from gatekeeper.setup.diagnosis import Diagnosis, diagnose
from gatekeeper.setup.first_run import first_run
from gatekeeper.setup.lanes import find_baseline, scratch_lane
from gatekeeper.store.store import Store
from gates.client.endpoint import Endpoint, EndpointError, KeyRefused, http_client
from gates.common.errors import InputError
from gates.common.progress import Progress
from gates.common.units import count
from gates.policy import load_policy
from gates.sandbox import NoSandbox
from gates.target import Target

LOOKS = 10
LOOK_SECONDS = 0.2

_PREFIX = "gatekeeper_lane_"


class _RunHasTheLane(Exception):
    pass


async def engine_checks(
    config: Config, name: str, store: Store | None, progress: Progress
) -> list[Diagnosis]:
    """With a `store`, it also tries what a first run would."""
    try:
        with scratch_lane(config, name) as lane:
            async with app.build_router(config, name) as router:
                lane = replace(lane, router=router, store=store or lane.store)
                return await _check(config, lane, bool(store), progress)
    except _RunHasTheLane:
        return [Diagnosis("baseline", "warning", "a run has the lane", "Try again after it.")]
    except InputError as error:
        return [Diagnosis("baseline", "failed", str(error))]


async def _check(config: Config, lane: Lane, in_depth: bool, progress: Progress) -> list[Diagnosis]:
    if lane.journal.state.intent:
        raise _RunHasTheLane
    await find_baseline(lane)
    if occupant := await lane.occupant():
        lane.accept(occupant)
        lane.bypass.has_one_engine = len(occupant.replicas) <= 1
    found = [each async for each in _preflight(lane, occupant, in_depth, config)]
    progress.begin("traffic")
    at_first = await _controllers_counts(config, lane.name)
    found += _live_health(at_first, await lane.router.state())
    if at_first["hung"] or at_first["down"]:  # every request would only wait for its timeout
        return found
    for _ in range(LOOKS):
        await asyncio.sleep(LOOK_SECONDS)
        await lane.look_for_bypass()
    # Through the router, or the controller would take us for a client that bypasses it.
    connect = lane.routed if await lane.router.state() else lane.direct
    async with connect(lane.journal.baseline.recipe) as engine:
        found += [each async for each in _ask(config, lane, engine, in_depth, progress)]
    return [*found, await _traffic(config, lane, at_first)]


def _live_health(counts: Counter[str], router: RouterState | None) -> Iterator[Diagnosis]:
    """Goes by the controller's open incidents, so it has nothing to say without one."""
    kinds = [kind for kind in get_args(IncidentKind) if counts[kind]]
    if router and router.paused:
        yield Diagnosis("health", "failed", "the lane is paused", "Run `gatekeeper resume`.")
    elif counts["degraded"] or counts["hung"] or counts["down"]:
        state = next(each for each in ("degraded", "hung", "down") if counts[each])
        yield Diagnosis("health", "failed", f"the lane is {state}", "Run `gatekeeper recover`.")
    elif counts:
        bad, fix = f"an incident is open ({', '.join(kinds)})", "See `gatekeeper incidents`."
        yield diagnose(
            "health", not kinds, "no incident is open", bad, fix, warn=kinds == ["changed"]
        )


async def _preflight(
    lane: Lane, engine: Instance | None, in_depth: bool, config: Config
) -> AsyncIterator[Diagnosis]:
    """Checks what a canary's preflight would refuse."""
    recipe = lane.journal.baseline.recipe
    engine = engine or Instance("", "lane", lane.engine_url, recipe, True, 0)  # a process lane's
    if loss := await what_a_stop_would_lose(lane, engine):
        yield Diagnosis("restore", "failed", *loss)
    elif too_large := await what_a_promotion_would_lose(lane):
        yield Diagnosis("restore", "failed", too_large, "Until then no promotion is made.")
    else:
        yield Diagnosis("restore", "passed", "nothing is known that a restart would lose")
    if lane.spare and (problem := await placement_problem(lane, recipe)):
        yield Diagnosis("spare's cards", "failed", problem, "Until then a run needs --swap.")
    with suppress(InputError):  # the policy's own check says so
        programs = load_policy(lane.config.policy, config.folder).sandbox_programs
        if in_depth and programs is not None and lane.find_sandbox:
            sandbox = await lane.find_sandbox(programs)
            if isinstance(sandbox, NoSandbox):
                yield Diagnosis("sandbox", "failed", sandbox.reason, WITHOUT_A_SANDBOX)


async def _ask(
    config: Config, lane: Lane, engine: Endpoint, in_depth: bool, progress: Progress
) -> AsyncIterator[Diagnosis]:
    settings, recipe = lane.config, lane.journal.baseline.recipe
    try:
        async with lane.direct(recipe) as direct:
            served = (await direct.models())[0]
    except KeyRefused as error:
        fix = "Give the engine its key as --api-key or VLLM_API_KEY, or set `engine_key`."
        yield Diagnosis("key", "failed", str(error), fix)
        return
    except EndpointError as error:
        fix = "Check `engine_url`, and that the engine has started."
        yield Diagnosis("baseline", "failed", str(error), fix)
        return
    progress.begin("baseline")
    target = Target(
        engine, served.name, served.context, settings.probe_timeout, settings.client_settings
    )
    target = replace(target, has_clients=True, is_lane_at=settings.is_at, progress=progress)
    target = replace(
        target, wait_turn=partial(_wait_turn, lane, ClientsFirst(lane, target.observed))
    )
    if obstacle := await why_no_call(target, "its log"):
        yield Diagnosis("baseline", "failed", *obstacle)
        return
    good = f"{served.checkpoint or served.name} takes our key and makes a tool call"
    yield Diagnosis("baseline", "passed", good)
    try:
        policy = load_policy(settings.policy, config.folder)
    except InputError:  # the policy's own check has said so
        return
    if not lane.spare:
        progress.begin("outage")
        yield await outage_checks.patience(config, lane.name, engine, lane.journal.baseline)
    if in_depth:
        capture = PinnedCapture(config.lane_folder(lane.name), settings.baseline_max_age)
        occupant = await lane.occupant()
        target = replace(
            target,
            timeout=policy.request_timeout,
            version=await engine.version(),
            captured_requests=lambda limit: asyncio.to_thread(capture.pin, limit),
            containers=lane.runtime.containers_beside(occupant) if occupant else None,
        )
        yield await first_run(lane, policy, target)


async def _wait_turn(lane: Lane, clients: ClientsFirst) -> None:
    await clients.wait()
    if (state := await lane.router.state()) and state.closed and not lane.journal.state.degraded:
        raise _RunHasTheLane


async def _traffic(config: Config, lane: Lane, at_first: Counter[str]) -> Diagnosis:
    await lane.look_for_bypass()
    counts = await _controllers_counts(config, lane.name)
    its_probes = counts["probes_total"] - at_first["probes_total"]  # they go past the router too
    seen = max(lane.bypass.recent - its_probes, counts["bypassing_requests"])
    if not (seen or lane.bypass.can_tell):
        cause = "that needs the counters of one engine, and a router that answers"
        return Diagnosis("traffic", "warning", f"clients past the router cannot be seen: {cause}")
    when = "in the last hour" if counts else "while this ran"
    return diagnose(
        "traffic",
        not seen,
        f"none was seen past the router {when}",
        f"at least {count(seen, 'request')} reached the engine past the router {when}",
        f"Point every client at {lane.router.url}/v1.",
    )


async def _controllers_counts(config: Config, name: str) -> Counter[str]:
    """Returns the lane's metrics by short name and its incidents by kind, if a controller runs."""
    counts: Counter[str] = Counter()
    with suppress(httpx.HTTPError, ValueError):
        async with http_client(local_url(config.listen)) as controller:
            families = text_string_to_metric_families((await controller.get("/metrics")).text)
        for sample in (sample for family in families for sample in family.samples):
            if sample.name.startswith(_PREFIX) and sample.labels.get("lane") == name:
                short = sample.labels.get("kind") or sample.name.removeprefix(_PREFIX)
                counts[short] = int(sample.value)
    return counts

"""The only wiring: builds the service from a config, and runs it until it is told to stop."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from gatekeeper.automation.schedules import Schedules
from gatekeeper.automation.webhooks import Notifier
from gatekeeper.common.disk import allow_many_files, private_folder, read_or_make_token
from gatekeeper.config.file import Config, choose_lane
from gatekeeper.config.lane import LaneConfig, SpareConfig
from gatekeeper.control.errors import RouterFailure
from gatekeeper.control.lane.gpu_locks import GpuLocks
from gatekeeper.control.lane.journal import JOURNAL_FILE, Journal, has_left
from gatekeeper.control.lane.lane import Lane, SandboxFinder
from gatekeeper.control.lane.router_client import RouterClient
from gatekeeper.control.recovery import rescue
from gatekeeper.control.service import NamedPolicy, Service
from gatekeeper.host.gpus import read_gpus
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.recipes.redaction import Redactor
from gatekeeper.runtimes.base import Runtime, RuntimeFailure
from gatekeeper.runtimes.docker.remote_spare import RemoteSpare
from gatekeeper.runtimes.docker.runtime import DockerRuntime
from gatekeeper.runtimes.docker.sandbox import find_sandbox
from gatekeeper.runtimes.docker.spare import DockerSpare
from gatekeeper.runtimes.kubernetes.api import Api
from gatekeeper.runtimes.kubernetes.runtime import KubernetesRuntime
from gatekeeper.runtimes.kubernetes.spare import KubernetesSpare
from gatekeeper.runtimes.process.runtime import ProcessRuntime
from gatekeeper.runtimes.process.spare import ProcessSpare
from gatekeeper.startup.leftovers import (
    STOP_SECONDS,
    follow_renames,
    leftovers,
    stop_leftover,
    stop_processes,
)
from gatekeeper.startup.locks import controlled_lanes, sole_controller
from gatekeeper.store.claims import LaneTaken
from gatekeeper.store.database import Database, StoreUnavailable
from gatekeeper.store.store import Store
from gatekeeper.web.context import Parts
from gatekeeper.web.server import create_app
from gatekeeper.web.serving import Server, listen
from gatekeeper.web.tokens import Tokens
from gates.common.errors import InputError
from gates.policy import load_policy

log = logging.getLogger(__name__)

THREADS_A_LANE = 16  # made on demand; a lane whose runtime hangs must not use up the others'
RENEW_SECONDS = 2
PRUNE_SECONDS = 3600


def build_runtime(config: Config, name: str) -> Runtime:
    lane = config.lanes[name]
    if lane.runtime.kind == "docker":
        return DockerRuntime(lane.runtime, lane.engine_url, config.lane_folder(name))
    if lane.runtime.kind == "kubernetes":
        api, folder = Api(lane.runtime, config.folder), config.lane_folder(name)
        return KubernetesRuntime(api, lane.runtime, lane.engine_url, lane.startup_timeout, folder)
    folder = config.lane_folder(name)
    baselines = partial(_baselines, folder / JOURNAL_FILE)
    return ProcessRuntime(
        lane.runtime, lane.engine_url, folder / "engines", config.folder, baselines
    )


def build_spare(config: Config, name: str, spare: SpareConfig) -> Runtime:
    lane, folder = config.lanes[name], private_folder(config.lane_folder(name))
    if lane.runtime.kind == "docker":
        return (RemoteSpare if spare.host else DockerSpare)(lane.runtime, spare, folder)
    if lane.runtime.kind == "process":
        return ProcessSpare(lane.runtime, spare, folder / "spare", config.folder)
    api = Api(lane.runtime, config.folder)
    beside = KubernetesSpare(api, lane.runtime, "", lane.startup_timeout, folder)
    beside.node = spare.node
    return beside


def _baselines(journal: Path) -> dict[str, Recipe]:
    state = Journal(journal).state
    return {each.id: each.recipe for each in (*state.history, state.baseline) if each and each.id}


def build_router(config: Config, name: str) -> RouterClient:
    return RouterClient(name, config.lanes[name], config.lane_folder(name) / "router")


def build_sandbox_finder(lane: LaneConfig) -> SandboxFinder | None:
    """Returns how to get a sandbox. A Docker lane has one by default, on its own Docker."""
    settings, runtime = lane.sandbox, lane.runtime
    enabled, host = bool(settings.host), settings.host
    if runtime.kind == "docker":
        enabled, host = True, host or runtime.host
    if settings.enabled is not None:
        enabled = settings.enabled
    return partial(find_sandbox, host, settings.image) if enabled else None


def build_lane(
    config: Config, name: str, store: Store, redactor: Redactor, gpu_locks: GpuLocks
) -> Lane:
    folder = private_folder(config.lane_folder(name))
    runtime, journal = build_runtime(config, name), Journal(folder / JOURNAL_FILE)
    spare = config.lanes[name].spare
    former = [e.config for e in journal.state.spares if not spare or e.config.host != spare.host]
    return Lane(
        name=name,
        config=config.lanes[name],
        home=config.folder,
        folder=folder,
        runtime=runtime,
        router=build_router(config, name),
        journal=journal,
        store=store,
        redactor=redactor,
        read_gpus=read_gpus if runtime.capabilities.local else list,
        gpu_locks=gpu_locks,
        find_sandbox=build_sandbox_finder(config.lanes[name]),
        spare=build_spare(config, name, spare) if spare else None,
        former_spares=[(each, build_spare(config, name, each)) for each in former],
    )


async def serve(config: Config, make_lane: Callable[..., Lane] = build_lane) -> None:
    def policy(name: str) -> NamedPolicy:
        return name, load_policy(name, config.folder)

    allow_many_files()
    config = _without_lanes_that_left(config)
    threads = ThreadPoolExecutor(THREADS_A_LANE * (len(config.lanes) + 1))
    asyncio.get_running_loop().set_default_executor(threads)
    with sole_controller(config), closing(Database(config.database_url, config.lanes)) as database:
        store, redactor, gpu_locks = Store(database), Redactor(), GpuLocks()
        redactor.add(*config.secrets)
        renamed = await follow_renames(config)
        lanes, damage = [], None
        for name in config.lanes:
            try:
                lanes.append(make_lane(config, name, store, redactor, gpu_locks))
            except (InputError, OSError) as error:
                damage = error
        notifier = Notifier(config.webhooks, config.dashboard_url, config.state / "outbox")
        service = Service(lanes, store, notifier.announce, notifier.announce_incident)
        try:
            if damage:
                raise damage
            for lane in config.lanes.values():
                for name in filter(
                    None, [lane.policy, *(s.policy for s in lane.schedules.values())]
                ):
                    policy(name)
            listener = listen(config)
            database.open()
            token = os.environ.get("GATEKEEPER_TOKEN") or read_or_make_token(config.token_file)
            redactor.add(token)
            schedules = Schedules(service, config.state / "schedules.json", policy)
            parts = Parts(config, service, schedules, Tokens(config.state, token), notifier)
            await _start_lanes(config, service)
            for old, new in renamed.items():
                schedules.follow_rename(old, new)
            schedules.declare(config.lanes)
            notifier.resume()
        except (InputError, OSError, StoreUnavailable) as error:
            # Whatever keeps the controller from starting must not keep a lane closed.
            revive = not isinstance(error, LaneTaken)
            await asyncio.gather(*(rescue(lane, revive) for lane in lanes))
            raise InputError(str(error)) from None
        await _run(parts, listener)


def _without_lanes_that_left(config: Config) -> Config:
    gone = {name: fact for name in config.lanes if (fact := has_left(config.lane_folder(name)))}
    if len(gone) == len(config.lanes):
        raise InputError(" ".join(gone.values()))
    for fact in gone.values():
        log.warning("%s", fact)
    lanes = {name: lane for name, lane in config.lanes.items() if name not in gone}
    return config.model_copy(update={"lanes": lanes})


async def shut_down(config: Config, only: str | None = None) -> dict[str, list[str]]:
    """Stops what `serve` leaves running, and returns what that was on each lane."""
    gone = {folder.name: folder for folder in leftovers(config)}
    if only in gone and only not in controlled_lanes(config):
        return {only: await stop_leftover(gone[only])}
    with sole_controller(config):
        names = [choose_lane(only, list(config.lanes))] if only else config.lanes
        stopped = {name: await _stop_lane(config, name) for name in names}
        if not only:
            stopped |= {name: await stop_leftover(folder) for name, folder in gone.items()}
        return stopped


async def _stop_lane(config: Config, name: str) -> list[str]:
    runtime = config.lanes[name].runtime
    grace = runtime.stop_timeout if runtime.kind == "process" else STOP_SECONDS
    async with build_router(config, name) as router:
        return await stop_processes(router, config.lane_folder(name), grace)


async def _start_lanes(config: Config, service: Service) -> None:
    starts = (worker.start(alone=len(config.lanes) == 1) for worker in service.workers.values())
    endings = await asyncio.gather(*starts, return_exceptions=True)
    for worker, failure in zip(service.workers.values(), endings, strict=True):
        if isinstance(failure, RuntimeFailure | RouterFailure):
            part = "runtime" if isinstance(failure, RuntimeFailure) else "router"
            raise InputError(f"{config.path}: lanes.{worker.lane.name}.{part}: {failure}")
        if failure:
            raise failure


async def _run(parts: Parts, listener: socket.socket) -> None:
    workers = parts.service.workers.values()

    def stop() -> None:
        log.info("stopping, once every lane is settled; engines and routers keep running")
        for worker in workers:
            worker.stop()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as nohup leaves it
            asyncio.get_running_loop().add_signal_handler(number, stop)
    server = Server(create_app(parts))
    web = asyncio.create_task(server.serve([listener]))
    log.info("the dashboard and the API are at %s", parts.config.dashboard_url)
    claims = asyncio.create_task(_keep_claims(parts.service.store.database, stop))
    pruning = asyncio.create_task(_prune(parts.service, parts.config.keep_evidence))
    schedules = asyncio.create_task(parts.schedules.run())
    await asyncio.gather(*(worker.work() for worker in workers))
    schedules.cancel()
    pruning.cancel()
    server.should_exit = True
    await asyncio.gather(web, parts.notifier.close())
    if not claims.cancel():
        await claims


async def _keep_claims(database: Database, stop: Callable[[], None]) -> None:
    try:
        while True:
            await asyncio.sleep(RENEW_SECONDS)
            await asyncio.to_thread(database.claims.renew)
    except LaneTaken:
        stop()
        raise


async def _prune(service: Service, age: float | None) -> None:
    while True:
        for name in service.lane_names:
            await service.workers[name].prune()
        if age:
            with suppress(StoreUnavailable):
                await service.runs.prune_evidence(age)
        await asyncio.sleep(PRUNE_SECONDS)

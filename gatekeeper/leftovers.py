"""Lanes that have a folder in the state folder, but are not in the config: renamed, or removed."""

import logging
import shutil
from pathlib import Path

from gatekeeper.config.file import Config
from gatekeeper.config.lane import LaneConfig
from gatekeeper.config.values import one_spelling
from gatekeeper.control.lane.journal import JOURNAL_FILE, Journal
from gatekeeper.control.lane.router_client import RouterClient, RouterState
from gatekeeper.runtimes.process.engines import Engine
from gates.common.errors import InputError

log = logging.getLogger(__name__)

STOP_SECONDS = 30

# Enough to find a router by its folder.
_ANY_LANE = LaneConfig.model_validate(
    {"runtime": {"kind": "process", "command": "none"}, "engine_url": "http://none"}
)


def leftovers(config: Config) -> list[Path]:
    folders = (config.state / "lanes").glob("*/")
    return sorted(folder for folder in folders if folder.name not in config.lanes)


async def follow_renames(config: Config) -> dict[str, str]:
    """Gives a new lane the folder of a lost one with its addresses. Returns new names by old."""
    renamed = {}
    for folder in leftovers(config):
        router = await _router_state(folder)
        if name := _new_name(config, folder, router):
            _move(folder, config.lane_folder(name))
            log.warning(
                "the lane %s is now %s; its earlier runs keep the old name", folder.name, name
            )
            renamed[folder.name] = name
        elif router or _running_engines(folder):
            fix = f"`gatekeeper stop --lane {folder.name}` stops it"
            log.warning("the lane %s has left the config, but still runs. %s.", folder.name, fix)
    return renamed


async def stop_leftover(folder: Path) -> list[str]:
    async with _router(folder) as router:
        return await stop_processes(router, folder, STOP_SECONDS)


async def stop_processes(router: RouterClient, folder: Path, grace: float) -> list[str]:
    """Stops a lane's router and the engines in its folder, and names what was running."""
    stopped = ["router"] if await router.stop() else []
    for engine in _running_engines(folder):
        engine.stop(grace)
        stopped.append("engine")
    return stopped


def _new_name(config: Config, folder: Path, router: RouterState | None) -> str | None:
    try:
        known = Journal(folder / JOURNAL_FILE).state
    except InputError:
        return None
    engine_url = known.engine_url or (router and router.engine_url)
    for name, lane in config.lanes.items():
        same_engine = engine_url and one_spelling(engine_url) == one_spelling(lane.engine_url)
        if same_engine and not (config.lane_folder(name) / JOURNAL_FILE).exists():
            return name
    return None


def _move(old: Path, new: Path) -> None:
    shutil.rmtree(new, ignore_errors=True)  # `doctor` makes one, with no more than a token in it
    old.rename(new)


def _router(folder: Path) -> RouterClient:
    return RouterClient(folder.name, _ANY_LANE, folder / "router")


async def _router_state(folder: Path) -> RouterState | None:
    async with _router(folder) as router:
        return await router.state()


def _running_engines(folder: Path) -> list[Engine]:
    engines = map(Engine, (folder / "engines").resolve().glob("*/"))
    return [engine for engine in engines if engine.is_alive]

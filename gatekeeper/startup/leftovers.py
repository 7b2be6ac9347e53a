"""Lanes that have a folder in the state folder, but are not in the config: renamed, or removed."""

import logging
import shutil
from pathlib import Path

from gatekeeper.common.disk import is_locked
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
    folders = (each for each in (config.state / "lanes").glob("*/") if not each.is_symlink())
    return sorted(folder for folder in folders if folder.name not in config.lanes)


async def follow_renames(config: Config) -> dict[str, str]:
    """Gives a new lane the folder of a lost one with the same engine. Returns new names by old."""
    for name in config.lanes:
        if (link := config.lane_folder(name)).is_symlink() and len(link.readlink().parts) == 1:
            link.unlink()  # an earlier rename left it, and the name is wanted again
    renamed = {}
    for folder in leftovers(config):
        try:
            if new := await _follow(config, folder):
                renamed[folder.name] = new
        except (InputError, OSError) as error:
            log.warning("%s is of no lane in the config, and cannot be read: %s", folder, error)
    return renamed


async def stop_leftover(folder: Path) -> list[str]:
    async with _router(folder) as router:
        return await stop_processes(router if _has_router(folder) else None, folder, STOP_SECONDS)


async def stop_processes(router: RouterClient | None, folder: Path, grace: float) -> list[str]:
    """Stops a lane's router and the engines in its folder, and names what was running."""
    stopped = ["router"] if router and await router.stop() else []
    for engine in _running_engines(folder):
        engine.stop(grace)
        stopped.append("engine")
    return stopped


async def _follow(config: Config, folder: Path) -> str | None:
    router = await _router_state(folder)
    engine_url = Journal(folder / JOURNAL_FILE).state.engine_url or (router and router.engine_url)
    for name, lane in config.lanes.items():
        same_engine = engine_url and one_spelling(engine_url) == one_spelling(lane.engine_url)
        if same_engine and _is_new(config.lane_folder(name)):
            await _move(folder, config.lane_folder(name))
            log.warning("the lane %s is now %s; earlier runs keep the old name", folder.name, name)
            return name
    if router or _running_engines(folder):
        fix = f"`gatekeeper stop --lane {folder.name}` stops it"
        log.warning("the lane %s has left the config, but still runs. %s.", folder.name, fix)
    return None


def _is_new(folder: Path) -> bool:
    """Tells whether it holds nothing but what `doctor` or a router may have made."""
    return not ((folder / JOURNAL_FILE).exists() or any(folder.glob("engines/*")))


async def _move(old: Path, new: Path) -> None:
    if _has_router(new):  # systemd has started it, and it follows its folder
        if _has_router(old):
            async with _router(old) as router:
                await router.stop()
        shutil.rmtree(old / "router", ignore_errors=True)
        (new / "router").rename(old / "router")
    shutil.rmtree(new, ignore_errors=True)
    old.rename(new)
    old.symlink_to(new.name)  # what runs there still writes by the old path


def _has_router(folder: Path) -> bool:
    """Tells whether one runs in this very folder. A copy of the folder would lead to it too."""
    return is_locked(folder / "router" / "lock")


def _router(folder: Path) -> RouterClient:
    return RouterClient(folder.name, _ANY_LANE, folder / "router")


async def _router_state(folder: Path) -> RouterState | None:
    if not _has_router(folder):
        return None
    async with _router(folder) as router:
        return await router.state()


def _running_engines(folder: Path) -> list[Engine]:
    places = [(folder / name).resolve() for name in ("engines", "spare")]
    engines = [Engine(each) for place in places for each in place.glob("*/")]
    return [engine for engine in engines if engine.is_alive]

"""`init --keep-port` and `leave`, which have the lane to themselves in a controller's stead."""

import asyncio
import signal
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from gatekeeper.config.file import Config
from gatekeeper.control.flows import moving
from gatekeeper.control.lane.journal import JOURNAL_FILE, Journal, has_left
from gatekeeper.control.lane.lane import Lane
from gatekeeper.recipes.formats.export import as_command
from gatekeeper.setup.lanes import ConsoleReporter, Tell, lane_without_history
from gatekeeper.startup.locks import sole_controller
from gates.common.errors import InputError
from gates.common.units import duration


def require_adoptable(config: Config, name: str) -> None:
    state = Journal(config.lane_folder(name) / JOURNAL_FILE).state
    if state.found_on is not None:
        raise InputError(
            "The router already has the port that the engine was found on, and a new config would "
            "lose it. Edit the one that you have, or run `gatekeeper serve`."
        )


def come_back(config: Config, name: str) -> None:
    if (journal := Journal(config.lane_folder(name) / JOURNAL_FILE)).state.left:
        journal.come_back()


async def keep_port(config: Config, name: str, found_on: str, tell: Tell) -> None:
    async with _taken(config, name) as lane:
        if lane.journal.state.intent:
            raise InputError("A run was cut short. Let `gatekeeper serve` settle the lane first.")
        if state := await lane.router.state():
            raise InputError(
                f"The lane's router still serves at {state.listen}. Point its clients back at the "
                "engine's port, and end it with `gatekeeper stop`."
            )
        await _undone_at_a_signal(
            lane, moving.put_router_in_front(lane, ConsoleReporter(lane, tell), found_on)
        )


async def leave(config: Config, name: str, tell: Tell, announce: Tell) -> None:
    if fact := has_left(config.lane_folder(name)):
        raise InputError(fact)
    async with _taken(config, name) as lane:
        await _require_own_router(lane)
        announce(_cost_of_leaving(lane))
        await _undone_at_a_signal(lane, moving.leave(lane, record := ConsoleReporter(lane, tell)))
        baseline = lane.journal.baseline
        record.note(f"{baseline.name} is verified, and serves at {lane.router.url} by itself.")
        if not baseline.recipe.image:
            record.note("`gatekeeper stop` ends it. Nothing will start it again, so keep this:")
            record.note(as_command(lane.redactor.recipe(baseline.recipe)))


def left_on_disk(config: Config) -> list[tuple[Path | str, str]]:
    """Lists what is ours and was not removed, each with what it holds."""
    policies = sorted({config.folder / lane.policy for lane in config.lanes.values()})
    found = [
        (config.path.absolute(), "the config"),
        *((policy, "a policy") for policy in policies),
        (config.folder / "systemd", "units to copy"),
        (config.state, "history, earlier recipes with their keys, and tokens"),
        *((unit, "an installed unit") for unit in Path("/etc/systemd/system").glob("gatekeeper*")),
    ]
    kept: list[tuple[Path | str, str]] = [each for each in found if each[0].exists()]
    if config.database:
        kept.append(("the database that the config names", "history"))
    return [*kept, ("Docker's images and the model cache", "what candidates have fetched")]


def _cost_of_leaving(lane: Lane) -> str:
    sentences = [
        f"This restarts the engine of {lane.name} on {lane.config.router.listen}.",
        "Its clients are refused until it has started.",
    ]
    if seconds := lane.journal.baseline.boot_seconds:
        sentences.append(f"Its last start took {duration(seconds)}.")
    sentences.append("Its old container is then removed, as are those of earlier baselines.")
    return " ".join(sentences)


async def _require_own_router(lane: Lane) -> None:
    if not lane.runtime.capabilities.local or lane.config.router.control:
        raise InputError(
            f"The router of {lane.name} runs elsewhere. Point its clients at {lane.engine_url}, "
            "and then remove the router and the controller. The engine needs no restart."
        )
    if not lane.journal.state.baseline:
        raise InputError(f"The lane {lane.name} was never served, so there is nothing to undo.")
    owner = state.owner if (state := await lane.router.state()) else None
    if owner == "systemd":
        units = f"gatekeeper gatekeeper-router@{lane.name}"
        raise InputError(
            f"systemd would start the router again. First: systemctl disable --now {units}"
        )
    if owner == "foreground":
        raise InputError("Something else runs the router, and may start it again. Stop that first.")


@asynccontextmanager
async def _taken(config: Config, name: str) -> AsyncIterator[Lane]:
    config.lanes[name].router.autostart = True
    with sole_controller(config):
        lane = lane_without_history(config, name)
        async with lane.router:
            yield lane


async def _undone_at_a_signal(lane: Lane, move: Coroutine[Any, Any, None]) -> None:
    """Cancels the move at the first signal, so that it undoes itself, and ignores later ones."""
    task = asyncio.create_task(move)

    def interrupt() -> None:
        if not task.cancelling():
            task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as nohup leaves it
            asyncio.get_running_loop().add_signal_handler(number, interrupt)
    try:
        await task
    except moving.NotMoved as failure:
        failure.args = (lane.redactor.text(str(failure)),)
        raise

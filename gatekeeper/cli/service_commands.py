"""Commands that run the service's own processes. Their heavy imports wait until they are needed."""

import asyncio
import logging
import os
from typing import Annotated

import typer

from gatekeeper.cli.options import (
    DEFAULT_CONFIG,
    NO_VERDICT,
    ConfigFile,
    Failure,
    LaneName,
    out,
    read_config,
)
from gatekeeper.config.file import choose_lane
from gatekeeper.control.errors import RouterFailure
from gatekeeper.control.lane.journal import has_left
from gatekeeper.control.lane.router_client import RouterClient, RouterState, router_command
from gatekeeper.reports.terminal import text
from gatekeeper.router.sockets import Owner
from gatekeeper.router.systemd import NOTIFY_VARIABLE
from gatekeeper.runtimes.base import RuntimeFailure
from gates.common.errors import InputError


def serve(
    routers: Annotated[bool, typer.Option(help="Start routers that do not answer.")] = True,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Run the controller, the API and the dashboard. Starts a lane's router if none answers."""
    from gatekeeper import app

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("gatekeeper").setLevel(logging.INFO)
    settings = read_config(config, secrets=True)
    for lane in settings.lanes.values():
        lane.router.autostart &= routers
    asyncio.run(app.serve(settings))


def router(
    lane: LaneName = None,
    replace: Annotated[
        bool,
        typer.Option(
            "--replace", help="Start one in the background that takes over from the running one."
        ),
    ] = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Run a lane's router, for a service manager that keeps it apart from the controller."""
    settings = read_config(config)
    name = choose_lane(lane, list(settings.lanes))
    if fact := has_left(settings.lane_folder(name)):  # or it could take the engine's port
        raise InputError(fact)
    settings.make_state_folder()
    folder, by_systemd = settings.lane_folder(name) / "router", NOTIFY_VARIABLE in os.environ
    if replace:
        client = RouterClient(name, settings.lanes[name], folder)
        state = asyncio.run(_replace(client, "systemd" if by_systemd else "background"))
        out.print(f"The router of {name} is now process {state.pid}, on {state.listen}.")
        return
    command = router_command(name, settings.lanes[name], folder)
    command += ["--owner", "systemd" if by_systemd else "foreground"]
    os.execv(command[0], command)  # sheds the memory of everything imported here


async def _replace(client: RouterClient, owner: Owner) -> RouterState:
    try:
        return await client.replace("any", owner)
    except RouterFailure as failure:
        if await client.is_listening():
            raise InputError(f"{failure} Nothing has changed.") from None
        raise Failure(f"{failure} No router serves the lane now.", NO_VERDICT) from None


def stop(
    lane: Annotated[
        str | None, typer.Option("--lane", "-l", help="Only this one, even if it left the config.")
    ] = None,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Stop what outlives the controller: the routers, and the engines of process lanes."""
    from gatekeeper import app

    settings = read_config(config)
    try:
        stopped = asyncio.run(app.shut_down(settings, lane))
    except RuntimeFailure as failure:
        raise Failure(str(failure), NO_VERDICT) from None
    for name, parts in stopped.items():
        if name in settings.lanes and settings.lanes[name].router.control:
            out.print(f"The router of {name} runs elsewhere.")
        if parts:
            out.print(text(f"Stopped the {' and the '.join(parts)} of {name}."))
    if not any(stopped.values()):
        out.print("Nothing was running here.")

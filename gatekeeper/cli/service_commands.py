"""Commands that run the service's own processes. Their heavy imports wait until they are needed."""

import asyncio
import logging
import os
from typing import Annotated

import typer

from gatekeeper.cli.options import DEFAULT_CONFIG, ConfigFile, LaneName, out, read_config
from gatekeeper.config.file import choose_lane
from gatekeeper.control.lane.router_client import router_command
from gatekeeper.disk import private_folder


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


def router(lane: LaneName = None, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Run a lane's router, for a service manager that keeps it apart from the controller."""
    settings = read_config(config)
    name = choose_lane(lane, list(settings.lanes))
    private_folder(settings.state)
    command = router_command(name, settings.lanes[name], settings.lane_folder(name) / "router")
    os.execv(command[0], command)  # sheds the memory of everything imported here


def stop(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Stop what outlives the controller: the routers, and the engines of process lanes."""
    from gatekeeper import app

    asyncio.run(app.shut_down(settings := read_config(config)))
    away = ", ".join(name for name, lane in settings.lanes.items() if lane.router.control)
    out.print(
        f"Stopped what runs here. The router of {away} runs elsewhere." if away else "Stopped."
    )

"""`gatekeeper schedule`."""

from pathlib import Path
from typing import Annotated

import typer

from gatekeeper.cli.api import Api
from gatekeeper.cli.options import DEFAULT_CONFIG, AsJson, ConfigFile, LaneName, out, print_json
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.records.lanes import ScheduleView
from gatekeeper.records.runs import Page
from gatekeeper.reports import terminal
from gates.common.documents import load

app = typer.Typer(help="Run checks and canaries by cron lines.", no_args_is_help=True)


@app.command("list")
def list_(
    lane: LaneName = None, as_json: AsJson = False, config: ConfigFile = DEFAULT_CONFIG
) -> None:
    """Show schedules with their next firing times."""
    page = Page[ScheduleView].model_validate(Api.connect(config).get("schedules", lane=lane))
    if as_json:
        print_json(page)
    else:
        out.print(terminal.schedules_table(page.items) if page.items else "No schedules.")


@app.command()
def add(
    name: str,
    cron: Annotated[str, typer.Argument(help="As in crontab(5), quoted: '0 3 * * *'.")],
    timezone: Annotated[str, typer.Option("--timezone", "-z")] = "UTC",
    candidate: Annotated[Path | None, typer.Option(help="Try this. Without it, a check.")] = None,
    policy: Annotated[str | None, typer.Option(help="A built-in policy.")] = None,
    drain: Annotated[bool, typer.Option("--drain", help="Close the lane for timed gates.")] = False,
    catch_up: Annotated[str | None, typer.Option(help="How late a missed run may start.")] = None,
    lane: LaneName = None,
    as_json: AsJson = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Add a schedule, or replace the one with this name."""
    body = {
        "cron": cron,
        "timezone": timezone,
        "policy": policy,
        "drain": drain,
        "catch_up": catch_up,
    }
    tried = {"candidate": load(candidate, Candidate).model_dump(mode="json")} if candidate else {}
    api = Api.connect(config)
    view = api.request("PUT", "lanes", api.choose_lane(lane), "schedules", name, json=body | tried)
    if as_json:
        print_json(view)
    else:
        out.print(terminal.schedules_table([ScheduleView(**view)]))


@app.command()
def remove(name: str, lane: LaneName = None, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Remove a schedule. Its runs stay."""
    api = Api.connect(config)
    api.request("DELETE", "lanes", api.choose_lane(lane), "schedules", name)
    out.print(terminal.text(f"Removed {name}."))

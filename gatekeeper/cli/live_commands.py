"""Commands about a lane's live traffic."""

from typing import Annotated

import typer

from gatekeeper.cli.api import Api
from gatekeeper.cli.options import DEFAULT_CONFIG, AsJson, ConfigFile, LaneName, out, print_json
from gatekeeper.records.health import Flagged, FlaggedExchange, Incident
from gatekeeper.records.runs import Page
from gatekeeper.reports import health
from gatekeeper.reports.terminal import text

ReplyId = Annotated[str, typer.Argument(metavar="REPLY", help="As `flagged` lists it.")]


def incidents(
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=200)] = 20,
    lane: LaneName = None,
    as_json: AsJson = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """List the times when a lane was sick or was changed, with their evidence."""
    api = Api.connect(config)
    page = Page[Incident](**api.get("lanes", api.choose_lane(lane), "incidents", limit=limit))
    if as_json:
        print_json(page)
    else:
        out.print(health.incidents_table(page.items) if page.items else "No incidents.")


def flagged(
    reply: Annotated[str | None, typer.Argument(metavar="[REPLY]", help="Show this one.")] = None,
    lane: LaneName = None,
    as_json: AsJson = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """List the live replies that had a fault or a hazard, or show one."""
    api = Api.connect(config)
    found = api.get("lanes", api.choose_lane(lane), "flagged", *filter(None, [reply]))
    if as_json:
        print_json(found)
    elif reply:
        out.print(health.flagged_report(FlaggedExchange(**found)))
    else:
        replies = Page[Flagged](**found).items
        out.print(health.flagged_table(replies) if replies else "No reply has been flagged.")


def pin(reply: ReplyId, lane: LaneName = None, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Have every later canary ask a flagged reply's request, and compare that fault."""
    api = Api.connect(config)
    pinned = Flagged(**api.request("PUT", "lanes", api.choose_lane(lane), "pins", reply))
    codes = ", ".join(sorted({each.code for each in pinned.findings}))
    effect = (
        f"Every canary now fails a candidate that has {codes} there more often than the baseline"
    )
    out.print(text(f"Pinned {pinned.id}, at turn {pinned.turn}. {effect}."))


def unpin(reply: ReplyId, lane: LaneName = None, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Delete a pinned case."""
    api = Api.connect(config)
    api.request("DELETE", "lanes", api.choose_lane(lane), "pins", reply)
    out.print(text(f"Unpinned {reply}."))

"""A lane for a terminal."""

from rich.console import Group
from rich.text import Text

from gatekeeper.records.lanes import LaneView
from gatekeeper.reports import figures
from gatekeeper.reports.health import health_lines
from gatekeeper.reports.terminal import coloured, text


def lane_report(lane: LaneView) -> Group:
    lines = [Text.assemble(text(lane.name, "bold"), "  ", coloured(lane.state), f"  {lane.url}")]
    if lane.baseline and lane.since:
        lines.append(text(f"  baseline  {lane.baseline.name}, since {figures.ago(lane.since)}"))
    if lane.baseline and lane.baseline.model not in (None, lane.baseline.name):
        lines.append(text(f"  model     {lane.baseline.model}"))
    if lane.override:
        lines.append(text(f"  override  {lane.override.sentence}", "yellow"))
    if lane.watched_until:
        lines.append(text(f"  watched   until {lane.watched_until:%Y-%m-%d %H:%M} UTC"))
    if lane.previous:
        lines.append(text(f"  previous  {lane.previous.name}"))
    if router := lane.router:
        lines.append(text(f"  requests  {router.in_flight} in flight, {router.held} held"))
    if lane.run or lane.queue:
        running = f"{lane.run} is {lane.phase}" if lane.run else "none is under way"
        lines.append(text(f"  runs      {running}, {len(lane.queue)} queued"))
    for each in lane.incidents:
        lines.append(text(f"  incident  {each.kind}, since {figures.ago(each.started_at)}", "red"))
    lines += health_lines(lane.health) if lane.health else ()
    lines += [text(f"  {note}", "yellow") for note in filter(None, [lane.problem, *lane.warnings])]
    return Group(*lines)
